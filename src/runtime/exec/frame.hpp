#pragma once

#include "runtime/comm/transfer_runner.hpp"
#include "runtime/exec/loaded_image.hpp"
#include "support/machine.hpp"

namespace tessera::detail {

/// The memory of one running call, and the loop that takes all devices through the steps together.
class Frame {
public:
  explicit Frame(LoadedImage& image);

  void bind(const LoadedImage::Binding& port, const Storage& array) {
    for (std::size_t n = 0; port.buffer >= 0 && n < port.members.size(); ++n) {
      if (array.shards[n]) tables_[port.members[n]][port.buffer] = array.shards[n].get();
    }
  }

  /// Calls `prepare` with its runner, and runs the steps. With a `fence`, it returns once they are queued.
  void run(const std::function<void(Runner&)>& prepare, Profile* profile, Fence* fence);

  /// A call may take it while earlier ones are still on the GPUs, if it would wait for them anyway.
  bool is_free_for(const Queue& queue) const { return calls_in_flight_ == 0 || queue_ == &queue; }
  void take_off(const Queue& queue) {
    queue_ = &queue;
    ++calls_in_flight_;
  }
  void land() { --calls_in_flight_; }

private:
  using Prepared = LoadedImage::Prepared;

  /// The members that run a block. Inside manual regions, devices may part ways.
  struct Active {
    std::vector<bool> all;
    Dims local;
  };

  BufferTables make_tables();
  std::byte* hold(int64_t bytes, int64_t device, MemoryKind kind);
  CallContext context_of(const Call& call, int64_t member) const;

  void run_block(int64_t block);
  void run_steps(int64_t block);
  void run_step(const Launch& launch, const Prepared& prepared, const Active& active);
  void run_step(const Copy& copy, const Prepared& prepared, const Active& active);
  void run_step(const Communication& communication, const Prepared& prepared, const Active& active);
  void run_step(const Call& call, const Prepared& prepared, const Active& active);
  void run_step(const CountedLoop& loop, const Prepared& prepared, const Active& active);
  void run_step(const WhileLoop& loop, const Prepared& prepared, const Active& active);
  void run_step(const Choice& choice, const Prepared& prepared, const Active& active);
  void record(const Prepared& prepared, double start, const Active& active);

  /// Sets `decisions_` to the scalar in `buffer` of each active member. Other processes' count only if `shared`.
  void decide(int64_t buffer, DType dtype, const Active& active, bool shared);
  /// Has those of `among` run `block` whose decision `chooses` it. Returns whether any does.
  template <class Chooses>
  bool enter(int64_t block, const Active& among, const Chooses& chooses);

  const LoadedImage& image_;
  const ClientState& client_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  BufferTables tables_;
  std::unique_ptr<Runner> runner_;
  TransferRunner transfer_runner_;
  std::vector<Active> active_;  ///< By block.
  Dims decisions_;
  std::map<std::pair<int64_t, int64_t>, CallContext> contexts_;  ///< By step and member.
  int64_t trip_ = 0;                                             ///< Of the innermost counted loop.
  bool is_in_fixed_block_ = false;
  Profile* profile_ = nullptr;
  Stopwatch watch_;
  std::atomic<int64_t> calls_in_flight_ = 0;
  const Queue* queue_ = nullptr;  ///< Theirs.
};

}  // namespace tessera::detail
