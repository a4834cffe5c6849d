// The functions that CUDA and HIP have in common, named as in the runtime's table. It is built into both libraries.

#include <list>

#include "runtime/drivers/gpu/common_symbols.hpp"
#include "simulator/api/code.hpp"
#include "simulator/ptx/block.hpp"

namespace simulator {
namespace {

using Kind = Allocation::Kind;

/// While blocks are sampled, copies and fills beyond this are skipped unless they come from pageable memory, so that
/// their pages are never backed.
constexpr std::size_t most_sampled_bytes = std::size_t{64} << 10;

struct Event final : Object {
  std::optional<Stream::Mark> mark;
};

bool is_skipped(std::size_t bytes) { return machine().is_sampling() && bytes > most_sampled_bytes; }

int allocate(const char* name, void** data, std::size_t size, Kind kind) {
  Machine& all = machine();
  return all.serve(name, [&] {
    const auto bytes = static_cast<int64_t>(size);
    require(bytes > 0, "an allocation has no bytes");
    if (bytes > all.settings.memory - (kind == Kind::device ? all.memory.used_on(gpu()) : 0))
      return status::out_of_memory;
    *data = reinterpret_cast<void*>(all.memory.allocate(bytes, kind, gpu(), !all.is_sampling()).address());
    ++all.record.live;
    return status::success;
  });
}

/// A real driver may wait for the GPU here, so it counts as a wait. It need not, so no work runs.
int release(const char* name, void* data, bool pinned) {
  Machine& all = machine();
  return all.serve(name, [&] {
    gpu();
    const Allocation* allocation = all.memory.find(address_of(data));
    require(allocation != nullptr && allocation->address() == address_of(data) &&
                (allocation->kind == Kind::pinned) == pinned,
            "this memory is not this function's to free");
    all.memory.free(*allocation);
    --all.record.live;
    ++all.record.host_waits;
  });
}

int finish(Stream& stream) {
  require(!stream.capture, "a stream is waited for while it is captured");
  return machine().wait_for(stream.mark());
}

void require_fit(const ptx::Launch& launch, const LoadedKernel& loaded) {
  const ptx::Kernel& kernel = *launch.kernel;
  const int64_t threads = launch.block.volume();
  require(threads > 0 && threads <= kernel.most_threads && threads == kernel.required_threads.value_or(threads),
          "{} cannot have blocks of {} threads", kernel.name, threads);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t blocks = launch.grid.sides[axis];
    require(blocks > 0 && blocks <= personality.most_blocks[axis] &&
                blocks * launch.block.sides[axis] <= personality.most_threads_in_row,
            "a grid cannot have {} blocks along one side", blocks);
  }
  require(launch.dynamic_shared_bytes <= loaded.most_dynamic_shared_bytes,
          "{} may have {} bytes of dynamic shared memory, not {}", kernel.name, loaded.most_dynamic_shared_bytes,
          launch.dynamic_shared_bytes);
}

Counts run_or_recall(const ptx::Launch& launch, const Task& task) {
  constexpr int64_t long_launch = 10'000;  // Instructions. What decides a loop or a branch takes far fewer.
  Machine& all = machine();
  if (const auto known = all.known_counts.find({launch.kernel, launch.grid.sides}); known != all.known_counts.end()) {
    Counts counts = known->second;
    counts.gpu = task.gpu;
    return counts;
  }
  const Counts counts = ptx::run(launch, task, all.settings);
  if (all.settings.repeats_counts && counts.warp_instructions > long_launch)
    all.known_counts[{launch.kernel, launch.grid.sides}] = counts;
  return counts;
}

}  // namespace

std::shared_ptr<const ptx::Module> remembered(std::string_view image, const std::function<ptx::Module()>& parse) {
  constexpr std::size_t most_kept = 32;
  static auto* const kept = new std::list<std::pair<std::string, std::shared_ptr<const ptx::Module>>>;
  const auto found = std::find_if(kept->begin(), kept->end(), [&](const auto& entry) { return entry.first == image; });
  if (found != kept->end()) kept->splice(kept->begin(), *kept, found);
  else kept->emplace_front(image, std::make_shared<const ptx::Module>(parse()));
  if (kept->size() > most_kept) kept->pop_back();
  return kept->front().second;
}

