// Queues the steps of calls on GPUs of any vendor. The devices that share a GPU share its streams: one for kernels, and
// one for the transfers that run beside them.

#include "runtime/drivers/gpu/checked_buffers.hpp"
#include "runtime/drivers/gpu/kernels.hpp"
#include "runtime/drivers/gpu/streams.hpp"

namespace tessera::detail {
namespace {

struct GpuFence final : Fence {
  explicit GpuFence(const Cards& owner)
      : cards(owner),
        events(mapped(owner.all, [](const Card& card) { return card.gpu->make_event(); })),
        is_set(events.size()) {}

  void wait() override {
    FirstFailure failure;
    for (std::size_t card = 0; card < events.size(); ++card) {
      if (is_set[card]) failure.attempt([&] { events[card]->wait(); });
    }
    failure.rethrow();
  }

  const Cards& cards;
  /// By card. The first comes after the work of all, but tells only the failures of what its own stream was given.
  std::vector<std::unique_ptr<GpuEvent>> events;
  std::vector<bool> is_set;
};

bool has_transfers_aside(const Script& script) {
  return std::ranges::any_of(script.blocks, [](const std::vector<Step>& steps) {
    return contains(mapped(steps, &Step::stream), StepStream::transfer);
  });
}

class GpuRunner final : public Runner {
public:
  GpuRunner(const GpuKernels& loaded, const Assignment& assignment, const BufferTables& tables)
      : loaded_(loaded),
        cards_(loaded.cards),
        script_(loaded.script),
        assignment_(assignment),
        tables_(tables),
        compute_(cards_),
        transfers_(has_transfers_aside(script_) ? std::make_unique<Streams>(cards_) : nullptr),
        users_(mapped(sequence(std::ssize(cards_.all)), [&](int64_t card) { return cards_.users_stream(card); })) {}

  void launch(const Launch& launch, const Dims& members, int64_t trip) override {
    for (const int64_t member : members) {
      if (!launch.library || !run_library(*launch.library, member, trip)) run_kernel(launch.call, member);
    }
  }

  void copy(const Copy& copy, const Dims& members) override {
    for (const int64_t member : members)
      stream_of(member).copy(tables_[member][copy.to], tables_[member][copy.from], script_.buffers[copy.to].bytes);
  }

  /// Where moves read the buffers of other GPUs, all must have written them before, and none may overwrite them early.
  void move(const MoveSet& set, const std::vector<bool>& active, bool aside) override {
    if (set.moves.empty()) return;
    const auto& [launches, crosses_cards] = loaded_.moves.at(&set);
    Streams& streams = aside ? *transfers_ : compute_;
    if (crosses_cards) streams.align();
    for (const MoveLaunch& launch : launches) {
      if (!active[launch.receiver]) continue;
      const std::size_t card = card_of(launch.receiver);
      launch.queue(streams.use(card), cards_.all[card].move_function, tables_,
                   loaded_.tables_of_moves.at(launch.receiver).get());
    }
    if (crosses_cards) streams.align();
  }

  void call(const Dims& members, const std::function<void(int64_t, void*)>& kernel) override {
    for (const int64_t member : members) stream_of(member).lend([&](void* stream) { kernel(member, stream); });
  }

  void finish() override {
    FirstFailure failure;
    compute_.finish(failure);
    if (transfers_) transfers_->finish(failure);
    failure.rethrow();
  }

  void copy_shard(std::byte* to, const std::byte* from, int64_t bytes, int64_t device) override {
    GpuStream& own = *stream(device, /*aside=*/false);
    if (cards_.gpu_of(device).checks_buffers) own.declare({});
    own.copy(to, from, bytes);
  }

  void copy_with_host(void* to, const void* from, int64_t bytes, int64_t device, bool aside) override {
    GpuStream& own = *stream(device, aside);
    if (bytes > 0) own.copy(to, from, bytes);
    own.finish();
  }

  void announce(const Step& step, bool aside) override {
    if (aside) {
      for (std::size_t card = 0; card < cards_.all.size(); ++card) transfers_->first().follow(compute_.use(card));
      transfers_->spread();
    }
    if (!cards_.all[0].gpu->checks_buffers) return;
    const std::vector<CheckedBuffer> buffers = checked_buffers(step, script_, assignment_, tables_);
    for (std::size_t card = 0; card < cards_.all.size(); ++card)
      (aside ? *transfers_ : compute_).use(card).declare(buffers);
  }

  void join_aside() override {
    transfers_->gather();
    for (std::size_t card = 0; card < cards_.all.size(); ++card) compute_.use(card).follow(transfers_->first());
  }

