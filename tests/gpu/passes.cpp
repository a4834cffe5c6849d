#include "gpu/passes.hpp"

#include "kernel/written.hpp"
#include "runtime/on_simulator.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

/// The kinds of some statements, such as `map for { reduce sync }`.
std::string outline(const detail::Statements& statements) {
  const auto word = [](const detail::Statement& statement) -> std::string {
    if (const auto* loop = std::get_if<detail::TileLoop>(&statement)) return "for { " + outline(loop->body) + " }";
    const auto* stage = std::get_if<detail::Stage>(&statement);
    const std::string text = stage != nullptr ? to_text(*stage, "") : "sync";
    return text.substr(0, text.find_first_of(" \n"));
  };
  detail::Statements shown = statements;
  std::erase_if(shown, [](const detail::Statement& any) { return std::holds_alternative<detail::Cue>(any); });
  return detail::separated(detail::mapped(shown, word), " ");
}

/// What `then` makes of a product of two parameters.
Computation after_product(const Dims& sizes, DType dtype, const std::function<Values(const Value&)>& then) {
  const Builder builder;
  const Value a = builder.parameter("a", {dtype, {sizes[0], sizes[1]}});
  const Values results = then(matmul(a, builder.parameter("b", {dtype, {sizes[1], sizes[2]}})));
  return builder.build({results.begin(), results.end()});
}

Values bias_and_relu(const Value& sums) {
  return {relu(sums + sums.builder().parameter("bias", {sums.dtype(), {sums.extent(1)}}))};
}

/// Runs a program on a simulated GPU, and compares it with the interpreter.
std::int64_t launches_of(const Computation& program, const CompileOptions& options, const GpuOptions& gpu = {}) {
  simulator::reset({.gpus = 1});
  Machine machine("cuda", {.gpu = on_simulator("cuda", gpu)});
  CHECK_NO_FAULT(fault_of(program, {.options = options, .machine = &machine}));
  CHECK_NO_FAULT(detail::separated(simulator::record().faults, "\n"));
  return simulator::record().launches;
}

