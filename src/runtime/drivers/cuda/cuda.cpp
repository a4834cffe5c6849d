#include <list>
#include <mutex>

#include "image/cuda_code.hpp"
#include "runtime/drivers/cuda/blas.hpp"

namespace tessera::detail {
namespace {

std::string error_name(const CudaSymbols& symbols, int status) {
  const char* name = nullptr;
  return symbols.error_name.function(status, &name) == 0 ? name : "an unknown error";
}

class CudaGpu final : public CommonGpu {
public:
  CudaGpu(const CommonSymbols& shared, const CudaSymbols& own_symbols, GpuOptions options, int64_t number)
      : CommonGpu(shared), cuda(own_symbols), options_(std::move(options)), context_(options_.context) {
    ordinal = number;
    if (context_ != nullptr) {
      call(cuda.context_device, &device);
      ordinal = device;
    } else {
      check(common.get_device.function(&device, static_cast<int>(number)), common.get_device.name);
    }
    const auto attribute = [&](int which) {
      int value = 0;
      check(cuda.get_attribute.function(&value, which, device), cuda.get_attribute.name);
      return value;
    };
    target = {"cuda", formatted("sm_{}{}", attribute(cuda::major_version), attribute(cuda::minor_version)), {}};
    find_address();
    if (context_ == nullptr) check(cuda.retain_context.function(&context_, device), cuda.retain_context.name);
  }

  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override {
    if (options_.context == nullptr) cuda.release_context.function(device);
  }

  std::unique_ptr<GpuModule> load_moves() override { return load(embedded_moves("ptx")); }
  int64_t most_blocks_in_row(int64_t /*threads*/) const override { return INT32_MAX; }

  /// PTX is compiled for any later GPU, and a cubin runs on later ones of its generation.
  std::vector<std::string> missing(const TargetDescription& wanted, std::string_view code) const override {
    const auto number = [](const std::string& name) { return parse_count(name.substr(3), "the GPU's architecture"); };
    const int64_t theirs = number(wanted.processor);
    const int64_t ours = number(target.processor);
    const std::vector<std::string> ptx = CudaCode::parse(code).ptx;
    if (theirs < ours && std::ranges::any_of(ptx, CudaCode::is_for_hopper_alone))
      return {formatted("Hopper's wgmma: it is {}; compile for that, or for sm_80", target.processor)};
    if (theirs <= ours && (theirs / 10 == ours / 10 || !ptx.empty())) return {};
    return {"that architecture: it is " + target.processor};
  }

  std::unique_ptr<GpuModule> load(const std::string& bytes) override {
    const CudaCode code = CudaCode::parse(bytes);
    if (code.cubin.empty()) return load_images(code.ptx);
    const Current current(*this);
    void* module = nullptr;
    const int status = common.load_module.function(&module, code.cubin.data());
    if (contains(cuda::cubin_refusals, status) && !code.ptx.empty()) return load_images(code.ptx);
    check(status, common.load_module.name);
    std::vector<Handle> modules;
    modules.push_back(own(module, common.unload_module));
    return adopt(std::move(modules));
  }

  void allow_shared_memory(void* function, int64_t bytes) override {
    call(cuda.set_kernel_attribute, function, cuda::most_dynamic_shared_bytes, static_cast<int>(bytes));
  }

  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override {
    call(cuda.copy, to, from, bytes, stream);
  }
  void enable_peer(const CommonGpu& peer) const override {
    attempt(CommonSymbols::peer_already_enabled, cuda.enable_peer, dynamic_cast<const CudaGpu&>(peer).context_, 0);
  }

  /// The library is large, so it is opened for the first product.
  const std::optional<BlasSymbols>& blas() {
    const std::scoped_lock lock(mutex_);
    if (sought_blas_) return blas_;
    if (const SharedLibrary library = open_library(
            options_, "blas", {"libcublasLt.so.13", "libcublasLt.so.12", "/usr/local/cuda/lib64/libcublasLt.so"}))
      blas_.emplace(library);
    sought_blas_ = true;
    return blas_;
  }

  CudaSymbols cuda;

private:
  std::unique_ptr<GpuStream> wrap_stream(Handle stream) override;
  int enter() const override { return check(cuda.push_context.function(context_), cuda.push_context.name), 0; }
  void leave(int /*before*/) const noexcept override {
    void* popped = nullptr;
    cuda.pop_context.function(&popped);
  }
  std::string error_text(int status) const override { return error_name(cuda, status); }

