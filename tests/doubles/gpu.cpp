#include "doubles/gpu.hpp"

#include <cstring>
#include <mutex>
#include <set>

#include "runtime/drivers/cuda/symbols.hpp"
#include "runtime/drivers/gpu/block.h"
#include "runtime/drivers/gpu/common_symbols.hpp"
#include "runtime/drivers/hip/symbols.hpp"

// NOLINTBEGIN
namespace kernel {
long thread_number = 0;
#define BLOCK_NUMBER 0
#define THREAD_NUMBER thread_number
#define __global
#define __kernel
#include "runtime/drivers/gpu/moves.cl"
}  // namespace kernel
// NOLINTEND

namespace doubles {
namespace {

using Work = std::vector<std::function<void()>>;

/// Whatever a handle stands for.
struct Object {
  std::string kind;
  int gpu = 0;
  Work work;
  std::size_t done = 0;
  bool capturing = false;
  Work captured;
  std::string code;
  std::function<void()> reach;  ///< Of an event: runs its stream up to it.
  std::map<int, std::int64_t> attributes;
  std::array<std::int64_t, 4> layout{};  ///< Type, rows, columns and leading dimension.
};

struct Allocation {
  std::size_t bytes;
  int gpu;  ///< -1 for the host's.
  bool pinned;
};

struct State {
  std::recursive_mutex mutex;
  Settings settings;
  Record record;
  std::map<void*, std::shared_ptr<Object>> objects;
  std::map<const char*, Allocation> memory;
  std::set<std::pair<int, int>> peers;
  std::array<char, 8> contexts{};
  char move_function = 0;
};

State& state() {
  static auto* const all = new State;
  return *all;
}

thread_local std::vector<int> current;  // CUDA's stack of contexts.
thread_local int hip_device = 7;        // One that the client does not use, so that it must set its own.

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool holds, const char* rule) {
  if (!holds) throw Violation(rule);
}

int gpu() {
  const int number = state().settings.is_hip ? hip_device : current.empty() ? -1 : current.back();
  require(number >= 0 && number < state().settings.gpus, "no GPU is current");
  return number;
}

/// Counts the call, fails it if told to, and otherwise runs it.
template <class Body>
int serve(const char* name, const Body& body) {
  State& s = state();
  const std::scoped_lock lock(s.mutex);
  if (s.record.calls[name]++ == s.settings.skip && s.settings.failing == name) return s.settings.status;
  try {
    require(s.record.calls.contains("init"), "the driver is not initialised");
    if constexpr (std::is_void_v<decltype(body())>) return body(), 0;
    else return body();
  } catch (const Violation& violation) {
    s.record.violations.push_back(std::string(name) + ": " + violation.what());
    return 1;
  }
}

Object& make(void** handle, const char* kind) {
  const auto object = std::make_shared<Object>(Object{kind, gpu()});
  ++state().record.live;
  return *(state().objects[*handle = object.get()] = object);
}

Object& find(void* handle, const char* kind, bool on_current_gpu = true) {
  const auto found = state().objects.find(handle);
  require(found != state().objects.end() && found->second->kind == kind, "a handle is not live, or of another kind");
  require(!on_current_gpu || found->second->gpu == gpu(), "a handle belongs to another GPU");
  return *found->second;
}

int destroy(const char* name, void* handle, const char* kind) {
  return serve(name, [&] {
    const Object& object = find(handle, kind);
    require(object.kind != "stream" || object.done == object.work.size() || !state().settings.failing.empty(),
            "a stream is destroyed with work on it");
    state().objects.erase(handle);
    --state().record.live;
  });
}

void run_until(Object& stream, std::size_t end) {
  while (stream.done < end) std::exchange(stream.work[stream.done++], nullptr)();
}

/// Whether a kernel on `gpu` may use the byte.
bool is_reachable(const void* address, int gpu) {
  const auto* byte = static_cast<const char*>(address);
  const auto after = state().memory.upper_bound(byte);
  if (after == state().memory.begin()) return false;
  const auto& [start, allocation] = *std::prev(after);
  return byte < start + allocation.bytes &&
         (allocation.gpu < 0 || allocation.gpu == gpu || state().peers.contains({gpu, allocation.gpu}));
}

int allocate(const char* name, void** data, std::size_t bytes, bool on_gpu, bool pinned) {
  return serve(name, [&] {
    const int home = gpu();
    std::size_t used = bytes;
    for (const auto& [start, allocation] : state().memory) used += allocation.bytes;
    if (used > state().settings.memory) return tessera::detail::CommonSymbols::out_of_memory;
    *data = std::memset(std::aligned_alloc(64, (bytes + 63) / 64 * 64), 0xA5, bytes);
    state().memory[static_cast<char*>(*data)] = {bytes, on_gpu ? home : -1, pinned};
    return ++state().record.live, 0;
  });
}

int release(const char* name, void* data, bool pinned) {
  return serve(name, [&] {
    gpu();
    const auto found = state().memory.find(static_cast<char*>(data));
    require(found != state().memory.end() && found->second.pinned == pinned,
            "this memory is not this function's to free");
    state().memory.erase(found);
    std::free(data);
    --state().record.live;
  });
}

int copy_later(void* to, const void* from, std::size_t bytes, void* stream) {
  return serve("copy", [&] {
    require(is_reachable(static_cast<char*>(to) + bytes - 1, gpu()) ||
                is_reachable(static_cast<const char*>(from) + bytes - 1, gpu()),
            "neither end is on the GPU");
    queue(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

int set_attribute(const char* name, void* handle, const char* kind, int attribute, const void* value,
                  std::size_t bytes) {
  return serve(name, [&] {
    require(bytes == (kind == std::string_view("layout") && attribute == tessera::detail::blas::batch_stride ? 8 : 4),
            "an attribute has the wrong size");
    std::memcpy(&find(handle, kind).attributes[attribute], value, bytes);
  });
}

int enable(int peer) {
  return serve("enable_peer", [&] {
    return state().peers.insert({gpu(), peer}).second ? 0 : tessera::detail::CommonSymbols::peer_already_enabled;
  });
}

}  // namespace

Settings& settings() { return state().settings; }

void reset(Settings settings) {
  state().settings = std::move(settings);
  state().record = {.live = state().record.live};
  state().peers.clear();
}

Record record() {
  const std::scoped_lock lock(state().mutex);
  Record all = state().record;
  if (!current.empty() || hip_device != 7) all.violations.emplace_back("the thread's current GPU was not put back");
  return all;
}

void* users_context(int gpu) { return &state().contexts.at(gpu); }

void* users_stream() {
  const auto stream = std::make_shared<Object>(Object{"stream", state().settings.gpus - 1});
  return (state().objects[stream.get()] = stream).get();
}

void queue(void* stream, std::function<void()> work) {
  Object& object = find(stream, "stream");
  (object.capturing ? object.captured : object.work).push_back(std::move(work));
}

// The functions are named as the members of the symbol tables, and exported below under the vendors' names.
extern "C" {

int common_init(unsigned flags) {
  return serve("init", [&] { require(flags == 0, "flags must be 0"); });
}
int common_count_devices(int* count) {
  return serve("count_devices", [&] { *count = settings().gpus; });
}
int common_get_device(int* device, int ordinal) {
  return serve("get_device", [&] { require((*device = ordinal) < settings().gpus, "no such GPU"); });
}
int common_get_bus_id(char* text, int size, int device) {
  return serve("get_bus_id", [&] { std::snprintf(text, size, "0000:%02d:00.0", device); });
}
int common_can_access_peer(int* can, int /*device*/, int /*peer*/) {
  return serve("can_access_peer", [&] { *can = settings().peers ? 1 : 0; });
}
int common_allocate(void** data, std::size_t bytes) { return allocate("allocate", data, bytes, true, false); }
int common_allocate_pinned(void** data, std::size_t bytes, unsigned /*flags*/) {
  return allocate("allocate_pinned", data, bytes, false, true);
}
int common_allocate_managed(void** data, std::size_t bytes, unsigned /*flags*/) {
  return allocate("allocate_managed", data, bytes, false, false);
}
int common_free(void* data) { return release("free", data, false); }
int common_free_pinned(void* data) { return release("free_pinned", data, true); }
int common_unload_module(void* module) { return destroy("unload_module", module, "module"); }
int common_create_stream(void** stream, unsigned /*flags*/) {
  return serve("create_stream", [&] { make(stream, "stream"); });
}
int common_destroy_stream(void* stream) { return destroy("destroy_stream", stream, "stream"); }
int common_create_event(void** event, unsigned /*flags*/) {
  return serve("create_event", [&] { make(event, "event"); });
}
int common_destroy_event(void* event) { return destroy("destroy_event", event, "event"); }

int common_load_module(void** module, const void* image) {
  return serve("load_module", [&] {
    const std::string code = static_cast<const char*>(image);
    require(code.starts_with("\177ELF") || (!settings().is_hip && code.find(".target sm_") != std::string::npos),
            "this is no module");
    make(module, "module").code = code;
  });
}

int common_get_function(void** function, void* module, const char* name) {
  return serve("get_function", [&] {
    find(module, "module"), *function = name == std::string_view("move") ? &state().move_function : module;
  });
}

int common_launch(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned thread_y,
                  unsigned thread_z, unsigned shared, void* stream, void** arguments, void** extra) {
  return serve("launch", [&] {
    require(blocks > 0 && threads > 0 && threads <= 1024 && y * z * thread_y * thread_z == 1 && shared == 0 &&
                extra == nullptr,
            "a bad launch shape");
    char* first = *static_cast<char**>(arguments[0]);
    require(is_reachable(first, gpu()), "a kernel is given memory that its GPU cannot reach");
    if (function != &state().move_function) return find(function, "module"), queue(stream, [] {});
    char* from = *static_cast<char**>(arguments[1]);
    require(is_reachable(from, gpu()), "a move reads memory that its GPU cannot reach");
    queue(stream, [=, block = *static_cast<Block*>(arguments[2])] {
      for (kernel::thread_number = 0; kernel::thread_number < long{blocks} * threads; ++kernel::thread_number)
        kernel::move(first, from, block);
    });
  });
}

int common_finish_stream(void* stream) {
  return serve("finish_stream", [&] {
    Object& object = find(stream, "stream");
    require(!object.capturing, "a stream is waited for while it is captured");
    run_until(object, object.work.size());
  });
}

/// Each query makes one step of progress.
int common_query_stream(void* stream) {
  return serve("query_stream", [&] {
    Object& object = find(stream, "stream");
    run_until(object, std::min(object.done + 1, object.work.size()));
    return object.done == object.work.size() ? 0 : tessera::detail::CommonSymbols::not_ready;
  });
}

int common_record_event(void* event, void* stream) {
  return serve("record_event", [&] {
    const std::size_t end = find(stream, "stream").work.size();
    find(event, "event").reach = [end, object = state().objects.at(stream)] { run_until(*object, end); };
  });
}

int common_wait_for_event(void* stream, void* event, unsigned /*flags*/) {
  return serve("wait_for_event", [&] { queue(stream, find(event, "event", false).reach); });
}

int cuda_error_name(int status, const char** name) {
  return *name = status == 719 ? "CUDA_ERROR_LAUNCH_FAILED" : "CUDA_ERROR", 0;
}
int cuda_get_attribute(int* value, int which, int /*device*/) {
  return serve("get_attribute", [&] { *value = which == tessera::detail::cuda::major_version ? 9 : 0; });
}
int cuda_retain_context(void** context, int device) {
  return serve("retain_context", [&] { *context = users_context(device), ++state().record.live; });
}
int cuda_release_context(int /*device*/) {
  return serve("release_context", [&] { --state().record.live; });
}
int cuda_push_context(void* context) {
  return serve("push_context",
               [&] { current.push_back(static_cast<int>(static_cast<char*>(context) - state().contexts.data())); });
}
int cuda_pop_context(void** /*context*/) {
  return serve("pop_context", [&] { gpu(), current.pop_back(); });
}
int cuda_context_device(int* device) {
  return serve("context_device", [&] { *device = gpu(); });
}
int cuda_enable_peer(void* context, unsigned /*flags*/) {
  return enable(static_cast<int>(static_cast<char*>(context) - state().contexts.data()));
}
int cuda_copy(void* to, const void* from, std::size_t bytes, void* stream) {
  return copy_later(to, from, bytes, stream);
}
int cuda_destroy_graph(void* graph) { return destroy("destroy_graph", graph, "graph"); }
int cuda_destroy_instance(void* instance) { return destroy("destroy_instance", instance, "instance"); }

int cuda_begin_capture(void* stream, int /*mode*/) {
  return serve("begin_capture",
               [&] { require(!std::exchange(find(stream, "stream").capturing, true), "it is already captured"); });
}

int cuda_end_capture(void* stream, void** graph) {
  // A real one ends the capture even if it fails.
  const bool was_captured = std::exchange(state().objects.at(stream)->capturing, false);
  const Work work = std::exchange(state().objects.at(stream)->captured, {});
  return serve("end_capture", [&] { require(was_captured, "it is not captured"), make(graph, "graph").work = work; });
}

int cuda_instantiate_graph(void** instance, void* graph, unsigned long long /*flags*/) {
  return serve("instantiate_graph", [&] { make(instance, "instance").work = find(graph, "graph").work; });
}

int cuda_update_instance(void* instance, void* graph, void* /*result*/) {
  return serve("update_instance", [&] { find(instance, "instance").work = find(graph, "graph").work; });
}

int cuda_launch_instance(void* instance, void* stream) {
  return serve("launch_instance", [&] {
    for (const std::function<void()>& work : find(instance, "instance").work) queue(stream, work);
  });
}

const char* hip_error_name(int status) { return status == 719 ? "hipErrorLaunchFailure" : "hipError"; }
int hip_current_device(int* device) {
  return serve("current_device", [&] { *device = hip_device; });
}
int hip_set_device(int device) {
  return serve("set_device", [&] { hip_device = device; });
}
int hip_get_properties(void* properties, int /*device*/) {
  return serve("get_properties", [&] { std::memcpy(static_cast<char*>(properties) + 396, "gfx942:xnack-", 14); });
}
int hip_enable_peer(int peer, unsigned /*flags*/) { return enable(peer); }
int hip_copy(void* to, const void* from, std::size_t bytes, int /*direction*/, void* stream) {
  return copy_later(to, from, bytes, stream);
}

int blas_create(void** handle) {
  return serve("create", [&] { make(handle, "blas"); });
}
int blas_destroy(void* handle) { return destroy("destroy", handle, "blas"); }
int blas_create_product(void** product, int compute, int /*scale*/) {
  return serve("create_product", [&] { make(product, "product").layout[0] = compute; });
}
int blas_set_product(void* product, int attribute, const void* value, std::size_t bytes) {
  return set_attribute("set_product", product, "product", attribute, value, bytes);
}
int blas_destroy_product(void* product) { return destroy("destroy_product", product, "product"); }
int blas_set_layout(void* layout, int attribute, const void* value, std::size_t bytes) {
  return set_attribute("set_layout", layout, "layout", attribute, value, bytes);
}
int blas_destroy_layout(void* layout) { return destroy("destroy_layout", layout, "layout"); }

int blas_create_layout(void** layout, int type, std::uint64_t rows, std::uint64_t columns, std::int64_t leading) {
  return serve("create_layout", [&] {
    require(leading >= static_cast<std::int64_t>(rows), "the leading dimension is too short");
    make(layout, "layout").layout = {type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns),
                                     leading};
  });
}

int blas_multiply(void* handle, void* product, const void* alpha, const void* a, void* a_layout, const void* b,
                  void* b_layout, const void* beta, const void* /*c*/, void* /*c_layout*/, void* d, void* d_layout,
                  const void* /*algorithm*/, void* /*workspace*/, std::size_t /*workspace_bytes*/, void* stream) {
  namespace blas = tessera::detail::blas;
  return serve("multiply", [&] {
    find(handle, "blas");
    Object& description = find(product, "product");
    require(description.layout[0] == blas::compute_32f && *static_cast<const float*>(alpha) == 1 &&
                *static_cast<const float*>(beta) == 0,
            "it is not a plain product in f32");
    // A column-major matrix, transposed if asked: its rows and columns, and the strides of those and of the batch.
    const auto matrix = [&](void* layout, int transpose) {
      Object& object = find(layout, "layout");
      const auto [type, rows, columns, leading] = object.layout;
      require(type == blas::real_32f, "the double multiplies only f32");
      const std::int64_t apart = object.attributes[blas::batch_stride];
      return description.attributes[transpose] == 0 ? std::array<std::int64_t, 5>{rows, columns, 1, leading, apart}
                                                    : std::array<std::int64_t, 5>{columns, rows, leading, 1, apart};
    };
    const auto x = matrix(a_layout, blas::transpose_a);
    const auto y = matrix(b_layout, blas::transpose_b);
    const auto z = matrix(d_layout, -1);
    require(x[0] == z[0] && x[1] == y[0] && y[1] == z[1], "the shapes do not fit");
    queue(stream, [=, batch = find(d_layout, "layout").attributes[blas::batch_count]] {
      tessera::detail::for_each_index({batch, z[0], z[1]}, [&](const tessera::Dims& at) {
        float& sum = static_cast<float*>(d)[at[0] * z[4] + at[1] * z[2] + at[2] * z[3]] = 0;
        for (std::int64_t k = 0; k < x[1]; ++k)
          sum += static_cast<const float*>(a)[at[0] * x[4] + at[1] * x[2] + k * x[3]] *
                 static_cast<const float*>(b)[at[0] * y[4] + k * y[2] + at[2] * y[3]];
      });
    });
  });
}

#define EXPORT(own, symbol, ...)                             \
  static_assert(std::is_same_v<decltype(own), __VA_ARGS__>); \
  [[gnu::alias(#own)]] decltype(own) symbol;
#define EXPORT_COMMON(member, ...) EXPORT(common_##member, __VA_ARGS__)
#define EXPORT_CUDA(member, ...) EXPORT(cuda_##member, __VA_ARGS__)
#define EXPORT_HIP(member, ...) EXPORT(hip_##member, __VA_ARGS__)
#define EXPORT_BLAS(member, ...) EXPORT(blas_##member, __VA_ARGS__)
TESSERA_COMMON_SYMBOLS(EXPORT_COMMON, TESSERA_CUDA_NAME)
TESSERA_COMMON_SYMBOLS(EXPORT_COMMON, TESSERA_HIP_NAME)
TESSERA_CUDA_SYMBOLS(EXPORT_CUDA)
TESSERA_HIP_SYMBOLS(EXPORT_HIP)
TESSERA_BLAS_SYMBOLS(EXPORT_BLAS)
}

}  // namespace doubles