  bool follow(Fence& fence) override {
    const auto* theirs = dynamic_cast<const GpuFence*>(&fence);
    if (theirs == nullptr || &theirs->cards != &cards_) return false;
    compute_.first().wait_for(*theirs->events[0]);
    compute_.spread();
    return true;
  }

  void signal(Fence& fence) override {
    auto& own = dynamic_cast<GpuFence&>(fence);
    for (std::size_t card = 1; card < cards_.all.size(); ++card) {
      own.is_set[card] = !has_replayed_call_ || compute_.is_ahead(card);
      if (own.is_set[card]) compute_.use(card).record(*own.events[card]);
    }
    compute_.gather();
    compute_.first().record(*own.events[0]);
    own.is_set[0] = true;
  }

  void run(const std::function<void()>& call) override {
    cards_.all[0].gpu->with_current([&] {
      has_replayed_call_ = false;
      for (const std::unique_ptr<GpuStream>& user : users_) {
        if (user) compute_.first().follow(*user);
      }
      compute_.spread();
      call();
    });
  }

  /// A block's first run may load libraries and allocate, and a single one would not repay the recording.
  void replay(int64_t block, const std::function<void()>& steps) override {
    const auto [known, is_first_run] = recordings_.try_emplace(block);
    std::unique_ptr<Recording>& recording = known->second;
    if (is_first_run && cards_.options.graphs) recording = compute_.first().make_recording();
    if (is_first_run || !recording) return steps();

    compute_.gather();
    const bool has_replayed = recording->replay(tables_, [&] { record(steps); });
    compute_.spread();
    if (!has_replayed) steps();
    has_replayed_call_ = has_replayed && block == 0;
  }

  GpuStream* stream(int64_t device, bool aside) override {
    return &(aside ? *transfers_ : compute_).use(cards_.number_of(device));
  }

private:
  std::size_t card_of(int64_t member) const { return cards_.number_of(assignment_.devices[member]); }
  GpuStream& stream_of(int64_t member) { return compute_.use(card_of(member)); }

  /// The other streams join the recording of the first, and end in it.
  void record(const std::function<void()>& steps) {
    try {
      compute_.spread();
      steps();
      compute_.gather();
    } catch (...) {
      compute_.forget();
      if (transfers_) transfers_->forget();
      throw;
    }
  }

  void run_kernel(const KernelCall& call, int64_t member) {
    const GpuKernels::Loaded& kernel = loaded_.kernels[call.kernel];
    arguments_.clear();
    for (const int64_t buffer : call.buffers) arguments_.push_back(tables_[member][buffer]);
    const auto partition =
        static_cast<std::int32_t>(assignment_.partitions[member % std::ssize(assignment_.partitions)]);
    stream_of(member).launch({kernel.functions[card_of(member)], kernel.blocks, kernel.rows, kernel.threads, arguments_,
                              std::as_bytes(std::span(&partition, 1)), kernel.shared_bytes, kernel.starts_early});
  }

  /// Returns false if the library is missing or declines.
  bool run_library(const LibraryCall& call, int64_t member, int64_t trip) {
    const std::vector<std::byte*>& table = tables_[member];
    std::span<std::byte> workspace;
    if (call.workspace)
      workspace = {table[*call.workspace], static_cast<std::size_t>(script_.buffers[*call.workspace].bytes)};
    if (!stream_of(member).multiply(call.product, trip, table, workspace)) return false;
    if (call.epilogue) run_kernel(*call.epilogue, member);
    return true;
  }

  const GpuKernels& loaded_;
  const Cards& cards_;
  const Script& script_;
  const Assignment& assignment_;
  const BufferTables& tables_;
  Streams compute_;
  std::unique_ptr<Streams> transfers_;
  std::vector<std::unique_ptr<GpuStream>> users_;             ///< By card.
  std::map<int64_t, std::unique_ptr<Recording>> recordings_;  ///< By block.
  bool has_replayed_call_ = false;                            ///< All its work was then given to the first stream.
  std::vector<void*> arguments_;
};

}  // namespace

std::unique_ptr<Runner> GpuKernels::make_runner(const Assignment& assignment, const BufferTables& tables,
                                                const std::shared_ptr<Allocator>& /*allocator*/) const {
  return std::make_unique<GpuRunner>(*this, assignment, tables);
}

std::unique_ptr<Fence> make_gpu_fence(const Cards& cards) { return std::make_unique<GpuFence>(cards); }

}  // namespace tessera::detail
