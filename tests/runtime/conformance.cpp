// What every driver must do. Those for which the machine has no device are skipped.

#include <filesystem>
#include <set>

#include "runtime/on_simulator.hpp"
#include "support/attention_generator.hpp"
#include "support/generator.hpp"

namespace tessera::test {
namespace {

using detail::Fn;

/// Every function on every pair of edge values.
Computation functions_of(DType dtype, std::int64_t count, const std::set<Fn>& functions) {
  const Builder builder;
  const Value x = builder.parameter("x", {dtype, {count}});
  const Value a = broadcast(expand_dims(x, 1), {count, count});
  std::vector<Result> results;
  for (const Fn fn : functions) {
    const std::array allowed{true, dtype != i1, is_float(dtype), is_integer(dtype), !is_float(dtype), false};
    if (allowed.at(static_cast<int>(info(fn).domain)))
      results.emplace_back(short_name(fn), info(fn).arity == 1 ? detail::apply(fn, x) : detail::apply(fn, a, x));
  }
  for (const DType to : {i1, i8, u16, i32, u32, i64, u64, f16, bf16, f32, f64})
    results.emplace_back(std::string(to_string(to)), convert(x, to));
  if (dtype != i1) results.emplace_back("narrowed", convert(convert(convert(x, u32), u8), u16) >> 1);
  return builder.build(results);
}

/// The functions that compile. Without a vendor's toolkit, some do not for its GPUs.
std::set<Fn> functions_for(DType dtype, const Topology& topology) {
  const auto compiles = [&](const std::set<Fn>& functions) {
    try {
      Compiler().compile(functions_of(dtype, 1, functions), topology);
      return true;
    } catch (const Unsupported& error) {
      CHECK(mentions(error.what(), "needs math functions from"));
      return false;
    }
  };
  std::set<Fn> functions;
  for (int n = 0; n < static_cast<int>(Fn::select); ++n) functions.insert(static_cast<Fn>(n));
  functions.erase(Fn::make_complex);
  if (!is_float(dtype) || compiles(functions)) return functions;
  MESSAGE("skipped: the functions of ", std::string(to_string(dtype)), " that need the vendor's library");
  std::erase_if(functions, [&](Fn fn) { return !compiles({fn}); });
  return functions;
}

void check_functions(Machine& machine) {
  for (const DType dtype : {f32, f64, bf16, f16, i32, u8, i64, i1}) {
    const std::vector<double> edges =
        is_float(dtype) ? std::vector<double>{0,      -0.0, 1,   -1,   0.5,      -2.5,      0.001,
                                              1.0001, 7,    300, -3e9, HUGE_VAL, -HUGE_VAL, std::nan("")}
                        : std::vector<double>{0, 1, -1, 2, -7, 31, 32, 64, 100, HUGE_VAL, -HUGE_VAL};
    const double tolerance = dtype == f64 ? 1e-12 : dtype == f32 ? 1e-6 : 0.008;
    const Computation program =
        functions_of(dtype, std::ssize(edges), functions_for(dtype, machine.with(1).topology()));
    CHECK_NO_FAULT(disagreement(program, {tensor_of(program.parameters()[0].type, edges)},
                                {.tolerance = tolerance, .machine = &machine}));
  }
}

/// Sizes that cross the borders of tiles, vectors and warps.
void check_kernels(Machine& machine) {
  const Builder builder;
  const auto input = [&](DType dtype, const Dims& shape) { return builder.parameter("", {dtype, shape}); };
  const auto scaled = [&](DType dtype, const Dims& shape, int factor) {  // To the whole range of the type.
    return optimization_barrier({input(dtype, shape) * factor})[0];
  };
  const Value wide = input(f32, {21, 1028});
  const Value tall = input(i32, {1100, 37});
  const Value line = input(i32, {40'009});
  const Value part = slice_in_dim(line, 0, 0, 1303);  // The interpreter's running sums take quadratic time.
  const Value centred = wide - max(wide, {1}, keep_dims);
  const Values results{
      centred * sum(centred, {1}, keep_dims),
      sum(tall, {0}),
      sum(tall),
      transpose(tall) + input(i32, {37, 1100}),
      argmax(wide, 1),
      cumulative(slice_in_dim(tall, 0, 0, 300), Reduction::max, 1),
      top_k(slice_in_dim(wide, 0, 0, 3), 40).indices,
      top_k(line, 7).indices,
      argmax(line, 0),
      cumulative(part, Reduction::sum, 0),
      cumulative(part, Reduction::min, 0, From::end),
      input(f32, {5, 37, 4}) * input(f32, {5, 37, 1}),
      reshape(broadcast(input(i32, {3, 41, 1}), {3, 41, 2}), {3, 82}),
      matmul(input(f32, {45, 70}), input(f32, {70, 3})),
      einsum("wk,bhkc->bhwc", input(f32, {40, 23}), input(f32, {2, 9, 23, 3})),
      matmul(input(f32, {2, 67, 35}), input(f32, {2, 35, 70})),
      matmul(input(bf16, {20, 33}), transpose(input(bf16, {18, 33})), f32),
      matmul(input(bf16, {20, 34}), transpose(input(bf16, {18, 34})), f32),
      matmul(input(bf16, {2, 13, 6}), input(bf16, {6, 70})),
      matmul(input(bf16, {9, 2}), input(bf16, {2, 3})),
      convolution(input(bf16, {2, 5, 7, 4}), input(bf16, {4, 2, 4, 3}),
                  {{.low = {2, 0}, .high = {2, 1}, .base_dilation = {2, 2}}}),
      matmul(scaled(i8, {13, 34}, 101), scaled(i8, {34, 70}, 77), i32),
      matmul(scaled(u8, {13, 34}, 101), transpose(scaled(u8, {18, 34}, 77)), i32),
      matmul(scaled(i16, {13, 6}, 16384), transpose(scaled(i16, {18, 6}, 12345)), i32),
      einsum("wk,bhkc->bhwc", input(f32, {40, 33}), input(f32, {2, 9, 33, 3})),
      convolution(input(f32, {2, 9, 9, 5}), input(f32, {3, 3, 5, 18}),
                  {{.strides = {2, 1}, .low = {1, 1}, .high = {1, 1}}}),
      scatter(wide, input(i32, {9, 1}), input(f32, {9, 1028}), {{1}, {0}, {}, {}, {0}}, Reduction::sum)};
  CHECK_NO_FAULT(fault_of(builder.build({results.begin(), results.end()}), {.machine = &machine}));
}

/// Loads that the program does not ask for: one beyond a tile's end, where another block writes, and one that is
/// widened beyond a tile of three.
void check_unwanted_loads(Machine& machine) {
  const Mesh mesh{{"x", 3}};
  const Builder builder;
  const Value keys = builder.parameter("keys", {u16, {4, 8, 8}}, mesh.shard());
  const Body descending = [](const Values& v) { return Values{v[0] > v[1]}; };
  const Values sorted = sort({keys, builder.iota({i32, keys.shape()})}, 0, descending);
  const Value uneven = constrain(sorted[0] - convert(sorted[1] % 4, u16), mesh.shard("x"));

  const Value three = builder.parameter("three", {f16, {3}}, mesh.shard());
  const Value scaled = dot_general(three, builder.parameter("scale", f16, mesh.shard()), {});
  const Value least = reduce_window(reverse(scaled, {0}), Reduction::min, {3}, {.low = {0}, .high = {2}});

  ProcessorTraits small = make_target(machine.with(1).topology().target())->traits();
  small.cache_bytes = 256;
  for (const std::int64_t instructions : {8, 50}) {
    small.task_instructions = instructions;
    CHECK_NO_FAULT(fault_of(builder.build({uneven, least}), {.traits = small, .machine = &machine}));
  }
}

void check_reshards(const Client& client) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Random random(seed);
    CHECK_NO_FAULT(reshard_fault(client, plan_reshard(random_problem(random))));
  }
}

/// Repeats a call with new arrays and with old ones, which a driver may replay.
void check_repeats(const Client& client) {
  const LoadedExecutable step = client.load(Compiler().compile(increment(), client.topology()));
  std::vector<Array> arrays{client.zeros(step.executable().parameter("x"))};
  for (int n = 0; n < 8; ++n) arrays.push_back(step(arrays.back())[0]);
  for (int n = 0; n < 3; ++n) step.execute({&arrays[8], 1}, {arrays.data(), 1});
  CHECK(arrays[8].to_vector<float>() == std::vector(24, 8.0F));
  CHECK(arrays[0].to_vector<float>() == std::vector(24, 9.0F));
}

void check_driver(const std::string& platform, GpuOptions options = {}) {
  Machine machine(platform, {.gpu = std::move(options)});
  check_reshards(machine.with(8));
  check_repeats(machine.with(2));
  check_functions(machine);
  check_kernels(machine);
  for (std::uint64_t seed = 1000; seed < 1012; ++seed) CHECK_NO_FAULT(check_generated(seed, machine));
  // In this, each thread has all rows of a product's tile.
  CHECK_NO_FAULT(check_generated(52162, machine));
  // Two have a single tile of keys, so that their barriers stand in nested branches. In the last, an operand of a
  // matrix unit has the same zeros as its sums start from.
  for (const std::uint64_t seed : {1000, 1001, 5024, 5031, 63026}) CHECK_NO_FAULT(check_attention(seed, machine));
  check_unwanted_loads(machine);
}

void check_on_simulator(const char* platform) {
  simulator::reset({.gpus = 2});
  check_driver(platform, on_simulator(platform));
  check_clean();
}

bool has_device(const char* node) { return std::filesystem::exists(node); }

/// One that has been chosen for Tessera, as `scripts/setup --all` chooses PoCL. The system's own may well be unfit.
bool has_opencl_driver() { return std::getenv("OCL_ICD_VENDORS") != nullptr; }

/// Whether a driver's error says only that it, or a device for it, is not there. 34 is the status of CUDA's stub.
bool tells_absence(std::string_view message) {
  const std::array signs{"is missing", "finds no GPU", "no OpenCL d", "does not start: hipErrorInvalidDevice",
                         "(100)",      "(34)"};
  return std::ranges::any_of(signs, [&](const char* sign) { return mentions(message, sign); });
}

/// A driver that `is_expected` must start. Any other may be absent, but not broken.
void check_if_here(bool is_expected, const std::string& platform) {
  try {
    Client::on(platform);
  } catch (const DeviceError& error) {
    if (is_expected || !tells_absence(error.what())) FAIL(std::string(error.what()));
    MESSAGE("skipped: ", std::string(error.what()));
    return;
  }
  check_driver(platform);
}

TEST_CASE("the host driver conforms" * doctest::test_suite("runtime")) { check_driver("host"); }

TEST_SUITE("simulated") {
  TEST_CASE("the CUDA driver conforms on the simulator") { check_on_simulator("cuda"); }
  TEST_CASE("a driver that breaks as it starts is not taken for an absent one") {
    const auto is_skipped = [](const simulator::Settings& settings) {
      try {
        open("cuda", settings);
      } catch (const DeviceError& error) {
        return tells_absence(error.what());
      }
      return false;
    };
    CHECK(is_skipped({.gpus = 0}));
    CHECK(is_skipped({.failing = "init", .status = 100}));
    CHECK(!is_skipped({.failing = "init", .status = 999}));
    CHECK(!is_skipped({.failing = "load_module", .status = 222}));
  }
  TEST_CASE("the HIP driver conforms on the simulator") { check_on_simulator("hip"); }
}

TEST_SUITE("gpu") {
  TEST_CASE("the CUDA driver conforms") { check_if_here(has_device("/dev/nvidiactl"), "cuda"); }
  TEST_CASE("the HIP driver conforms") { check_if_here(has_device("/dev/kfd"), "hip"); }
  TEST_CASE("the OpenCL driver conforms") { check_if_here(has_opencl_driver(), "opencl"); }
}

}  // namespace
}  // namespace tessera::test
