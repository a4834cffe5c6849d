// The rest of libcuda.

#include "runtime/drivers/cuda/symbols.hpp"
#include "simulator/api/code.hpp"
#include "simulator/gpu/capture.hpp"

namespace simulator {
namespace {

struct Graph : Object {
  std::shared_ptr<const Capture> work;
};
struct GraphInstance final : Object {
  std::shared_ptr<const Capture> work;
  std::vector<std::shared_ptr<Stream>> lanes;
};

/// A primary context is the address of its GPU's element.
std::array<char, 256> contexts;

int gpu_of(void* context) {
  const auto number = address_of(context) - address_of(contexts.data());
  require(number < static_cast<Address>(machine().settings.gpus), "this is no context");
  return static_cast<int>(number);
}

/// That of the oldest driver that Tessera supports on the processor: CUDA 12.0, or for later ones 12.9.
int newest_ptx() { return machine().settings.cuda_processor <= 90 ? 80 : 88; }

/// No cubin is for this GPU.
std::shared_ptr<const ptx::Module> load(const void* image) {
  const std::string_view text = static_cast<const char*>(image);
  if (text.starts_with("\177ELF")) return nullptr;
  std::shared_ptr<const ptx::Module> module = remembered(text, [&] { return ptx::parse(text, 32); });
  if (module->version > newest_ptx())
    throw Fault(status::unsupported_ptx_version, "PTX {} is newer than the driver's {}", module->version / 10.0,
                newest_ptx() / 10.0);
  const int processor = machine().settings.cuda_processor;
  const bool runs = module->is_for_target_alone ? module->target == processor : module->target <= processor;
  return runs ? module : nullptr;
}

}  // namespace

const Vendor vendor = Vendor::cuda;
const Personality personality{.shared_bytes = 48 << 10,
                              .most_threads_in_row = INT64_MAX,
                              .most_blocks = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                              .load = load};

extern "C" {

int cuda_error_name(int code, const char** name) {
  static const std::map<int, const char*> names{{status::invalid_value, "CUDA_ERROR_INVALID_VALUE"},
                                                {status::out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                                {status::no_binary_for_gpu, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
                                                {status::invalid_ptx, "CUDA_ERROR_INVALID_PTX"},
                                                {status::unsupported_ptx_version, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"},
                                                {status::not_found, "CUDA_ERROR_NOT_FOUND"},
                                                {status::illegal_address, "CUDA_ERROR_ILLEGAL_ADDRESS"},
                                                {status::misaligned_address, "CUDA_ERROR_MISALIGNED_ADDRESS"},
                                                {status::launch_failed, "CUDA_ERROR_LAUNCH_FAILED"}};
  if (!names.contains(code)) return status::invalid_value;
  *name = names.at(code);
  return status::success;
}

int cuda_driver_version(int* version) {
  return machine().serve("driver_version", [&] { *version = machine().settings.cuda_version; });
}

int cuda_get_attribute(int* value, int which, int /*device*/) {
  return machine().serve("get_attribute", [&] {
    namespace cuda = tessera::detail::cuda;
    require(which == cuda::major_version || which == cuda::minor_version, "attribute {} is not simulated", which);
    const int processor = machine().settings.cuda_processor;
    *value = which == cuda::major_version ? processor / 10 : processor % 10;
  });
}

int cuda_retain_context(void** context, int device) {
  return machine().serve("retain_context", [&] {
    require(device >= 0 && device < std::min<int>(machine().settings.gpus, contexts.size()), "there is no GPU {}",
            device);
    *context = &contexts[device];
    ++machine().record.live;
  });
}

int cuda_release_context(int /*device*/) {
  return machine().serve("release_context", [&] { --machine().record.live; });
}

int cuda_push_context(void* context) {
  return machine().serve("push_context", [&] { current_gpus(Vendor::cuda).push_back(gpu_of(context)); });
}

int cuda_pop_context(void** context) {
  return machine().serve("pop_context", [&] {
    void* popped = &contexts[gpu()];
    current_gpus(Vendor::cuda).pop_back();
    if (context != nullptr) *context = popped;
  });
}

int cuda_context_device(int* device) {
  return machine().serve("context_device", [&] { *device = gpu(); });
}

int cuda_enable_peer(void* context, unsigned /*flags*/) {
  return enable_peer(static_cast<int>(static_cast<char*>(context) - contexts.data()));
}

int cuda_copy(void* to, const void* from, std::size_t bytes, void* stream) {
  return queue_copy(to, from, bytes, stream);
}

int cuda_set_kernel_attribute(void* function, int which, int value) {
  return machine().serve("set_kernel_attribute", [&] {
    require(which == tessera::detail::cuda::most_dynamic_shared_bytes, "attribute {} is not simulated", which);
    const int processor = machine().settings.cuda_processor;
    const int64_t kibibytes = processor == 80 ? 163 : processor >= 90 && processor < 120 ? 227 : 99;
    auto& loaded = find<LoadedKernel>(function);
    require(value + loaded.kernel->static_shared_bytes() <= kibibytes << 10,
            "a block has at most {} KiB of shared memory", kibibytes);
    loaded.most_dynamic_shared_bytes = value;
  });
}

int cuda_launch_with(const void* settings, void* function, void** arguments, void** extra) {
  namespace cuda = tessera::detail::cuda;
  const auto& [grid, block, shared_bytes, stream, attributes, count] =
      *static_cast<const cuda::LaunchSettings*>(settings);
  ptx::Launch launch{.grid = {{grid[0], grid[1], grid[2]}},
                     .block = {{block[0], block[1], block[2]}},
                     .dynamic_shared_bytes = shared_bytes};
  const std::span given(attributes, count);
  const int refused = machine().serve_unseen([&] {
    for (const cuda::LaunchAttribute& attribute : given) {
      require(attribute.which == cuda::programmatic_serialization, "attribute {} is not simulated", attribute.which);
      require(machine().settings.cuda_version >= cuda::first_with_overlaps_in_graphs, "no kernel can start early");
      launch.starts_early = attribute.value[0] != 0;
    }
  });
  return refused != status::success ? refused : queue_launch(function, launch, stream, arguments, extra);
}

int cuda_begin_capture(void* handle, int /*mode*/) {
  return machine().serve("begin_capture", [&] {
    Stream& stream = find<Stream>(handle);
    require(!stream.capture, "it is already captured");
    stream.capture = std::make_shared<Capture>(stream);
  });
}

/// The capture ends even if the call fails.
int cuda_end_capture(void* handle, void** graph) {
  std::shared_ptr<Capture> work;
  bool is_joined = false;
  const int refused = machine().serve_unseen([&] {
    const Stream& stream = find<Stream>(handle);
    work = stream.capture;
    require(work && work->has_origin(stream), "its capture has not begun on it");
    is_joined = work->close();
  });
  if (refused != status::success) return refused;
  return machine().serve("end_capture", [&] {
    constexpr int unjoined = 904;
    if (!is_joined) return unjoined;
    machine().make<Graph>(graph, gpu()).work = work;
    return status::success;
  });
}

int cuda_destroy_graph(void* graph) {
  return machine().serve("destroy_graph", [&] { machine().destroy(find<Graph>(graph)); });
}

int cuda_instantiate_graph(void** instance, void* graph, unsigned long long /*flags*/) {
  return machine().serve("instantiate_graph", [&] {
    const std::shared_ptr<const Capture> work = find<Graph>(graph).work;
    auto& made = machine().make<GraphInstance>(instance, gpu());
    made.work = work;
    made.lanes = work->make_lanes();
  });
}

int cuda_update_instance(void* handle, void* graph, void* /*result*/) {
  return machine().serve("update_instance", [&] {
    auto& instance = find<GraphInstance>(handle);
    if (!instance.work->has_shape_of(*find<Graph>(graph).work)) return status::graph_update_failure;
    instance.work = find<Graph>(graph).work;
    return status::success;
  });
}

int cuda_launch_instance(void* instance, void* stream) {
  return machine().serve("launch_instance", [&] {
    const auto& graph = find<GraphInstance>(instance);
    graph.work->replay(stream_of(stream), graph.lanes);
  });
}

int cuda_destroy_instance(void* instance) {
  return machine().serve("destroy_instance", [&] { machine().destroy(find<GraphInstance>(instance)); });
}

#define EXPORT_CUDA(member, ...) SIMULATOR_EXPORT(cuda_##member, __VA_ARGS__)
TESSERA_CUDA_SYMBOLS(EXPORT_CUDA)
}

}  // namespace simulator
