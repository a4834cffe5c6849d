// Virtual devices on this machine's CPU.

#include "runtime/drivers/driver.hpp"

#include "runtime/drivers/host/library.hpp"
#include "runtime/drivers/host/processor.hpp"
#include "runtime/drivers/host/workers.hpp"
#include "runtime/memory.hpp"
#include "runtime/transports/transport.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_sources_at_once = 8;  ///< A processor follows no more streams well.

/// Sharing a shorter step costs more than it saves.
bool runs_alone(int64_t flops, int64_t bytes) { return host_nanoseconds(flops, bytes) < 3000; }

void copy_on(Workers& workers, std::byte* to, const std::byte* from, int64_t bytes) {
  const int64_t parts = bytes < int64_t{128} << 10 ? 1 : workers.count();
  workers.run(parts, false, [&](int64_t n, int64_t /*previous*/, int64_t /*worker*/) {
    const int64_t first = bytes * n / parts;
    std::copy_n(from + first, bytes * (n + 1) / parts - first, to + first);
  });
}

class HostRunner final : public Runner {
public:
  HostRunner(Workers& workers, const Script& script, const std::vector<KernelFunction>& functions,
             const Assignment& assignment, const BufferTables& tables, const std::shared_ptr<Allocator>& allocator)
      : workers_(workers), script_(script), functions_(functions), assignment_(assignment), tables_(tables) {
    int64_t bytes = 0;
    for (const KernelInfo& kernel : script.kernels) bytes = std::max(bytes, kernel.scratch_bytes);
    // A large block gets a huge page, in which a pack spreads evenly over the sets of the cache.
    if (bytes > int64_t{128} << 10) bytes = std::max(bytes, int64_t{1} << 20);
    for (int64_t worker = 0; worker < workers.count(); ++worker)
      scratch_.push_back(allocate(allocator, bytes, assignment.devices[0], MemoryKind::device));
  }

  void launch(const Launch& launch, const Dims& members, int64_t /*trip*/) override {
    const KernelInfo& kernel = script_.kernels[launch.call.kernel];
    const int64_t count = std::ssize(members);
    const int64_t tasks = kernel.tasks;
    workers_.run(count * tasks, runs_alone(count * kernel.flops, count * kernel.bytes) && !is_loop(kernel),
                 [&](int64_t index, int64_t previous, int64_t worker) {
                   const int64_t first = index / tasks * tasks;
                   const int64_t member = members[index / tasks];
                   functions_[launch.call.kernel](
                       tables_[member].data(), launch.call.buffers.data(),
                       assignment_.partitions[member % std::ssize(assignment_.partitions)], index - first,
                       previous >= first && previous < first + tasks ? previous - first : -1, scratch_[worker].get());
                 });
  }

  void copy(const Copy& copy, const Dims& members) override {
    constexpr int64_t piece = int64_t{256} << 10;
    const int64_t bytes = script_.buffers[copy.to].bytes;
    const int64_t tasks = ceil_div(bytes, piece);
    workers_.run(std::ssize(members) * tasks, runs_alone(0, 2 * bytes * std::ssize(members)),
                 [&](int64_t index, int64_t /*previous*/, int64_t /*worker*/) {
                   const std::vector<std::byte*>& table = tables_[members[index / tasks]];
                   const int64_t start = index % tasks * piece;
                   std::memcpy(table[copy.to] + start, table[copy.from] + start, std::min(piece, bytes - start));
                 });
  }

  void move(const MoveSet& set, const std::vector<bool>& active, bool aside) override {
    // What is written beyond this would leave the cache before it is read.
    constexpr int64_t streaming_bytes = int64_t{24} << 20;
    workers_.run(std::ssize(set.task_ends), aside, [&](int64_t task, int64_t /*previous*/, int64_t /*worker*/) {
      for (std::size_t n = task == 0 ? 0 : set.task_ends[task - 1]; n < set.task_ends[task]; ++n) {
        const Move& move = set.moves[n];
        if (!active[move.receiver]) continue;
        for (int64_t block = 0; block < move.series.count; ++block) run_move(move, block, set.bytes > streaming_bytes);
      }
    });
  }

