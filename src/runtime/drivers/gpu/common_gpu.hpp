#pragma once

// What CUDA and HIP do alike.

#include "runtime/drivers/gpu/common_symbols.hpp"
#include "runtime/drivers/gpu/gpu.hpp"

namespace tessera::detail {

class CommonGpu : public Gpu {
public:
  explicit CommonGpu(const CommonSymbols& symbols) : common(symbols) {
    checks_buffers = symbols.declare_buffers.function != nullptr;
  }

  /// Makes it the thread's current GPU for a while. The thread may be the user's, so it puts back what was current.
  class Current {
  public:
    explicit Current(const CommonGpu& gpu) : gpu_(gpu), outer_(entered), before_(outer_ == &gpu ? 0 : gpu.enter()) {
      entered = &gpu;
    }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      entered = outer_;
      if (outer_ != &gpu_) gpu_.leave(before_);
    }

  private:
    const CommonGpu& gpu_;
    const CommonGpu* outer_;
    int before_;
  };

  /// Runs code that may change the current GPU, or call Tessera again.
  void lend(const std::function<void()>& foreign) const;

  void with_current(const std::function<void()>& work) const override {
    const Current current(*this);
    work();
  }

  void check(int status, const char* function) const {
    if (status == 0) return;
    const std::string message =
        formatted("{} failed on GPU {}: {} ({})", function, ordinal, error_text(status), status);
    if (status == CommonSymbols::out_of_memory) throw GpuFull(message);
    throw DeviceError(message);
  }

  /// Calls a function with this GPU current. Returns its status, which is 0 or `tolerated`.
  template <class... Parameters>
  int attempt(int tolerated, const Symbol<int(Parameters...)>& symbol,
              std::type_identity_t<Parameters>... arguments) const {
    const Current current(*this);
    const int status = symbol.function(arguments...);
    if (status != tolerated) check(status, symbol.name);
    return status;
  }
  template <class... Parameters>
  void call(const Symbol<int(Parameters...)>& symbol, std::type_identity_t<Parameters>... arguments) const {
    attempt(0, symbol, arguments...);
  }

  /// Owns a handle. If the driver cannot free it, the next call reports why.
  using Handle = std::unique_ptr<void, std::function<void(void*)>>;
  Handle own(void* handle, const Symbol<int(void*)>& free) const;

  void* allocate(std::size_t bytes, MemoryKind kind) override;
  void deallocate(void* data, MemoryKind kind) noexcept override;
  std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) override;
  std::unique_ptr<GpuEvent> make_event() override;
  std::unique_ptr<GpuStream> make_stream() override;
  std::unique_ptr<GpuStream> borrow_stream(void* given) override;

  Handle load_image(const std::string& image) const;
  /// The number of each kernel's module, unless there is only one.
  using Homes = std::map<std::string, std::size_t>;
  std::unique_ptr<GpuModule> adopt(std::vector<Handle> modules, Homes homes = {}) const;

  virtual void copy(void* to, const void* from, std::size_t bytes, void* stream) const = 0;
  virtual void enable_peer(const CommonGpu& peer) const = 0;
  virtual int64_t most_blocks_in_row(int64_t threads) const = 0;

  /// Sets `address`, from `device`.
  void find_address();

  CommonSymbols common;
  int device = 0;

protected:
  virtual std::unique_ptr<GpuStream> wrap_stream(Handle stream);
  /// Returns what `leave` needs.
  virtual int enter() const = 0;
  virtual void leave(int before) const noexcept = 0;
  virtual std::string error_text(int status) const = 0;

private:
  /// The one that this thread has made current, if nothing else can have changed that since.
  static thread_local const CommonGpu* entered;
};

/// Lets each read the others' memory, or throws.
void enable_peers(const Gpus& gpus);

class CommonStream : public GpuStream {
public:
  CommonStream(CommonGpu& gpu, CommonGpu::Handle stream)
      : GpuStream(gpu.make_event()), gpu_(gpu), stream_(std::move(stream)) {}

  void launch(const GpuLaunch& launch) override;
  void copy(void* to, const void* from, int64_t bytes) override { gpu_.copy(to, from, bytes, handle()); }
  void clear(void* to, int64_t bytes) override { gpu_.call(gpu_.common.set_bytes, to, 0, bytes, handle()); }
  void record(GpuEvent& event) override;
  void wait_for(GpuEvent& event) override;
  void declare(std::span<const CheckedBuffer> buffers) override {
    gpu_.call(gpu_.common.declare_buffers, handle(), buffers.data(), buffers.size());
  }
  void lend(const std::function<void(void*)>& use) override;
  bool is_idle() override { return gpu_.attempt(CommonSymbols::not_ready, gpu_.common.query_stream, handle()) == 0; }
  void finish() override { gpu_.call(gpu_.common.finish_stream, handle()); }

protected:
  void* handle() const { return stream_.get(); }
  virtual void queue_kernel(const GpuLaunch& launch, void** arguments);

private:
  const CommonGpu& gpu_;
  CommonGpu::Handle stream_;
  std::vector<void*> arguments_;
};

}  // namespace tessera::detail
