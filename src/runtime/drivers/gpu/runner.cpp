// Queues the steps of calls on GPUs of any vendor. The devices that share a GPU share a stream.

#include "runtime/drivers/gpu/cards.hpp"
#include "runtime/drivers/gpu/checked_buffers.hpp"
#include "runtime/drivers/gpu/moves.hpp"

namespace tessera::detail {
namespace {

struct GpuFence final : Fence {
  explicit GpuFence(const Cards& owner)
      : cards(owner), events(mapped(owner.all, [](const Card& card) { return card.gpu->make_event(); })) {}

  void wait() override {
    FirstFailure failure;
    for (const std::unique_ptr<GpuEvent>& event : events) failure.attempt([&] { event->wait(); });
    failure.rethrow();
  }

  const Cards& cards;
  /// By card. The first comes after the work of all, but each tells only the failures of its own GPU.
  std::vector<std::unique_ptr<GpuEvent>> events;
};

struct LoadedKernel {
  std::vector<void*> functions;  ///< By card.

  int64_t blocks = 1;  ///< In each row of the grid.
  int64_t rows = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
};

class GpuRunner final : public Runner {
public:
  GpuRunner(const Cards& cards, const Script& script, const std::vector<LoadedKernel>& kernels,
            const Assignment& assignment, const BufferTables& tables)
      : cards_(cards),
        script_(script),
        kernels_(kernels),
        assignment_(assignment),
        tables_(tables),
        streams_(mapped(cards.all, [](const Card& card) { return card.gpu->make_stream(); })),
        users_(mapped(sequence(std::ssize(cards.all)), [&](int64_t card) { return cards.users_stream(card); })) {}

  void launch(const Launch& launch, const Dims& members) override {
    for (const int64_t member : members) {
      if (!launch.library || !run_library(*launch.library, member)) run_kernel(launch.call, member);
    }
  }

  void copy(const Copy& copy, const Dims& members) override {
    for (const int64_t member : members)
      streams_[card_of(member)]->copy(tables_[member][copy.to], tables_[member][copy.from],
                                      script_.buffers[copy.to].bytes);
  }

  /// Moves read the buffers of other GPUs, so all must have written them before, and none may overwrite them early.
  void move(const MoveSet& set, const std::vector<bool>& active, bool /*aside*/) override {
    if (set.moves.empty()) return;
    align_streams();
    for (const Move& move : set.moves) {
      const std::size_t card = card_of(move.receiver);
      if (active[move.receiver]) queue_move(*streams_[card], cards_.all[card].move_function, move, tables_);
    }
    align_streams();
  }

  void call(const Dims& members, const std::function<void(int64_t, void*)>& kernel) override {
    for (const int64_t member : members) streams_[card_of(member)]->lend([&](void* stream) { kernel(member, stream); });
  }

  void finish() override {
    FirstFailure failure;
    for (const std::unique_ptr<GpuStream>& stream : streams_) failure.attempt([&] { stream->finish(); });
    failure.rethrow();
  }

  void copy_shard(std::byte* to, const std::byte* from, int64_t bytes, int64_t device) override {
    const std::size_t card = cards_.number_of(device);
    follow_user(card);
    if (cards_.all[card].gpu->checks_buffers) streams_[card]->declare({});
    streams_[card]->copy(to, from, bytes);
  }

  void copy_with_host(void* to, const void* from, int64_t bytes, int64_t device) override {
    GpuStream& stream = *streams_[cards_.number_of(device)];
    if (bytes > 0) stream.copy(to, from, bytes);
    stream.finish();
  }

  void announce(const Step& step) override {
    if (!cards_.all[0].gpu->checks_buffers) return;
    const std::vector<CheckedBuffer> buffers = checked_buffers(step, script_, assignment_, tables_);
    for (const std::unique_ptr<GpuStream>& stream : streams_) stream->declare(buffers);
  }

  bool follow(Fence& fence) override {
    const auto* theirs = dynamic_cast<const GpuFence*>(&fence);
    if (theirs == nullptr || &theirs->cards != &cards_) return false;
    for (const std::unique_ptr<GpuStream>& stream : streams_) stream->wait_for(*theirs->events[0]);
    return true;
  }

  void signal(Fence& fence) override {
    gather_streams();
    for (std::size_t n = 0; n < streams_.size(); ++n) streams_[n]->record(*dynamic_cast<GpuFence&>(fence).events[n]);
  }

