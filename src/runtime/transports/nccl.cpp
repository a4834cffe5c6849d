#include "runtime/transports/nccl.hpp"

#include <set>

namespace tessera::detail {
namespace {

class Nccl final : public Transport {
public:
  Nccl(std::shared_ptr<Network> network, const NcclSymbols& symbols, Gpu& gpu)
      : network_(std::move(network)), nccl_(symbols), setup_(gpu.make_stream()) {
    nccl::Id id{};
    if (network_->rank() == 0) call(nccl_.make_id, &id);
    const std::string first = gather(*network_, {id.bytes.data(), id.bytes.size()}, GatherTo::all, "starting NCCL")[0];
    first.copy(id.bytes.data(), id.bytes.size());
    void* all = nullptr;
    setup_->lend([&](void* /*stream*/) { call(nccl_.join, &all, static_cast<int>(network_->size()), id, rank()); });
    communicators_.push_back(all);
  }

  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override { close(nccl_.destroy); }

  int64_t group(const Dims& colors, bool gathers) override {
    if (!gathers) return 0;
    if (const auto known = groups_.find(colors); known != groups_.end()) return known->second;
    network_->barrier("forming groups");  // The split has no time limit, so all must be there.
    void* part = nullptr;
    setup_->lend([&](void* /*stream*/) {
      call(nccl_.split, communicator(0), static_cast<int>(colors[rank()]), rank(), &part, nullptr);
    });
    communicators_.push_back(part);
    return groups_[colors] = std::ssize(communicators_) - 1;
  }

  void start(int slot, const Post& post, const std::byte* outbox, std::byte* inbox, GpuStream* stream) override {
    greet_new_peers(post);
    streams_.at(slot) = stream;
    stream->lend([&](void* native) {
      if (post.pattern == Post::Pattern::all_gather)
        return call(nccl_.all_gather, outbox, inbox, post.sends[0].bytes, nccl::uint8, communicator(post.group),
                    native);
      void* all = communicator(0);
      call(nccl_.begin_group);
      int status = 0;
      for (const auto& [peer, offset, bytes] : post.sends) {
        if (bytes > 0 && status == 0)
          status = nccl_.send.function(outbox + offset, bytes, nccl::uint8, static_cast<int>(peer), all, native);
      }
      for (const auto& [peer, offset, bytes] : post.receives) {
        if (bytes > 0 && status == 0)
          status = nccl_.receive.function(inbox + offset, bytes, nccl::uint8, static_cast<int>(peer), all, native);
      }
      call(nccl_.end_group);
      check(status, "ncclSend or ncclRecv");
    });
  }

  /// The stream orders the work, but only waiting here can tell which step a dead peer holds up.
  void wait(int slot, std::string_view step) override {
    network_->watch([this, slot] { return check_peers(), streams_.at(slot)->is_idle(); }, step);
  }

  void abandon() noexcept override { close(nccl_.abort); }

private:
  /// NCCL connects two processes when they first meet, and waits for that with no time limit. So this waits first.
  void greet_new_peers(const Post& post) {
    Post greetings;
    const int64_t group = post.pattern == Post::Pattern::all_gather ? post.group : 0;
    for (const std::vector<Message>* messages : {&post.sends, &post.receives}) {
      for (const Message& message : *messages) {
        if (message.bytes > 0 && links_.emplace(group, message.peer, messages == &post.sends).second)
          greetings.sends.push_back({message.peer, 0, 0});
      }
    }
    greetings.receives = greetings.sends;
    network_->start(0, greetings, nullptr, nullptr, nullptr);
    network_->wait(0, "connecting NCCL");
  }

  int rank() const { return static_cast<int>(network_->rank()); }

  void* communicator(int64_t number) const {
    if (communicators_.empty()) throw DeviceError("NCCL has failed earlier, so the cluster cannot go on");
    return communicators_[number];
  }

  void check(int status, const char* function) const {
    if (status != 0) throw DeviceError("{} failed: {}", function, nccl_.error_text.function(status));
  }

  template <class... Parameters>
  void call(const Symbol<int(Parameters...)>& symbol, std::type_identity_t<Parameters>... arguments) const {
    check(symbol.function(arguments...), symbol.name);
  }

  void check_peers() const {
    for (void* communicator : communicators_) {
      int status = 0;
      call(nccl_.async_error, communicator, &status);
      check(status, "NCCL");
    }
  }

  void close(const Symbol<int(void*)>& how) noexcept {
    for (; !communicators_.empty(); communicators_.pop_back()) how.function(communicators_.back());
  }

  std::shared_ptr<Network> network_;
  NcclSymbols nccl_;
  std::unique_ptr<GpuStream> setup_;
  std::vector<void*> communicators_;  ///< That of all processes, and then those of groups.
  std::map<Dims, int64_t> groups_;
  std::set<std::tuple<int64_t, int64_t, bool>> links_;  ///< Those in use: communicator, peer, and whether to it.
  std::array<GpuStream*, slots> streams_{};
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(const std::shared_ptr<Network>& network, Gpu& gpu, const GpuOptions& options) {
  if (gpu.target.platform == "opencl") return nullptr;
  const SharedLibrary library = open_library(
      options, "collectives",
      gpu.target.platform == "cuda" ? std::vector<std::string>{"libnccl.so.2", "/usr/local/cuda/lib64/libnccl.so.2"}
                                    : std::vector<std::string>{"librccl.so.1", "/opt/rocm/lib/librccl.so.1"});
  const std::vector<std::string> gpus =
      gather(*network, library ? network->machine() + " " + gpu.address : "", GatherTo::all, "starting NCCL");
  if (contains(gpus, "") || std::set(gpus.begin(), gpus.end()).size() < gpus.size()) return nullptr;
  return std::make_unique<Nccl>(network, NcclSymbols(library), gpu);
}

}  // namespace tessera::detail