  void call(const Dims& members, const std::function<void(int64_t, void*)>& kernel) override {
    std::mutex mutex;
    std::exception_ptr failure;
    workers_.run(std::ssize(members), false, [&](int64_t index, int64_t /*previous*/, int64_t /*worker*/) {
      try {
        kernel(members[index], nullptr);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  void copy_shard(std::byte* to, const std::byte* from, int64_t bytes, int64_t /*device*/) override {
    copy_on(workers_, to, from, bytes);
  }

  void copy_with_host(void* to, const void* from, int64_t bytes, int64_t /*device*/, bool /*aside*/) override {
    std::memcpy(to, from, bytes);
  }

  void finish() override {}

private:
  void run_move(const Move& move, int64_t number, bool streaming) const {
    const BlockMove& block = move.part.move;
    std::byte* target = move.target(tables_, number);
    const auto source = [&](std::size_t sender) { return move.source(tables_, number, sender); };
    if (move.senders.empty()) return block.fill(target, move.fill);
    if (!move.onto && move.senders.size() == 1) return block.copy(target, source(0), streaming);
    std::array<const std::byte*, most_sources_at_once> sources{};
    const std::size_t together = move.onto ? 0 : std::min(move.senders.size(), sources.size());
    for (std::size_t n = 0; n < together; ++n) sources[n] = source(n);
    if (together > 0)
      block.combine(target, {sources.data(), together}, move.reduction, streaming && together == move.senders.size());
    for (std::size_t n = together; n < move.senders.size(); ++n) block.combine(target, source(n), move.reduction);
  }

  Workers& workers_;
  const Script& script_;
  const std::vector<KernelFunction>& functions_;
  const Assignment& assignment_;
  const BufferTables& tables_;
  std::vector<std::shared_ptr<std::byte>> scratch_;  ///< By worker.
};

class HostKernels final : public Kernels {
public:
  HostKernels(Workers& workers, const Script& script) : workers_(workers), script_(script) {
    if (script.kernels.empty()) return;
    const Library& library = library_.emplace(script.code);
    functions_ = mapped(script.kernels, [&](const KernelInfo& kernel) { return library.kernel(kernel.name); });
  }

  std::unique_ptr<Runner> make_runner(const Assignment& assignment, const BufferTables& tables,
                                      const std::shared_ptr<Allocator>& allocator) const override {
    return std::make_unique<HostRunner>(workers_, script_, functions_, assignment, tables, allocator);
  }

private:
  Workers& workers_;
  const Script& script_;
  std::optional<Library> library_;
  std::vector<KernelFunction> functions_;
};

class HostDriver final : public Driver {
public:
  HostDriver(int64_t threads, Executor executor) : workers_(threads, std::move(executor)) {}

  TargetDescription target() const override { return host_processor(); }
  std::vector<std::string> missing(const TargetDescription& target, std::string_view /*code*/) const override {
    return missing_features(target);
  }
  std::optional<int64_t> gpu_of(int64_t /*device*/) const override { return std::nullopt; }
  std::shared_ptr<Allocator> make_allocator() override { return make_host_allocator(); }

  void copy(void* to, const void* from, int64_t bytes, int64_t /*device*/) override {
    copy_on(workers_, static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  }
  void clear(std::byte* to, int64_t bytes, int64_t /*device*/) override { std::fill_n(to, bytes, std::byte{}); }

  std::unique_ptr<Kernels> load(const Script& script) override {
    return std::make_unique<HostKernels>(workers_, script);
  }
  std::unique_ptr<Transport> connect(const std::shared_ptr<Network>& /*network*/) override { return nullptr; }

private:
  Workers workers_;
};

}  // namespace

std::shared_ptr<Driver> make_host_driver(int64_t threads, Executor executor) {
  return std::make_shared<HostDriver>(threads, std::move(executor));
}

}  // namespace tessera::detail
