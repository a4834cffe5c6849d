#include "runtime/drivers/gpu/common_gpu.hpp"

namespace tessera::detail {
namespace {

class CommonModule final : public GpuModule {
public:
  CommonModule(const CommonGpu& gpu, const std::string& code) : gpu_(gpu) {
    void* module = nullptr;
    gpu.call(gpu.common.load_module, &module, code.c_str());
    module_ = gpu.own(module, gpu.common.unload_module);
  }

  void* function(const std::string& name) override {
    void* function = nullptr;
    gpu_.call(gpu_.common.get_function, &function, module_.get(), name.c_str());
    return function;
  }

private:
  const CommonGpu& gpu_;
  CommonGpu::Handle module_;
};

void free_quietly(const CommonGpu& gpu, const Symbol<int(void*)>& free, void* handle) noexcept {
  try {
    gpu.call(free, handle);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the GPU has failed, and the next call on it says so.
  }
}

}  // namespace

CommonGpu::Handle CommonGpu::own(void* handle, const Symbol<int(void*)>& free) const {
  return {handle, [this, &free](void* owned) { free_quietly(*this, free, owned); }};
}

void* CommonGpu::allocate(std::size_t bytes, MemoryKind kind) {
  constexpr int full = CommonSymbols::out_of_memory;
  void* data = nullptr;
  // Kernels cannot reach ordinary host memory, so `unpinned_host` is managed memory, which is pageable too.
  const int status = kind == MemoryKind::device ? attempt(full, common.allocate, &data, bytes)
                     : kind == MemoryKind::pinned_host
                         ? attempt(full, common.allocate_pinned, &data, bytes, CommonSymbols::portable_and_mapped)
                         : attempt(full, common.allocate_managed, &data, bytes, CommonSymbols::attach_global);
  return status == 0 ? data : nullptr;
}

void CommonGpu::deallocate(void* data, MemoryKind kind) noexcept {
  free_quietly(*this, kind == MemoryKind::pinned_host ? common.free_pinned : common.free, data);
}

std::unique_ptr<GpuModule> CommonGpu::load(const std::string& code) {
  return std::make_unique<CommonModule>(*this, code);
}

void CommonGpu::find_address() {
  std::array<char, 32> text{};
  check(common.get_bus_id.function(text.data(), text.size() - 1, device), common.get_bus_id.name);
  address = text.data();
}

void enable_peers(const Gpus& gpus) {
  for_each_index({std::ssize(gpus), std::ssize(gpus)}, [&](const Dims& pair) {
    const auto& gpu = dynamic_cast<const CommonGpu&>(*gpus[pair[0]]);
    const auto& peer = dynamic_cast<const CommonGpu&>(*gpus[pair[1]]);
    if (&gpu == &peer) return;
    int reaches = 0;
    gpu.call(gpu.common.can_access_peer, &reaches, gpu.device, peer.device);
    if (reaches == 0)
      throw Unsupported(
          "GPU {} cannot read the memory of GPU {}; start a process for each, or choose others in "
          "GpuOptions::ordinals or by CUDA_VISIBLE_DEVICES",
          gpu.ordinal, peer.ordinal);
    gpu.enable_peer(peer);
  });
}

CommonStream::CommonStream(const CommonGpu& gpu, void* given) : gpu_(gpu), stream_(given) {
  if (given == nullptr) {
    gpu.call(gpu.common.create_stream, &stream_, CommonSymbols::non_blocking);
    owner_ = gpu.own(stream_, gpu.common.destroy_stream);
  }
  void* event = nullptr;
  gpu.call(gpu.common.create_event, &event, CommonSymbols::no_timing);
  event_ = gpu.own(event, gpu.common.destroy_event);
}

void CommonStream::launch(const GpuLaunch& launch) {
  // The driver only reads the arguments.
  arguments_.clear();
  for (void* const& address : launch.addresses) arguments_.push_back(static_cast<void*>(const_cast<void**>(&address)));
  arguments_.push_back(const_cast<std::byte*>(launch.value.data()));
  if (launch.blocks > INT32_MAX) throw Unsupported("a kernel has {} blocks, over a GPU's limit", launch.blocks);
  gpu_.call(gpu_.common.launch, launch.function, launch.blocks, 1, 1, launch.threads, 1, 1, 0, stream_,
            arguments_.data(), nullptr);
}

void CommonStream::follow(GpuStream& other) {
  const auto& leader = dynamic_cast<const CommonStream&>(other);
  leader.gpu_.call(gpu_.common.record_event, leader.event_.get(), leader.stream_);
  gpu_.call(gpu_.common.wait_for_event, stream_, leader.event_.get(), 0);
}

void CommonStream::lend(const std::function<void(void*)>& use) {
  const CommonGpu::Current current(gpu_);
  use(stream_);
}

}  // namespace tessera::detail
