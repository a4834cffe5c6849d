#include "runtime/transports/nccl.hpp"

#include <set>

#include <tessera/core/codec.hpp>

#include "runtime/drivers/gpu/cards.hpp"

namespace tessera::detail {
namespace {

/// Each GPU is a rank. One thread serves them all, so what they do together is one group of calls.
class Nccl final : public Transport {
public:
  Nccl(std::shared_ptr<Network> network, const NcclSymbols& symbols, const std::vector<Gpu*>& gpus, bool adds)
      : network_(std::move(network)),
        nccl_(symbols),
        setup_(mapped(gpus, [](Gpu* gpu) { return gpu->make_stream(); })),
        adds_(adds) {
    nccl::Id id{};
    if (network_->rank() == 0) call(nccl_.make_id, &id);
    const std::string first = gather(*network_, {id.bytes.data(), id.bytes.size()}, GatherTo::all, "starting NCCL")[0];
    first.copy(id.bytes.data(), id.bytes.size());
    const auto ranks = static_cast<int>(network_->size() * std::ssize(gpus));
    add_communicators([&](int64_t gpu, void** made) { call(nccl_.join, made, ranks, id, rank_of(gpu)); });
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override { close(nccl_.destroy); }

  int64_t ends_of_process() const override { return std::ssize(setup_); }

  int64_t group(const Dims& colors, bool is_collective) override {
    if (!is_collective) return 0;
    if (const auto known = groups_.find(colors); known != groups_.end()) return known->second;
    network_->barrier("forming groups");  // The split has no time limit, so all must be there.
    add_communicators([&](int64_t gpu, void** made) {
      call(nccl_.split, communicator(0, gpu), static_cast<int>(colors[rank_of(gpu)]), rank_of(gpu), made, nullptr);
    });
    return groups_[colors] = std::ssize(communicators_) - 1;
  }

  void start_all(int /*slot*/, std::span<const Parcel> parcels) override {
    greet_new_peers(parcels);
    on_streams(parcels, [&](int64_t gpu, const Parcel& parcel, void* stream) {
      const Post& post = *parcel.post;
      if (post.pattern == Post::Pattern::all_gather) {
        return call(nccl_.all_gather, parcel.outbox, parcel.inbox, post.sends[0].bytes, nccl::uint8,
                    communicator(post.group, gpu), stream);
      }
      void* all = communicator(0, gpu);
      for (const auto& [peer, offset, bytes] : post.sends) {
        if (bytes > 0)
          call(nccl_.send, parcel.outbox + offset, bytes, nccl::uint8, static_cast<int>(peer), all, stream);
      }
      for (const auto& [peer, offset, bytes] : post.receives) {
        if (bytes > 0)
          call(nccl_.receive, parcel.inbox + offset, bytes, nccl::uint8, static_cast<int>(peer), all, stream);
      }
    });
  }

  /// The streams order the work.
  void wait(int /*slot*/, std::string_view /*step*/) override {}

  /// Only waiting here can tell which step a dead peer holds up.
  void drain(std::string_view step) override {
    const auto is_done = [this] {
      check_peers();
      std::erase_if(busy_, std::mem_fn(&GpuStream::is_idle));
      return busy_.empty();
    };
    network_->watch(is_done, step);
  }

  bool adds(DType dtype) const override { return adds_ && is_float(dtype); }

  void start_sum(const SharedSum& sum, std::span<const Parcel> parcels) override {
    if (summing_groups_.insert(sum.group).second) network_->barrier("connecting NCCL");
    const int type = sum.dtype == f16    ? nccl::float16
                     : sum.dtype == bf16 ? nccl::bfloat16
                     : sum.dtype == f32  ? nccl::float32
                                         : nccl::float64;
    on_streams(parcels, [&](int64_t gpu, const Parcel& parcel, void* stream) {
      call(nccl_.all_reduce, parcel.outbox, parcel.inbox, sum.elements, type, nccl::sum, communicator(sum.group, gpu),
           stream);
    });
  }

  void abandon() noexcept override { close(nccl_.abort); }

private:
  int rank_of(int64_t gpu) const { return static_cast<int>(network_->rank() * ends_of_process() + gpu); }

  /// The group is ended even after a failure.
  void for_all_gpus(const std::function<void(int64_t gpu)>& calls) const {
    call(nccl_.begin_group);
    FirstFailure failure;
    failure.attempt([&] { std::ranges::for_each(sequence(ends_of_process()), calls); });
    failure.attempt([&] { call(nccl_.end_group); });
    failure.rethrow();
  }

  void on_streams(std::span<const Parcel> parcels, const std::function<void(int64_t, const Parcel&, void*)>& calls) {
    busy_ = mapped(parcels, &Parcel::stream);
    for_all_gpus([&](int64_t gpu) { busy_[gpu]->lend([&](void* stream) { calls(gpu, parcels[gpu], stream); }); });
  }

  void add_communicators(const std::function<void(int64_t gpu, void** made)>& make) {
    std::vector<void*> made(setup_.size());
    for_all_gpus([&](int64_t gpu) { setup_[gpu]->lend([&](void* /*stream*/) { make(gpu, &made[gpu]); }); });
    communicators_.push_back(std::move(made));
  }

  /// NCCL connects two ranks when they first meet, and waits for that with no time limit. So this waits first.
  void greet_new_peers(std::span<const Parcel> parcels) {
    std::set<int64_t> processes;
    for (int64_t gpu = 0; gpu < std::ssize(parcels); ++gpu) {
      const Post& post = *parcels[gpu].post;
      const int64_t group = post.pattern == Post::Pattern::all_gather ? post.group : 0;
      for (const std::vector<Message>* messages : {&post.sends, &post.receives}) {
        for (const Message& message : *messages) {
          if (message.bytes > 0 && links_.emplace(group, gpu, message.peer, messages == &post.sends).second)
            processes.insert(message.peer / ends_of_process());
        }
      }
    }
    Post greetings{.sends = mapped(processes, [](int64_t process) { return Message{process}; })};
    greetings.receives = greetings.sends;
    network_->start(0, greetings, nullptr, nullptr);
    network_->wait(0, "connecting NCCL");
  }

  void* communicator(int64_t group, int64_t gpu) const {
    if (communicators_.empty()) throw DeviceError("NCCL has failed earlier, so the cluster cannot go on");
    return communicators_[group][gpu];
  }

  void check(int status, const char* function) const {
    if (status != 0) throw DeviceError("{} failed: {}", function, nccl_.error_text.function(status));
  }

  template <class... Parameters>
  void call(const Symbol<int(Parameters...)>& symbol, std::type_identity_t<Parameters>... arguments) const {
    check(symbol.function(arguments...), symbol.name);
  }

  void check_peers() const {
    for (const std::vector<void*>& group : communicators_) {
      for (void* communicator : group) {
        int status = 0;
        call(nccl_.async_error, communicator, &status);
        check(status, "NCCL");
      }
    }
  }

  void close(const Symbol<int(void*)>& how) noexcept {
    for (; !communicators_.empty(); communicators_.pop_back())
      std::ranges::for_each(communicators_.back(), how.function);
  }

  std::shared_ptr<Network> network_;
  NcclSymbols nccl_;
  std::vector<std::unique_ptr<GpuStream>> setup_;  ///< By GPU.
  bool adds_;
  std::vector<std::vector<void*>> communicators_;  ///< By GPU: those of all ranks, and then those of groups.
  std::map<Dims, int64_t> groups_;
  std::set<std::tuple<int64_t, int64_t, int64_t, bool>> links_;  ///< Those in use: group, GPU, peer, and whether to it.
  std::set<int64_t> summing_groups_;
  std::vector<GpuStream*> busy_;
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(const std::shared_ptr<Network>& network, const std::vector<Gpu*>& gpus,
                                        const GpuOptions& options) {
  const std::string& platform = gpus[0]->target.platform;
  if (platform == "opencl") return nullptr;
  const SharedLibrary library =
      open_library(options, "collectives",
                   platform == "cuda" ? std::vector<std::string>{"libnccl.so.2", "/usr/local/cuda/lib64/libnccl.so.2"}
                                      : std::vector<std::string>{"librccl.so.1", "/opt/rocm/lib/librccl.so.1"});
  using Offer = std::pair<std::vector<std::string>, bool>;
  Offer own{{}, options.library_sums};
  if (library) own.first = mapped(gpus, [&](const Gpu* gpu) { return network->machine() + " " + gpu->address; });

  std::set<std::string> all;
  bool adds = true;
  for (const std::string& text : gather(*network, encoded(own), GatherTo::all, "starting NCCL")) {
    const auto [names, wants_sums] = decoded<Offer>(text);
    if (names.size() != gpus.size()) return nullptr;
    all.insert(names.begin(), names.end());
    adds = adds && wants_sums;
  }
  if (std::ssize(all) < network->size() * std::ssize(gpus)) return nullptr;
  return std::make_unique<Nccl>(network, NcclSymbols(library), gpus, adds);
}

}  // namespace tessera::detail