TEST_SUITE("passes") {
  TEST_CASE("split_lines cuts a long scan, a long top-k and a long argmax, and leaves short ones") {
    constexpr std::int64_t block = 32;
    const auto split = [&](std::int64_t length, const std::function<Value(const Value&)>& function) {
      const Builder builder;
      const Computation program = builder.build({function(builder.parameter("x", {i32, {length}}))});
      detail::Graph graph = detail::split_lines(per_device(program).graph, block);
      CHECK(means_the_same(program, graph));
      return graph;
    };
    const auto running = [](const Value& x) { return cumulative(x, Reduction::sum, 0, From::end); };
    CHECK(all_of<detail::Scan>(split(203, running)).size() > 1);
    CHECK(all_of<detail::Scan>(split(5, running)).size() == 1);
    CHECK(all_of<detail::Sort>(split(203, [](const Value& x) { return top_k(x, 3).indices; })).size() == 2);
    split(991, [](const Value& x) { return top_k(-abs(x) - 1, 8).values; });  // Its last part has 5, and then padding.
    CHECK(all_of<detail::Reduce>(split(203, [](const Value& x) { return argmax(x, 0); })).size() > 1);
  }

  TEST_CASE("isolate_operands stores a computed operand only if the product reads it many times") {
    const auto isolated = [](std::int64_t columns) {
      const Builder builder;
      const Value a = abs(builder.parameter("a", {f32, {16, 16}}));
      detail::Program program = per_device(builder.build({matmul(a, builder.parameter("b", {f32, {16, columns}}))}));
      program.graph = detail::isolate_reused_operands(program.graph, MatrixUnit::wgmma);
      return labels_of(make_stages(program, *backend_of(hopper())));
    };
    CHECK(isolated(2 * detail::results_sharing_fetch).starts_with("abs f32[16,16] |"));
    CHECK_FALSE(mentions(isolated(16), "abs"));
  }

  TEST_CASE("a product with a bias and an activation is one kernel, whose sums stay in registers") {
    const detail::Kernel kernel = only_kernel(after_product({64, 48, 64}, f32, bias_and_relu), hopper());
    CHECK(outline(kernel.body) == "map for { pack pack sync product sync } map");
    CHECK(kernel.arguments() == 4);
    CHECK(to_text(kernel).ends_with(R"(
    %0 = add(b6[64 i0 + i1], b2[i1])
    %1 = maximum(%0, f32(0))
    b3[64 i0 + i1] = %1
)"));
    CHECK(outline(only_kernel(after_product({512, 1024, 512}, i8, bias_and_relu), Topology::hip("gfx942")).body) ==
          "map for { pack pack sync product sync } map");
  }

  TEST_CASE("attach_epilogues takes maps of one sum each, and no others") {
    const auto steps = [](const std::function<Values(const Value&)>& then) {
      const Computation program = after_product({80, 24, 80}, f32, then);
      detail::StagedScript script = grouped(program, *backend_of(hopper()));
      detail::attach_epilogues(script);
      CHECK(launches_of(program, {}) == std::ssize(script.blocks[0]));
      return script.blocks[0].size();
    };
    CHECK(steps([](const Value& sums) { return Values{reshape(sums, {16, 5, 80}) * 2}; }) == 1);
    CHECK(steps([](const Value& sums) { return Values{sums, convert(sums, i32)}; }) == 1);
    CHECK(steps([](const Value& sums) { return Values{sums + reverse(sums, {0})}; }) == 2);
    CHECK(steps([](const Value& sums) { return Values{slice(sums, {0, 0}, {40, 80})}; }) == 2);
    CHECK(steps([](const Value& sums) { return Values{sum(sums, {1})}; }) == 2);
    CHECK(steps([](const Value& sums) { return Values{sums + reverse(cumulative(sums, Reduction::sum, 0), {1})}; }) ==
          3);
  }

  TEST_CASE("an epilogue does not overwrite what other threads have yet to read") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {80, 80}}, {.donated = true});
    CHECK(launches_of(builder.build({x + matmul(x, x)}), {}) == 2);

    const auto into_bias = [](const Value& sums) {
      const Value bias = sums.builder().parameter("bias", sums.type(), {.donated = true});
      return Values{optimization_barrier({sums + reverse(bias, {0})})[0] * 2};
    };
    CHECK(launches_of(after_product({16, 16, 16}, f32, into_bias), {}) == 2);
  }

  TEST_CASE("with cuBLASLt an epilogue that it lacks is a second kernel, and without it there is one") {
    const Computation layer = after_product({100, 104, 108}, bf16, [](const Value& sums) { return Values{abs(sums)}; });
    CHECK(launches_of(layer, {}) == 2);
    CHECK(launches_of(layer, {}, {.libraries = {{"blas", ""}}}) == 1);
    const CompileOptions own = CompileOptions().set("gpu_blas=false");
    CHECK(launches_of(layer, own) == 1);
    const Executable executable = Compiler().compile(layer, hopper(), own);
    CHECK((executable.kernels().size() == 1 && executable.figures().temp_bytes == 0));
  }

  TEST_CASE("a long sum of floats is a loop of runs") {
    const auto plain = [](const Value& sums) { return Values{sums}; };
    const detail::Kernel kernel = only_kernel(after_product({256, 600, 256}, f32, plain), hopper());
    CHECK(outline(kernel.body) == "map for { map for { pack pack sync product sync } map } map");
    CHECK(mentions(to_text(kernel), "for k1 < min(32, -32 k0 + 38) carrying"));
  }

  TEST_CASE("threads meet only where one may need another's stores, also from trip to trip") {
    detail::Kernel softmax = detail::written::OnlineSoftmax::kernel();
    insert_syncs(softmax.body, softmax);
    CHECK(outline(softmax.body) == "map sync for { reduce sync reduce sync map sync } map");
    detail::Kernel product = detail::written::PipelinedProduct::kernel();
    insert_syncs(product.body, product);
    CHECK(outline(product.body) == "map map sync for { reduce map sync reduce map sync } map");
  }

  TEST_CASE("neighbouring threads read neighbours: rows by teams, and a transpose through shared memory") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {512, 1024}});
    CHECK(mentions(to_text(only_kernel(builder.build({sum(x, {1})}), hopper())),
                   "(order i0 i1; i1 in 4 lanes; teams of"));
    CHECK(outline(only_kernel(builder.build({transpose(x)}), hopper()).body) == "pack sync map");
  }

  TEST_CASE("the host does not wait for the GPU in a counted loop") {
    const auto waits_in = [](bool is_counted) {
      const Builder builder;
      const Value x = builder.parameter("x", {i32, {4}});
      const Value count = is_counted ? builder.full(i32, 40) : optimization_barrier({builder.full(i32, 40)})[0];
      const auto body = [](const Value& i, const Values& now) { return Values{now[0] * 3 + i}; };
      launches_of(builder.build({for_loop(count, {x}, body)[0]}), {});
      return simulator::record().host_waits;
    };
    CHECK(waits_in(true) + 40 <= waits_in(false));
  }
}

}  // namespace
}  // namespace tessera::test
