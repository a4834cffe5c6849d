#pragma once

// What the runtime asks of a platform. Control flow, and the expansion of exchanges, are the same for all.

#include <tessera/runtime/client.hpp>

#include "image/image.hpp"
#include "runtime/drivers/block_move.hpp"

namespace tessera::detail {

class GpuStream;
class Staging;
class Transport;
class Network;

/// The address of each buffer, for each member of the assignment. Those of other processes' members are empty.
using BufferTables = std::vector<std::vector<std::byte*>>;

/// A block that one member writes, from its own buffers or its peers'.
struct Move {
  BlockMove::Part part;  ///< Its offsets are from the starts of the buffers.
  int64_t receiver = 0;
  Dims senders;  ///< Several are combined in order. With none, the block is set to `fill`.
  int64_t to = 0;
  int64_t from = 0;
  Bits fill = 0;
  Reduction reduction = Reduction::sum;
  bool onto = false;  ///< It is combined with what is there.

  /// The receiver may get several such blocks, at equal steps of senders and offsets. That keeps the moves of an
  /// all-gather or an all-to-all from growing with the pairs of devices.
  struct Series {
    int64_t count = 1;
    int64_t sender = 0;
    int64_t to = 0;
    int64_t from = 0;
  };
  Series series;

  /// On CUDA and HIP: other members, whose buffers `to` the receiver also writes the block to.
  Dims sharers{};
  static constexpr int64_t most_members_of_shared = 8;  ///< Both of its senders, and of those who get it.

  /// The addresses of block `n` of the series.
  std::byte* target(const BufferTables& tables, int64_t n) const {
    return tables[receiver][to] + part.to + n * series.to;
  }
  std::byte* source(const BufferTables& tables, int64_t n, std::size_t sender) const {
    return tables[senders[sender] + n * series.sender][from] + part.from + n * series.from;
  }
};

/// Tasks that may run at once, each of moves that run in order.
struct MoveSet {
  std::vector<Move> moves;
  std::vector<std::size_t> task_ends;
  int64_t bytes = 0;
  bool shares_boxes = false;  ///< It uses an outbox or an inbox that may lie on another GPU than its receiver.
};

/// The end of a call's work on the GPUs.
class Fence {
public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence() = default;

  /// Returns when the work has ended, or throws why it failed.
  virtual void wait() = 0;
};

/// Runs the steps of one call at a time on this process's members of a assignment. A step sees the work of all before
/// it.
class Runner {
public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// `trip` is that of the innermost counted loop.
  virtual void launch(const Launch& launch, const Dims& members, int64_t trip) = 0;
  virtual void copy(const Copy& copy, const Dims& members) = 0;
  /// Skips the moves whose receiver is not `active`. With `aside`, it runs beside other steps: on this thread alone,
  /// or on the GPUs' streams for transfers.
  virtual void move(const MoveSet& set, const std::vector<bool>& active, bool aside) = 0;
  /// Calls `kernel` for each member, with the driver's stream.
  virtual void call(const Dims& members, const std::function<void(int64_t member, void* stream)>& kernel) = 0;
  /// Returns when the work so far has ended, or throws why it failed.
  virtual void finish() = 0;

  /// Copies within the memory of `device`, before the steps of a call.
  virtual void copy_shard(std::byte* to, const std::byte* from, int64_t bytes, int64_t device) = 0;
  /// Copies between the host and the memory of `device` after that device's work so far, and waits for it.
  virtual void copy_with_host(void* to, const void* from, int64_t bytes, int64_t device, bool aside) = 0;
  /// Comes before the work of each step. One that runs `aside` starts after the work so far.
  virtual void announce(const Step& /*step*/, bool /*aside*/) {}
  /// Later work comes after what has run aside.
  virtual void join_aside() {}

  /// Has later work wait for `fence`, without the host. Returns false if it cannot.
  virtual bool follow(Fence& /*fence*/) { return false; }
  /// Sets a fence of its driver after the work so far.
  virtual void signal(Fence& /*fence*/) {}

  /// Runs all that a call asks of it.
  virtual void run(const std::function<void()>& call) { call(); }
  /// Runs the `steps` of a block, which depend on nothing but the tables, and so may be recorded.
  virtual void replay(int64_t /*block*/, const std::function<void()>& steps) { steps(); }
  /// Where a transport between GPUs queues the work of a device.
  virtual GpuStream* stream(int64_t /*device*/, bool /*aside*/) { return nullptr; }
};

/// The loaded code of a script.
class Kernels {
public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  /// Copies bytes to new memory of a device.
  using Upload = std::function<std::shared_ptr<std::byte>(std::string_view bytes, int64_t device)>;
  /// Comes once, with all sets that its runners will be given. They outlive it.
  virtual void prepare(std::span<const MoveSet* const> /*sets*/, const Assignment& /*assignment*/,
                       const Upload& /*upload*/) {}
  virtual std::unique_ptr<Runner> make_runner(const Assignment& assignment, const BufferTables& tables,
                                              const std::shared_ptr<Allocator>& allocator) const = 0;
};

class Driver {
public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  virtual TargetDescription target() const = 0;
  /// What code for `target`, of the same platform, needs and these devices lack.
  virtual std::vector<std::string> missing(const TargetDescription& target, std::string_view code) const = 0;
  /// Nothing if the device's memory is the host's.
  virtual std::optional<int64_t> gpu_of(int64_t device) const = 0;

  virtual std::shared_ptr<Allocator> make_allocator() = 0;
  /// Copies now, to or from host memory or within the memory of `device`.
  virtual void copy(void* to, const void* from, int64_t bytes, int64_t device) = 0;
  /// Likewise, with zeros.
  virtual void clear(std::byte* to, int64_t bytes, int64_t device) = 0;
  /// Null if the devices' memory is the host's.
  virtual Staging* staging(int64_t /*device*/) { return nullptr; }
  /// Null if the work of a call has ended when its steps have run.
  virtual std::unique_ptr<Fence> make_fence() { return nullptr; }
  /// The script and the driver outlive the result.
  virtual std::unique_ptr<Kernels> load(const Script& script) = 0;
  /// A transport that reaches into the devices' memory, if all processes have one.
  virtual std::unique_ptr<Transport> connect(const std::shared_ptr<Network>& network) = 0;
};

/// Roughly how long work takes on one core.
inline int64_t host_nanoseconds(int64_t flops, int64_t bytes) { return flops / 32 + bytes / 24; }

/// Whether it is a whole loop, and so takes longer than its figures say.
inline bool is_loop(const KernelInfo& kernel) { return kernel.properties.contains("loops"); }

/// The devices that a driver is made for.
struct DeviceRequest {
  Interval local;
  int64_t before_on_host = 0;  ///< How many devices the earlier processes on this machine have.
};

std::shared_ptr<Driver> make_host_driver(int64_t threads, Executor executor);
std::shared_ptr<Driver> make_gpu_driver(std::string_view platform, const GpuOptions& options, DeviceRequest request);
int64_t count_gpus(std::string_view platform, const GpuOptions& options);

}  // namespace tessera::detail
