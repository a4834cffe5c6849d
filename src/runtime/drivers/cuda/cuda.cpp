
#include <mutex>

#include "image/cuda_code.hpp"
#include "runtime/drivers/cuda/blas.hpp"
#include "runtime/drivers/cuda/graphs.hpp"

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
    int version = 0;
    check(cuda.driver_version.function(&version), cuda.driver_version.name);
    overlaps_kernels = version >= cuda::first_with_overlaps_in_graphs;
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
    const std::vector<CudaModule> modules = CudaModule::parse_all(code);
    if (theirs < ours && std::ranges::any_of(modules, &CudaModule::is_for_hopper_alone))
      return {formatted("Hopper's wgmma: it is {}; compile for that, or for sm_80", target.processor)};
    if (theirs <= ours && (theirs / 10 == ours / 10 || !modules[0].ptx.empty())) return {};
    return {"that architecture: it is " + target.processor};
  }

  std::unique_ptr<GpuModule> load(const std::string& code) override {
    std::vector<Handle> modules;
    Homes homes;
    for (const CudaModule& module : CudaModule::parse_all(code)) {
      for (const std::string& kernel : module.kernels()) homes[kernel] = modules.size();
      modules.push_back(load_either(module));
    }
    return adopt(std::move(modules), std::move(homes));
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
  bool overlaps_kernels = false;  ///< In graphs too.

private:
  /// The cubin, or if this driver or GPU refuses that, the PTX.
  Handle load_either(const CudaModule& module) const {
    if (module.cubin.empty()) return load_image(module.ptx);
    const Current current(*this);
    void* loaded = nullptr;
    const int status = common.load_module.function(&loaded, module.cubin.data());
    if (contains(cuda::cubin_refusals, status) && !module.ptx.empty()) return load_image(module.ptx);
    check(status, common.load_module.name);
    return own(loaded, common.unload_module);
  }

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

  std::unique_ptr<Recording> make_recording() override { return make_graphs(gpu_, gpu_.cuda, handle()); }

  bool multiply(const MatrixProduct& product, int64_t trip, std::span<std::byte* const> buffers,
                std::span<std::byte> workspace) override {
    if (const std::optional<BlasSymbols>& symbols = gpu_.blas(); symbols && !blas_) blas_.emplace(gpu_, *symbols);
    return blas_ && blas_->multiply(product, trip, buffers, workspace, handle());
  }

private:
  void queue_kernel(const GpuLaunch& launch, void** arguments) override {
    if (!launch.starts_early || !gpu_.overlaps_kernels) return CommonStream::queue_kernel(launch, arguments);
    const auto count = [](int64_t number) { return static_cast<unsigned>(number); };
    const cuda::LaunchAttribute early{.which = cuda::programmatic_serialization, .value = {1}};
    const cuda::LaunchSettings settings{.grid = {count(launch.blocks), count(launch.rows), 1},
                                        .block = {count(launch.threads), 1, 1},
                                        .shared_bytes = count(launch.shared_bytes),
                                        .stream = handle(),
                                        .attributes = &early,
                                        .attribute_count = 1};
    gpu_.call(gpu_.cuda.launch_with, &settings, launch.function, arguments, nullptr);
  }

  CudaGpu& gpu_;
  std::optional<Blas> blas_;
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
