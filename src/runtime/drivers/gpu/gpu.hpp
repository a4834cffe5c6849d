#pragma once

// One GPU, as CUDA, HIP and OpenCL all offer it. Every function throws DeviceError if the vendor's fails.

#include <tessera/runtime/client.hpp>

#include "image/image.hpp"
#include "runtime/drivers/gpu/checker.hpp"
#include "runtime/drivers/shared_library.hpp"

namespace tessera::detail {

/// A vendor's function has found the GPU full.
class GpuFull final : public DeviceError {
public:
  using DeviceError::DeviceError;
};

/// A kernel takes some addresses, and then one value.
struct GpuLaunch {
  void* function = nullptr;
  int64_t blocks = 1;  ///< In each row of the grid.
  int64_t rows = 1;
  int64_t threads = 1;
  std::span<void* const> addresses;
  std::span<const std::byte> value;
  int64_t shared_bytes = 0;   ///< Beside what the kernel declares.
  bool starts_early = false;  ///< It awaits the kernels ahead of it itself, so it may start before they end.
};

/// A place in a stream. Several threads may wait for it at once.
class GpuEvent {
public:
  GpuEvent() = default;
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  virtual ~GpuEvent() = default;

  /// Returns when the work before it has ended, or throws why it failed.
  virtual void wait() = 0;
};

/// The work of some steps, kept so that one call of the driver queues it all again.
class Recording {
public:
  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// Queues what `steps` would queue on its stream, and on others that follow that and are followed by it in the end.
  /// They queue the same whenever `addresses` are the same. Returns false if it has queued nothing.
  virtual bool replay(const std::vector<std::vector<std::byte*>>& addresses, const std::function<void()>& steps) = 0;
};

/// Work that runs in order. One thread uses it at a time.
class GpuStream {
public:
  explicit GpuStream(std::unique_ptr<GpuEvent> event) : end_(std::move(event)) {}
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  virtual ~GpuStream() = default;

  virtual void launch(const GpuLaunch& launch) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void clear(void* to, int64_t bytes) = 0;
  /// Moves an event of its GPU to its present end.
  virtual void record(GpuEvent& event) = 0;
  /// Its later work waits for an event of any GPU of the same driver.
  virtual void wait_for(GpuEvent& event) = 0;
  /// Its later work waits for what is now on `other`.
  void follow(GpuStream& other) {
    other.record(*other.end_);
    wait_for(*other.end_);
  }
  /// Calls `use` with the vendor's stream, and the GPU current on this thread.
  virtual void lend(const std::function<void(void* stream)>& use) = 0;
  virtual bool is_idle() = 0;
  virtual void finish() = 0;

  /// Null if the vendor has no such thing.
  virtual std::unique_ptr<Recording> make_recording() { return nullptr; }
  /// Returns false if the vendor's library is missing or declines.
  virtual bool multiply(const MatrixProduct& /*product*/, int64_t /*trip*/, std::span<std::byte* const> /*buffers*/,
                        std::span<std::byte> /*workspace*/) {
    return false;
  }
  /// Only if its GPU `checks_buffers`.
  virtual void declare(std::span<const CheckedBuffer> /*buffers*/) {}

private:
  std::unique_ptr<GpuEvent> end_;
};

class GpuModule {
public:
  GpuModule() = default;
  GpuModule(const GpuModule&) = delete;
  GpuModule& operator=(const GpuModule&) = delete;
  virtual ~GpuModule() = default;

  virtual void* function(const std::string& name) = 0;
};

/// It outlives its streams and modules.
class Gpu {
public:
  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  int64_t ordinal = 0;
  TargetDescription target;
  std::string address;  ///< On its machine's bus, if known.
  bool checks_buffers = false;

  /// What code for `wanted`, of the same platform, needs and it lacks.
  virtual std::vector<std::string> missing(const TargetDescription& wanted, std::string_view code) const = 0;

  /// Runs `work`, in which this thread makes many calls for it.
  virtual void with_current(const std::function<void()>& work) const { work(); }

  /// Returns null if there is no memory.
  virtual void* allocate(std::size_t bytes, MemoryKind kind) = 0;
  virtual void deallocate(void* data, MemoryKind kind) noexcept = 0;
  /// Host memory that it copies to and from at full speed.
  virtual std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) = 0;
  virtual std::unique_ptr<GpuModule> load(const std::string& code) = 0;
  /// The kernel of moves.cl.
  virtual std::unique_ptr<GpuModule> load_moves() = 0;
  /// Lets launches of a kernel ask for so much shared memory.
  virtual void allow_shared_memory(void* /*function*/, int64_t /*bytes*/) {}
  virtual std::unique_ptr<GpuEvent> make_event() = 0;
  virtual std::unique_ptr<GpuStream> make_stream() = 0;
  /// One of the vendor's streams. Null is the default stream, and gives null if the vendor has no such thing.
  virtual std::unique_ptr<GpuStream> borrow_stream(void* given) = 0;
};
using Gpus = std::vector<std::unique_ptr<Gpu>>;

/// Of `count` GPUs, chooses those that a client uses.
using ChooseGpus = std::function<Dims(int64_t count)>;

/// Each GPU of the result can read the memory of the others.
Gpus open_cuda(const GpuOptions& options, const ChooseGpus& choose);
Gpus open_hip(const GpuOptions& options, const ChooseGpus& choose);
Gpus open_opencl(const GpuOptions& options, const ChooseGpus& choose);

/// The library that the options give for `role`, or else the first of the `usual` ones that is there.
inline SharedLibrary open_library(const GpuOptions& options, const std::string& role, std::vector<std::string> usual) {
  const auto given = options.libraries.find(role);
  if (given != options.libraries.end()) usual.assign(given->second.empty() ? 0 : 1, given->second);
  SharedLibrary library(usual);
  if (given != options.libraries.end() && !usual.empty()) library.required("the library that is given for " + role);
  return library;
}

/// moves.cl as it is embedded: `source`, `ptx`, or the code object for an AMD processor. Throws if the build has none.
std::string embedded_moves(std::string_view form);

}  // namespace tessera::detail