  GpuOptions options_;
  void* context_;
  std::mutex mutex_;
  bool sought_blas_ = false;
  std::optional<BlasSymbols> blas_;
};

class CudaStream final : public CommonStream {
public:
  CudaStream(CudaGpu& gpu, CommonGpu::Handle stream) : CommonStream(gpu, std::move(stream)), gpu_(gpu) {}

  /// A pool hands out the same few buffers again and again, so it keeps a graph for each of the last few sets of
  /// addresses, and gives the oldest the new ones.
  void replay(const std::vector<std::vector<std::byte*>>& addresses, const std::function<void()>& steps) override {
    constexpr std::size_t most_graphs = 4;
    // The first call may load libraries and allocate, and a single call would not repay the capture.
    if (!std::exchange(has_run_, true)) return steps();
    auto found =
        std::find_if(graphs_.begin(), graphs_.end(), [&](const Graph& graph) { return graph.addresses == addresses; });
    if (found == graphs_.end()) {
      const CommonGpu::Handle captured = capture(steps);
      if (!captured) return steps();
      if (graphs_.size() < most_graphs) graphs_.emplace_back();
      found = std::prev(graphs_.end());
      found->addresses.clear();
      instantiate(found->instance, captured.get());
      found->addresses = addresses;
    }
    graphs_.splice(graphs_.begin(), graphs_, found);
    gpu_.call(gpu_.cuda.launch_instance, found->instance.get(), handle());
  }

  bool multiply(const MatrixProduct& product, std::span<std::byte* const> buffers,
                std::span<std::byte> workspace) override {
    if (const std::optional<BlasSymbols>& symbols = gpu_.blas(); symbols && !blas_) blas_.emplace(gpu_, *symbols);
    return blas_ && blas_->multiply(product, buffers, workspace, handle());
  }

private:
  struct Graph {
    std::vector<std::vector<std::byte*>> addresses;
    CommonGpu::Handle instance;
  };

  /// Null if another thread has spoilt it by waiting for the whole GPU. Nothing has run then.
  CommonGpu::Handle capture(const std::function<void()>& steps) {
    gpu_.call(gpu_.cuda.begin_capture, handle(), cuda::relaxed_capture);
    std::exception_ptr failure;
    try {
      steps();
    } catch (...) {
      failure = std::current_exception();
    }
    void* graph = nullptr;
    if (gpu_.attempt(cuda::capture_invalidated, gpu_.cuda.end_capture, handle(), &graph) != 0) return nullptr;
    CommonGpu::Handle captured = gpu_.own(graph, gpu_.cuda.destroy_graph);
    if (failure) std::rethrow_exception(failure);
    return captured;
  }

  void instantiate(CommonGpu::Handle& instance, void* graph) {
    alignas(void*) std::array<std::byte, cuda::update_result_bytes> result{};
    if (instance &&
        gpu_.attempt(cuda::update_failure, gpu_.cuda.update_instance, instance.get(), graph, result.data()) == 0)
      return;
    void* fresh = nullptr;
    gpu_.call(gpu_.cuda.instantiate_graph, &fresh, graph, 0);
    instance = gpu_.own(fresh, gpu_.cuda.destroy_instance);
  }

  CudaGpu& gpu_;
  bool has_run_ = false;
  std::optional<Blas> blas_;
  std::list<Graph> graphs_;  ///< The most recently used first.
};

std::unique_ptr<GpuStream> CudaGpu::wrap_stream(Handle stream) {
  return std::make_unique<CudaStream>(*this, std::move(stream));
}

}  // namespace

Gpus open_cuda(const GpuOptions& options, const ChooseGpus& choose) {
  const SharedLibrary library = open_library(options, "driver", {"libcuda.so.1"}).required("the CUDA driver");
  const CommonSymbols common(library, CommonSymbols::Vendor::cuda);
  const CudaSymbols cuda(library);
  int count = 0;
  int status = common.init.function(0);
  if (status == 0) status = common.count_devices.function(&count);
  if (status != 0) throw DeviceError("the CUDA driver does not start: {} ({})", error_name(cuda, status), status);

  Gpus gpus;
  for (const int64_t ordinal : options.context != nullptr ? Dims{0} : choose(count))
    gpus.push_back(std::make_unique<CudaGpu>(common, cuda, options, ordinal));
  enable_peers(gpus);
  return gpus;
}

}  // namespace tessera::detail
