#pragma once

// Calls the simulated CUDA driver directly, as a program that knows nothing of Tessera would.

#include "runtime/drivers/cuda/symbols.hpp"
#include "runtime/drivers/gpu/common_symbols.hpp"
#include "simulator/simulator.hpp"
#include "support/check.hpp"
#include "support/simulated.hpp"

namespace tessera::test {

using Words = std::vector<std::uint32_t>;

/// A kernel `k(a, b)`. Its body finds those in `%a` and `%b`, `%tid.x` in `%t` and `%ctaid.x` in `%c`. `%at` and `%bt`
/// are the thread's words of `a` and `b`, as `%st` is of the 2048 bytes of shared memory at `%s`.
inline std::string kernel_with(std::string_view body) {
  return R"(.version 8.0
.target sm_90a
.address_size 64
.func (.param .b32 result) twice(.param .b32 x) {
  .reg .b32 %r<2>;
  ld.param.b32 %r0, [x]; add.s32 %r1, %r0, %r0; st.param.b32 [result], %r1; ret;
}
.visible .entry k(.param .u64 a, .param .u64 b) {
  .shared .align 1024 .b8 first[2048];
  .shared .align 4 .b8 second[64];
  .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<16>, %t, %c, %s, %st; .reg .b64 %d<4>, %a, %b, %at, %bt;
  ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %t, %tid.x; mov.u32 %c, %ctaid.x; mov.u32 %s, first;
  mad.wide.u32 %at, %t, 4, %a; mad.wide.u32 %bt, %t, 4, %b; mad.lo.u32 %st, %t, 4, %s;
)" + std::string(body) +
         "\n  ret;\n}\n";
}

struct Grid {
  unsigned blocks = 1;
  unsigned threads = 64;
  bool starts_early = false;
};

/// GPU 0 with two streams and two arrays: `a`, whose words hold their numbers, and `b`, which has not been written.
class Device {
public:
  static constexpr std::size_t words = 1024;
  static constexpr std::size_t bytes = words * sizeof(std::uint32_t);

  explicit Device(const simulator::Settings& settings = {.counts = true}) {
    simulator::reset(settings);
    void* context = nullptr;
    call(common.init, 0U);
    call(cuda.retain_context, &context, 0);
    call(cuda.push_context, context);
    for (void*& stream : streams) call(common.create_stream, &stream, detail::CommonSymbols::non_blocking);
    for (void** array : {&a, &b}) call(common.allocate, array, bytes);
    Words numbers(words);
    std::iota(numbers.begin(), numbers.end(), 0);
    call(cuda.copy, a, numbers.data(), bytes, streams[0]);
    call(common.finish_stream, streams[0]);
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    for (void* stream : streams) common.finish_stream.function(stream);
    for (void* stream : streams) common.destroy_stream.function(stream);
    for (void* module : modules_) common.unload_module.function(module);
    for (void* array : {a, b}) common.free.function(array);
    cuda.pop_context.function(nullptr);
    cuda.release_context.function(0);
  }

  template <class Signature, class... Arguments>
  static void call(const detail::Symbol<Signature>& symbol, Arguments... arguments) {
    REQUIRE_MESSAGE(symbol.function(arguments...) == 0, std::string(symbol.name), ": ", first_fault());
  }

  static std::string first_fault() {
    const std::vector<std::string> faults = simulator::record().faults;
    return faults.empty() || mentions(faults[0], "not put back") ? "" : faults[0];
  }

  /// Returns the driver's status.
  int load(const std::string& text) {
    void* module = nullptr;
    const int status = common.load_module.function(&module, text.c_str());
    if (status == 0) modules_.push_back(module);
    return status;
  }

  int launch(std::string_view body, Grid grid = {}, int stream = 0, unsigned shared_bytes = 0) {
    if (const int status = load(kernel_with(body)); status != 0) return status;
    void* kernel = nullptr;
    call(common.get_function, &kernel, modules_.back(), "k");
    std::array<void*, 2> arguments{static_cast<void*>(&a), static_cast<void*>(&b)};
    if (grid.starts_early) {
      const detail::cuda::LaunchAttribute early{detail::cuda::programmatic_serialization, {1}};
      const detail::cuda::LaunchSettings settings{
          {grid.blocks, 1, 1}, {grid.threads, 1, 1}, shared_bytes, streams.at(stream), &early, 1};
      return cuda.launch_with.function(&settings, kernel, arguments.data(), nullptr);
    }
    return common.launch.function(kernel, grid.blocks, 1, 1, grid.threads, 1, 1, shared_bytes, streams.at(stream),
                                  arguments.data(), nullptr);
  }

  /// Runs the kernel, and returns its fault or nothing. The driver must tell the same.
  std::string run(std::string_view body, Grid grid = {}) {
    int status = launch(body, grid);
    if (status == 0) status = common.finish_stream.function(streams[0]);
    CHECK((status == 0) == first_fault().empty());
    return first_fault();
  }

  Words start_of_b(std::size_t count) {
    Words found(count);
    call(cuda.copy, found.data(), b, count * sizeof(std::uint32_t), streams[0]);
    return found;
  }

  const detail::SharedLibrary library{{on_simulator("cuda").libraries["driver"]}};
  const detail::CommonSymbols common{library, detail::CommonSymbols::Vendor::cuda};
  const detail::CudaSymbols cuda{library};
  std::array<void*, 2> streams{};
  void* a = nullptr;
  void* b = nullptr;

private:
  std::vector<void*> modules_;
};

/// A description of a fault has `text` in it.
#define CHECK_FAULT(text, ...)                                     \
  do {                                                             \
    const std::string fault = __VA_ARGS__;                         \
    CHECK_MESSAGE(mentions(fault, text), "the fault is: ", fault); \
  } while (false)

}  // namespace tessera::test
