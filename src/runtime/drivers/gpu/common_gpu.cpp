#include "runtime/drivers/gpu/common_gpu.hpp"

namespace tessera::detail {
namespace {

class CommonModule final : public GpuModule {
public:
  CommonModule(const CommonGpu& gpu, std::vector<CommonGpu::Handle> modules, CommonGpu::Homes homes)
      : gpu_(gpu), modules_(std::move(modules)), homes_(std::move(homes)) {}

  void* function(const std::string& name) override {
    void* function = nullptr;
    const std::size_t home = homes_.contains(name) ? homes_.at(name) : 0;
    gpu_.call(gpu_.common.get_function, &function, modules_[home].get(), name.c_str());
    return function;
  }

private:
  const CommonGpu& gpu_;
  std::vector<CommonGpu::Handle> modules_;
  CommonGpu::Homes homes_;
};

class CommonEvent final : public GpuEvent {
public:
  explicit CommonEvent(const CommonGpu& gpu) : gpu_(gpu) {
    void* event = nullptr;
    gpu.call(gpu.common.create_event, &event, CommonSymbols::no_timing);
    event_ = gpu.own(event, gpu.common.destroy_event);
  }

  static void* handle_of(GpuEvent& event) { return dynamic_cast<CommonEvent&>(event).event_.get(); }
  void wait() override { gpu_.call(gpu_.common.finish_event, event_.get()); }

private:
  const CommonGpu& gpu_;
  CommonGpu::Handle event_;
};

void free_quietly(const CommonGpu& gpu, const Symbol<int(void*)>& free, void* handle) noexcept {
  try {
    gpu.call(free, handle);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the GPU has failed, and the next call on it says so.
  }
}

}  // namespace

thread_local const CommonGpu* CommonGpu::entered = nullptr;

void CommonGpu::lend(const std::function<void()>& foreign) const {
  const auto restore = [outer = entered](const CommonGpu* /*self*/) { entered = outer; };
  const std::unique_ptr<const CommonGpu, decltype(restore)> guard(this, restore);
  entered = nullptr;
  const Current current(*this);
  entered = nullptr;
  foreign();
}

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

std::shared_ptr<std::byte> CommonGpu::allocate_staging(std::size_t bytes) {
  void* data = nullptr;
  call(common.allocate_pinned, &data, bytes, CommonSymbols::portable_and_mapped);
  return std::static_pointer_cast<std::byte>(std::shared_ptr<void>(own(data, common.free_pinned)));
}

CommonGpu::Handle CommonGpu::load_image(const std::string& image) const {
  void* module = nullptr;
  call(common.load_module, &module, image.c_str());
  return own(module, common.unload_module);
}

std::unique_ptr<GpuModule> CommonGpu::adopt(std::vector<Handle> modules, Homes homes) const {
  return std::make_unique<CommonModule>(*this, std::move(modules), std::move(homes));
}

std::unique_ptr<GpuEvent> CommonGpu::make_event() { return std::make_unique<CommonEvent>(*this); }

std::unique_ptr<GpuStream> CommonGpu::make_stream() {
  void* stream = nullptr;
  call(common.create_stream, &stream, CommonSymbols::non_blocking);
  return wrap_stream(own(stream, common.destroy_stream));
}

std::unique_ptr<GpuStream> CommonGpu::borrow_stream(void* given) {
  return wrap_stream({given, [](void* /*borrowed*/) {}});
}

std::unique_ptr<GpuStream> CommonGpu::wrap_stream(Handle stream) {
  return std::make_unique<CommonStream>(*this, std::move(stream));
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

void CommonStream::launch(const GpuLaunch& launch) {
  // The driver only reads the arguments.
  arguments_.clear();
  for (void* const& address : launch.addresses) arguments_.push_back(static_cast<void*>(const_cast<void**>(&address)));
  arguments_.push_back(const_cast<std::byte*>(launch.value.data()));
  if (launch.blocks > gpu_.most_blocks_in_row(launch.threads))
    throw Unsupported("a kernel has {} blocks in a row, over this GPU's limit; compile the program again",
                      launch.blocks);
  queue_kernel(launch, arguments_.data());
}

void CommonStream::queue_kernel(const GpuLaunch& launch, void** arguments) {
  gpu_.call(gpu_.common.launch, launch.function, launch.blocks, launch.rows, 1, launch.threads, 1, 1,
            launch.shared_bytes, handle(), arguments, nullptr);
}

void CommonStream::record(GpuEvent& event) {
  gpu_.call(gpu_.common.record_event, CommonEvent::handle_of(event), handle());
}

void CommonStream::wait_for(GpuEvent& event) {
  gpu_.call(gpu_.common.wait_for_event, handle(), CommonEvent::handle_of(event), 0);
}

void CommonStream::lend(const std::function<void(void*)>& use) {
  gpu_.lend([&] { use(handle()); });
}

}  // namespace tessera::detail
