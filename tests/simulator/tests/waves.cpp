// Runs the kernels of waves.cl through the simulated HIP.

#include "runtime/drivers/hip/symbols.hpp"
#include "simulator/tests/device.hpp"
#include "support/files.hpp"

namespace tessera::test {
namespace {

using Ints = std::vector<int>;

/// Returns what the kernel writes to its third argument.
Ints run(const char* name, unsigned threads, const Ints& a, const Ints& b, std::size_t results) {
  const detail::SharedLibrary library({on_simulator("hip").libraries["driver"]});
  const detail::CommonSymbols common(library, detail::CommonSymbols::Vendor::hip);
  const detail::HipSymbols hip(library);
  simulator::reset({.counts = true});
  int before = 0;
  void* module = nullptr;
  void* kernel = nullptr;
  Device::call(common.init, 0U);
  Device::call(hip.current_device, &before);
  Device::call(hip.set_device, 0);
  Device::call(common.load_module, &module, detail::read_file(TESSERA_SIMULATOR "/waves.gfx942").data());
  Device::call(common.get_function, &kernel, module, name);

  Ints found(results);
  std::array<void*, 3> arrays{};
  std::vector<void*> arguments;
  for (const Ints* given : std::array<const Ints*, 3>{&a, &b, &found}) {
    void*& array = arrays.at(arguments.size());
    Device::call(common.allocate, &array, given->size() * sizeof(int));
    Device::call(hip.copy, array, given->data(), given->size() * sizeof(int), detail::hip::any_direction, nullptr);
    arguments.push_back(static_cast<void*>(&array));
  }
  Device::call(common.launch, kernel, 1U, 1U, 1U, threads, 1U, 1U, 0U, nullptr, arguments.data(), nullptr);
  hip.copy.function(found.data(), arrays[2], results * sizeof(int), detail::hip::any_direction, nullptr);

  for (void* array : arrays) Device::call(common.free, array);
  Device::call(common.unload_module, module);
  Device::call(hip.set_device, before);
  return found;
}

TEST_SUITE("simulator") {
  TEST_CASE("a wave of 64 multiplies matrices") {
    Random random(1);
    for (const auto& [name, side, depth] : {std::tuple("halves", 32, 8), {"singles", 16, 4}, {"bytes", 16, 32}}) {
      Ints a(static_cast<std::size_t>(side) * depth);
      Ints b(a.size());
      for (Ints* matrix : {&a, &b})
        std::generate(matrix->begin(), matrix->end(), [&] { return random.between(-99, 99); });
      Ints expected(static_cast<std::size_t>(side) * side, 1);
      detail::for_each_index({side, side, depth}, [&, side = side, depth = depth](const Dims& at) {
        expected[at[0] * side + at[1]] += a[at[0] * depth + at[2]] * b[at[2] * side + at[1]];
      });
      CHECK((run(name, 64, a, b, expected.size()) == expected));
      CHECK(simulator::record().counts.at(0).tensor_flops == 2 * side * side * depth);
    }
  }

  TEST_CASE("the lanes of a wave pass values on") {
    Ints numbers(64);
    std::iota(numbers.begin(), numbers.end(), 0);
    const Ints moved = run("neighbours", 64, numbers, numbers, 128);
    for (const int lane : numbers) {
      CHECK(moved[lane] == (lane < 48 && lane % 16 >= 2 ? lane - 2 : -1));
      CHECK(moved[64 + lane] == (lane ^ 16));
    }
  }

  TEST_CASE("a race between waves") {
    run("racing", 128, Ints(128), Ints(128), 128);
    CHECK_FAULT("thread 0 meets a race with a write by thread 64", Device::first_fault());
  }
}

}  // namespace
}  // namespace tessera::test