int queue_launch(void* function, ptx::Launch launch, void* stream, void** arguments, void** extra) {
  return machine().serve("launch", [&] {
    const auto& loaded = find<LoadedKernel>(function);
    launch.kernel = loaded.kernel;
    require(extra == nullptr, "arguments in one buffer are not simulated");
    require_fit(launch, loaded);
    for (const ptx::Variable& parameter : loaded.kernel->parameters) {
      launch.parameters.resize(parameter.bytes.end);
      std::memcpy(&launch.parameters[parameter.bytes.begin], *arguments++, parameter.bytes.size());
    }
    stream_of(stream).queue(loaded.kernel->name,
                            [launch](const Task& task) { machine().count_launch(run_or_recall(launch, task)); });
  });
}

/// As the manual says, pageable memory is read before the call returns, and is written only by waiting for the stream.
int queue_copy(void* to, const void* from, std::size_t bytes, void* handle) {
  Machine& all = machine();
  return all.serve("copy", [&] {
    Stream& stream = stream_of(handle);
    const auto size = static_cast<int64_t>(bytes);
    const Address target = address_of(to);
    const Address source = address_of(from);
    const auto is_pageable = [&](Address address) {
      return address < Allocation::device_bit && all.memory.find(address) == nullptr;
    };
    require(!is_pageable(target) || !is_pageable(source), "neither end is the driver's memory");
    if (is_pageable(target) || is_pageable(source)) all.record.pageable_bytes += size;
    if (bytes == 0 || (is_skipped(bytes) && !is_pageable(source))) return status::success;

    if (is_pageable(source)) {
      stream.queue("a copy", [=, staged = std::string(static_cast<const char*>(from), bytes)](const Task& task) {
        std::memcpy(task.write(target, size), staged.data(), bytes);
      });
    } else if (is_pageable(target)) {
      stream.queue("a copy", [=](const Task& task) { std::memcpy(to, task.read_for_host(source, size), bytes); });
      return finish(stream);
    } else {
      stream.queue("a copy", [=](const Task& task) { task.copy(target, source, size); });
    }
    return status::success;
  });
}

int enable_peer(int peer) {
  return machine().serve("enable_peer", [&] {
    require(machine().settings.peers && peer != gpu(), "GPU {} cannot be a peer", peer);
    return machine().memory.peers.insert({gpu(), peer}).second ? status::success : status::peer_already_enabled;
  });
}