  void run(const std::function<void()>& steps, bool fixed) override {
    for (std::size_t n = 0; n < streams_.size(); ++n) follow_user(n);
    if (fixed && streams_.size() == 1 && cards_.options.graphs) streams_[0]->replay(tables_, steps);
    else steps();
  }

  GpuStream* stream() override { return streams_[0].get(); }

private:
  std::size_t card_of(int64_t member) const { return cards_.number_of(assignment_.devices[member]); }

  void run_kernel(const KernelCall& call, int64_t member) {
    const LoadedKernel& kernel = kernels_[call.kernel];
    arguments_.clear();
    for (const int64_t buffer : call.buffers) arguments_.push_back(tables_[member][buffer]);
    const auto partition =
        static_cast<std::int32_t>(assignment_.partitions[member % std::ssize(assignment_.partitions)]);
    streams_[card_of(member)]->launch({kernel.functions[card_of(member)], kernel.blocks, kernel.rows, kernel.threads,
                                       arguments_, std::as_bytes(std::span(&partition, 1)), kernel.shared_bytes});
  }

  /// Returns false if the library is missing or declines.
  bool run_library(const LibraryCall& call, int64_t member) {
    const std::vector<std::byte*>& table = tables_[member];
    std::span<std::byte> workspace;
    if (call.workspace)
      workspace = {table[*call.workspace], static_cast<std::size_t>(script_.buffers[*call.workspace].bytes)};
    if (!streams_[card_of(member)]->multiply(call.product, table, workspace)) return false;
    if (call.epilogue) run_kernel(*call.epilogue, member);
    return true;
  }

  void follow_user(std::size_t card) {
    if (users_[card]) streams_[card]->follow(*users_[card]);
  }

  /// The first stream waits for the others.
  void gather_streams() {
    for (std::size_t n = 1; n < streams_.size(); ++n) streams_[0]->follow(*streams_[n]);
  }

  /// Each stream waits for all.
  void align_streams() {
    gather_streams();
    for (std::size_t n = 1; n < streams_.size(); ++n) streams_[n]->follow(*streams_[0]);
  }

  const Cards& cards_;
  const Script& script_;
  const std::vector<LoadedKernel>& kernels_;
  const Assignment& assignment_;
  const BufferTables& tables_;
  std::vector<std::unique_ptr<GpuStream>> streams_;  ///< By card.
  std::vector<std::unique_ptr<GpuStream>> users_;    ///< Likewise.
  std::vector<void*> arguments_;
};

class GpuKernels final : public Kernels {
public:
  GpuKernels(const Cards& cards, const Script& script) : cards_(cards), script_(script) {
    if (script.kernels.empty()) return;
    modules_ = mapped(cards.all, [&](const Card& card) { return card.gpu->load(script.code); });
    for (const KernelInfo& info : script.kernels) {
      const auto property = [&](const char* name, int64_t otherwise) {
        return info.properties.contains(name) ? info.properties.at(name) : otherwise;
      };
      LoadedKernel kernel{.rows = property("grid_rows", 1),
                          .threads = info.properties.at("threads"),
                          .shared_bytes = property("dynamic_shared_bytes", 0)};
      kernel.blocks = ceil_div(info.tasks, kernel.rows);
      for (std::size_t card = 0; card < modules_.size(); ++card) {
        void* function = kernel.functions.emplace_back(modules_[card]->function(info.name));
        if (kernel.shared_bytes > 0) cards.all[card].gpu->allow_shared_memory(function, kernel.shared_bytes);
      }
      kernels_.push_back(std::move(kernel));
    }
  }

  std::unique_ptr<Runner> make_runner(const Assignment& assignment, const BufferTables& tables,
                                      const std::shared_ptr<Allocator>& /*allocator*/) const override {
    return std::make_unique<GpuRunner>(cards_, script_, kernels_, assignment, tables);
  }

private:
  const Cards& cards_;
  const Script& script_;
  std::vector<std::unique_ptr<GpuModule>> modules_;  ///< By card.
  std::vector<LoadedKernel> kernels_;
};

}  // namespace

std::unique_ptr<Kernels> load_gpu_kernels(const Cards& cards, const Script& script) {
  return std::make_unique<GpuKernels>(cards, script);
}

std::unique_ptr<Fence> make_gpu_fence(const Cards& cards) { return std::make_unique<GpuFence>(cards); }

}  // namespace tessera::detail
