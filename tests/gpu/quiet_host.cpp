// What a warm call asks of the host: few launches and driver calls, and no wait.

#include "gpu/on_gpus.hpp"
#include "simulator/warm_call.hpp"

namespace tessera::test {
namespace {

constexpr std::int64_t layers = 20;
constexpr std::int64_t most_driver_calls = 10;  // For each GPU.

/// Of a call that repeats the one before it. The results are checked for several arguments, of which none is donated.
simulator::Record warm_call(const Computation& program, const GpuOptions& options = {}) {
  simulator::Record record;
  {
    simulator::reset({.gpus = static_cast<int>(program.devices()), .counts = true});
    const Client client = Client::on("cuda", {.devices = program.devices(), .gpu = on_simulator("cuda", options)});
    Outcome outcome{client, Compiler().compile(program, client.topology())};
    const LoadedExecutable loaded = client.load(Executable::deserialize(outcome.executable.serialize()));
    outcome.results.resize(program.results().size());
    for (const std::uint64_t seed : {1, 2, 3}) {
      const Tensors tensors = arguments_for(program, seed);
      std::vector<Array> arguments;
      for (const NamedSpec& port : outcome.executable.parameters())
        arguments.push_back(put(client, tensors[arguments.size()], port.spec));
      loaded.execute(arguments, outcome.results).wait();
      CHECK_NO_FAULT(detail::separated(simulator::take_record().faults, "\n"));
      loaded.execute(arguments, outcome.results).wait();
      record = simulator::take_record();
      CHECK_NO_FAULT(detail::separated(record.faults, "\n"));
      CHECK_NO_FAULT(disagreement(outcome, results_on_host(program, tensors), 0));
    }
  }
  check_clean();
  return record;
}

void check_quiet(const Computation& program) {
  const simulator::Record record = warm_call(program);
  CHECK(simulator::waits_within_call(record) == 0);
  CHECK(record.driver_calls <= most_driver_calls * program.devices());
}

/// Keeps whole numbers small. The remainder of floats would need the vendor's library.
Value wrapped(const Value& x, int modulus) { return convert(convert(x, i32) % modulus, x.dtype()); }

std::int64_t moves_in(const simulator::Record& record) {
  return std::ranges::count(record.counts, "move", &simulator::Counts::kernel);
}

TEST_SUITE("simulated") {
  TEST_CASE("a counted loop with sums between GPUs replays as a graph") {
    const Mesh mesh{{"x", 4}};
    const Builder builder;
    const Value first = builder.parameter("x", {f32, {2, 16}}, mesh.shard());
    const Value up = builder.parameter("up", {f32, {layers, 16, 32}}, mesh.shard(whole, whole, "x"));
    const Value down = builder.parameter("down", {f32, {layers, 32, 16}}, mesh.shard(whole, "x"));
    const Values last = for_loop(layers, {first}, [&](const Value& n, const Values& now) {
      const Value hidden = relu(matmul(now[0], take(up, n)));
      return Values{constrain(wrapped(matmul(hidden, take(down, n)), 5), mesh.shard())};
    });
    const Computation program = builder.build({last[0]});
    check_quiet(program);
    // A small all-reduce is one kernel on each GPU.
    CHECK(moves_in(warm_call(program, {.graphs = false})) == layers * mesh.size());
  }

  TEST_CASE("an all-reduce is one launch on each GPU, and moves no more than on the host") {
    const Mesh grid{{"x", 4}, {"y", 2}};
    for (const Sharding& terms : {Mesh{{"x", 3}}.shard("x"), grid.shard("x"), grid.shard(Split{"x", "y"})}) {
      for (const TensorType& type : {TensorType(f32, {24, 100, 301}), TensorType(i32, {24, 40001})}) {
        CAPTURE(terms);
        const Mesh& mesh = terms.mesh();
        const Builder builder;
        const Value x = builder.parameter("x", type, terms);
        const Computation program = builder.build({{"sum", sum(x, {0}), mesh.shard()}});
        CHECK(moves_in(warm_call(program)) == mesh.size());
        simulator::reset({.gpus = static_cast<int>(mesh.size())});
        Machine gpus("hip", {.gpu = on_simulator("hip")});
        const Tensors arguments = arguments_for(program);
        const Outcome outcome = run(program, arguments, {.machine = &gpus});
        CHECK_NO_FAULT(disagreement(outcome, results_on_host(program, arguments), 0));
        CHECK(outcome.bytes_moved == run(program, arguments).bytes_moved);
      }
    }
  }

  TEST_CASE("an all-to-all is one launch on each GPU") {
    const Mesh mesh{{"x", 8}};
    const Builder builder;
    const Value x = builder.parameter("x", {bf16, {64, 72}}, mesh.shard("x"));
    CHECK(moves_in(warm_call(builder.build({{"y", x, mesh.shard(whole, "x")}}))) == mesh.size());
  }

  TEST_CASE("a branch on a loop's counter needs no wait, and one on data does") {
    const auto alternating = [](bool is_by_data) {
      return program_of({{i32, {8}}, TensorType(i32)}, [&](const Values& x) {
        return for_loop(layers, {x[0]}, [&](const Value& n, const Values& now) {
          const auto twice = [&] { return Values{now[0] * 2}; };
          const auto shifted = [&] { return Values{reverse(now[0], {0}) + n}; };
          return switch_case((is_by_data ? n + x[1] : n) % 4 - 1, {twice, shifted});
        });
      });
    };
    check_quiet(alternating(false));
    CHECK(simulator::waits_within_call(warm_call(alternating(true))) >= layers);
  }

  TEST_CASE("windows of a split array need no wait: the layers of a loop, and the row of one token") {
    const Mesh mesh{{"x", 4}};
    const Builder builder;
    const Value stack = builder.parameter("stack", {f32, {layers, 1024}}, mesh.shard("x"));
    const Value zero = builder.full(i32, 0);
    const auto row = [&](const Value& number) { return dynamic_slice(stack, {number, zero}, {1, 1024}); };
    const Values last =
        for_loop(layers, {row(builder.parameter("token", i32))}, [&](const Value& n, const Values& now) {
          return Values{constrain(wrapped(now[0] * row(n), 7) + 1, mesh.shard())};
        });
    check_quiet(builder.build({last[0]}));
  }

  TEST_CASE("a gather of weights runs on its own stream, beside the product before it") {
    const Mesh mesh{{"x", 2}};
    const Builder builder;
    Value x = builder.parameter("x", {f32, {4, 512}}, mesh.shard("x"));
    for (int n = 0; n < 3; ++n) {
      const Value weights = builder.parameter(fmt::format("w{}", n), {f32, {512, 512}}, mesh.shard("x"));
      x = wrapped(matmul(x, constrain(weights, mesh.shard())), 3);
    }
    const Computation program = builder.build({x});
    CHECK(mentions(Compiler().compile(program, Topology::cuda("sm_90", {1, 2})).to_string(), "on the transfer stream"));
    check_quiet(program);
    warm_call(program, {.graphs = false});
  }

  TEST_CASE("small kernels that do not depend on each other share a launch") {
    const Computation program = program_of({{f32, {300}}, {i32, {7, 90}}, {bf16, {50, 3}}},
                                           [](const Values& x) { return Values{x[0] * 2, sum(x[1], {1}), -x[2]}; });
    for (const Gpu& gpu : all_gpus) CHECK(checked_run(program, {gpu}).launches == 1);
  }

  TEST_CASE("for OpenCL, kernels whose threads meet keep their own launches") {
    const Computation program = program_of({{f32, {2, 900}}, {f32, {3, 800}}},
                                           [](const Values& x) { return Values{softmax(x[0]), softmax(x[1])}; });
    CHECK(Compiler().compile(program, hopper()).kernels().size() == 1);
    CHECK(Compiler().compile(program, Topology::opencl()).kernels().size() == 2);
  }

  TEST_CASE("a trip ends with the start of the next where that saves a launch") {
    for (const std::int64_t rows : {1, 3}) {
      const std::vector<TensorType> types{{f32, {rows, 64}}, {f32, {layers, 64}}, {f32, {layers, 64, 64}}};
      const Computation program = program_of(types, [](const Values& x) {
        return for_loop(layers, {x[0]}, [&](const Value& n, const Values& now) {
          const Value normed = (now[0] - max(now[0], {1}, keep_dims)) * take(x[1], n);
          return Values{now[0] + wrapped(cumulative(matmul(normed, take(x[2], n)), Reduction::max, 1), 3)};
        });
      });
      for (const Gpu& gpu : all_gpus) checked_run(program, {gpu});
      check_quiet(program);
    }
  }
}

}  // namespace
}  // namespace tessera::test