extern "C" {

int common_init(unsigned flags) {
  return machine().serve("init", [&] {
    require(flags == 0, "flags must be 0");
    machine().is_initialised = true;
    if (machine().record.live == 0) machine().faults.clear();  // As in a new context.
  });
}

int common_count_devices(int* count) {
  return machine().serve("count_devices", [&] { *count = machine().settings.gpus; });
}

int common_get_device(int* device, int ordinal) {
  return machine().serve("get_device", [&] {
    require(ordinal >= 0 && ordinal < machine().settings.gpus, "there is no GPU {}", ordinal);
    *device = ordinal;
  });
}

int common_get_bus_id(char* text, int size, int device) {
  return machine().serve("get_bus_id", [&] { std::snprintf(text, size, "0000:%02x:00.0", device); });
}

int common_can_access_peer(int* can, int /*device*/, int /*peer*/) {
  return machine().serve("can_access_peer", [&] { *can = machine().settings.peers ? 1 : 0; });
}

int common_allocate(void** data, std::size_t bytes) { return allocate("allocate", data, bytes, Kind::device); }
int common_allocate_pinned(void** data, std::size_t bytes, unsigned /*flags*/) {
  return allocate("allocate_pinned", data, bytes, Kind::pinned);
}
int common_allocate_managed(void** data, std::size_t bytes, unsigned /*flags*/) {
  return allocate("allocate_managed", data, bytes, Kind::managed);
}
int common_free(void* data) { return release("free", data, false); }
int common_free_pinned(void* data) { return release("free_pinned", data, true); }

int common_set_bytes(void* to, unsigned char value, std::size_t bytes, void* stream) {
  return machine().serve("set_bytes", [&] {
    Stream& queue = stream_of(stream);
    if (is_skipped(bytes)) return;
    queue.queue("a fill", [=](const Task& task) {
      std::memset(task.write(address_of(to), static_cast<int64_t>(bytes)), value, bytes);
    });
  });
}

int common_load_module(void** module, const void* image) {
  return machine().serve("load_module", [&] {
    std::shared_ptr<const ptx::Module> code = personality.load(image);
    if (!code) return status::no_binary_for_gpu;
    machine().make<LoadedModule>(module, gpu()).code = std::move(code);
    return status::success;
  });
}

int common_unload_module(void* handle) {
  return machine().serve("unload_module", [&] {
    const auto& module = find<LoadedModule>(handle);
    for (const auto& [name, kernel] : module.kernels) machine().destroy(find<LoadedKernel>(kernel));
    machine().destroy(module);
  });
}

int common_get_function(void** function, void* handle, const char* name) {
  return machine().serve("get_function", [&] {
    auto& module = find<LoadedModule>(handle);
    const auto found = module.code->kernels.find(name);
    if (found == module.code->kernels.end()) return status::not_found;
    if (!module.kernels.contains(name)) {
      const int64_t spare = personality.shared_bytes - found->second.static_shared_bytes();
      require(spare >= 0, "{} has more than {} bytes of static shared memory", name, personality.shared_bytes);
      auto& loaded = machine().make<LoadedKernel>(&module.kernels[name], gpu());
      loaded.kernel = {module.code, &found->second};
      loaded.most_dynamic_shared_bytes = spare;
    }
    *function = module.kernels[name];
    return status::success;
  });
}

int common_launch(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                  unsigned block_z, unsigned shared_bytes, void* stream, void** arguments, void** extra) {
  return queue_launch(function,
                      {.grid = {{grid_x, grid_y, grid_z}},
                       .block = {{block_x, block_y, block_z}},
                       .dynamic_shared_bytes = shared_bytes},
                      stream, arguments, extra);
}

int common_create_stream(void** stream, unsigned flags) {
  return machine().serve("create_stream", [&] {
    require(flags == tessera::detail::CommonSymbols::non_blocking, "only non-blocking streams are simulated");
    machine().make<Stream>(stream, gpu());
  });
}

int common_destroy_stream(void* handle) {
  return machine().serve("destroy_stream", [&] {
    Stream& stream = find<Stream>(handle);
    const bool has_work = stream.position() < stream.end();
    stream.drop_work();
    machine().destroy(stream);
    require(!has_work || !machine().settings.failing.empty(), "a stream is destroyed with work on it");
  });
}

int common_finish_stream(void* stream) {
  return machine().serve("finish_stream", [&] { return finish(stream_of(stream)); });
}

/// Each query makes one step of progress.
int common_query_stream(void* handle) {
  return machine().serve("query_stream", [&] {
    Stream& stream = stream_of(handle);
    stream.advance(std::min(stream.position() + 1, stream.end()));
    if (stream.position() < stream.end()) return status::not_ready;
    machine().tell_host(stream.horizon());
    return machine().faults[stream.gpu];
  });
}

int common_create_event(void** event, unsigned /*flags*/) {
  return machine().serve("create_event", [&] { machine().make<Event>(event, gpu()); });
}

int common_destroy_event(void* event) {
  return machine().serve("destroy_event", [&] { machine().destroy(find<Event>(event)); });
}

int common_record_event(void* event, void* stream) {
  return machine().serve("record_event", [&] { find<Event>(event).mark = stream_of(stream).mark(); });
}

int common_wait_for_event(void* handle, void* event, unsigned /*flags*/) {
  return machine().serve("wait_for_event", [&] {
    Stream& stream = stream_of(handle);
    if (const std::optional<Stream::Mark>& mark = machine().find<Event>(event).mark) stream.wait_for(*mark);
  });
}

int common_finish_event(void* event) {
  return machine().serve("finish_event", [&] {
    const std::optional<Stream::Mark> mark = machine().find<Event>(event).mark;
    require(!mark || mark->stream, "the host waits for an event of a capture");
    return mark ? machine().wait_for(*mark) : status::success;
  });
}

int common_declare_buffers(void* stream, const CheckedBuffer* buffers, std::size_t count) {
  return machine().serve_unseen([&] { stream_of(stream).declare({buffers, buffers + count}); });
}

#define EXPORT_COMMON(member, ...) SIMULATOR_EXPORT(common_##member, __VA_ARGS__)
TESSERA_COMMON_SYMBOLS(EXPORT_COMMON, SIMULATOR_VENDOR_NAME)
EXPORT_COMMON(declare_buffers, tesseraDeclareBuffers, tessera::detail::DeclareBuffers)
}

}  // namespace simulator
