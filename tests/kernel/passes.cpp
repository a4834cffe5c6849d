#include "support/passes.hpp"

namespace tessera::test {
namespace {

Computation softmax_of(const Dims& shape) {
  const Builder builder;
  return builder.build({softmax(builder.parameter("x", {f32, shape}))});
}

TEST_SUITE("passes") {
  TEST_CASE("fuse makes views and functions a part of the stage that reads them") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {4, 6}});
    const Computation program = builder.build({sum(transpose(x) * 2, {1})});
    const detail::StagedScript script = staged(program, *backend_of(avx2()));
    REQUIRE(labels_of(script) == "reduce f32[6]");
    CHECK(to_text(script.blocks[0][0].stages[0], "") == R"(reduce by sum over i0 < 6, reduced i1 < 4
  %0 = multiply(b0[i0 + 6 i1], f32(2))
  %1 = add(s0, %0)
  s0 = f32(0), then %1
  b1[i0] = s0
)");
  }

  TEST_CASE("fuse stores a dear value that two stages read, and computes a cheap one twice") {
    const auto both_sums = [](Value (*function)(const Input&)) {
      const Builder builder;
      const Value y = function(builder.parameter("x", {f32, {40, 60}}));
      return labels_of(staged(builder.build({sum(y, {0}), sum(y, {1})}), *backend_of(avx2())));
    };
    CHECK(both_sums(exp) == "exponential f32[40,60] | reduce f32[60] | reduce f32[40]");
    CHECK(both_sums(abs) == "reduce f32[60] | reduce f32[40]");
  }

  TEST_CASE("a counted loop becomes a step with no condition, and steps keep their locations") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {4}});
    const int line = __LINE__ + 1;
    const auto body = [](const Value&, const Values& now) { return Values{sin(now[0])}; };
    const detail::StagedScript script = staged(builder.build({for_loop(99, {x}, body)[0]}), *backend_of(avx2()));
    REQUIRE(script.blocks.size() == 2);
    CHECK(std::get<detail::CountedLoop>(script.blocks[0].back().step.action).trips == 99);
    CHECK(mentions(to_text(script), fmt::format("passes.cpp:{}:", line)));
  }

  TEST_CASE("read_before_updates moves a read of the old array in front of its update") {
    const Builder builder;
    const Value cache = builder.parameter("cache", {f32, {64, 64}});
    const Value row = builder.parameter("row", {f32, {1, 64}});
    const Value at = builder.parameter("at", TensorType(i32));
    const Value updated = dynamic_update_slice(cache, row, {at, builder.full(i32, 0)});
    const Computation program = builder.build({updated, sum(cache)});
    detail::Graph graph = program.program().graph;
    CHECK(ops_of(graph).ends_with("scatter reduce"));
    read_before_updates(graph);
    CHECK(ops_of(graph).ends_with("reduce scatter"));
    CHECK(means_the_same(program, graph));
  }

  TEST_CASE("read_before_updates stores a small read that is used only after the update") {
    const Builder builder;
    const Value cache = builder.parameter("cache", {f32, {64, 64}});
    const Value at = builder.parameter("at", TensorType(i32));
    const Value old_row = slice_in_dim(cache, 0, 0, 1);
    const Value updated = dynamic_update_slice(cache, builder.parameter("row", {f32, {1, 64}}), {at, at});
    detail::Graph graph = builder.build({old_row + slice_in_dim(updated, 0, 1, 2)}).program().graph;
    read_before_updates(graph);
    CHECK(ops_of(graph).starts_with("view optimization_barrier"));
  }

  TEST_CASE("group joins the stages of a softmax along its rows") {
    const detail::StagedScript script = grouped(softmax_of({512, 1024}), *backend_of(avx2()));
    REQUIRE(script.blocks[0].size() == 1);
    CHECK(script.blocks[0][0].stages.size() == 4);
    CHECK(script.blocks[0][0].grid == std::vector<Dims>{{0, 0, 0, 0}});
  }

  TEST_CASE("group keeps stages apart if one needs all of the other's tiles") {
    const Builder builder;
    const Value y = exp(builder.parameter("x", {f32, {512, 512}}));
    CHECK(grouped(builder.build({y * transpose(y)}), *backend_of(avx2())).blocks[0].size() == 2);
  }

  TEST_CASE("group joins independent stages that read one large array") {
    const auto steps_for = [](std::int64_t rows) {
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {rows, 512}});
      return grouped(builder.build({sum(x, {1}), max(x, {1})}), *backend_of(avx2())).blocks[0].size();
    };
    CHECK(steps_for(512) == 1);
    CHECK(steps_for(16) == 2);
  }

  TEST_CASE("tile keeps what stages pass on in the task, and limits the last tile") {
    const std::string text = to_text(only_kernel(softmax_of({511, 1024}), avx2()));
    CHECK(text.starts_with(R"(grid [171]
  b0: f32[523264] global
  b1: f32[523264] global
  b2: f32[3] local
  b3: f32[3072] local
  b4: f32[3] local
  reduce by max over i0 < min(3, -3 t0 + 511), reduced i1 < 1024)"));
  }

  TEST_CASE("the text of a kernel grows no faster than a chain of reshapes and transposes") {
    const Builder builder;
    Value x = builder.parameter("x", {f32, {3, 2}});
    for (int n = 0; n < 18; ++n) x = reshape(transpose(x), {3, 2});
    const Computation program = builder.build({x});
    CHECK(to_text(only_kernel(program, avx2())).size() < 10'000);
    CHECK_NO_FAULT(fault_of(program));
  }

  TEST_CASE("equal kernels are made once, and a launch says what it does with each buffer") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {8}});
    const Value y = optimization_barrier({sin(x)})[0];
    const std::unique_ptr<detail::Backend> backend = backend_of(avx2());
    const detail::ScriptWithKernels lowered = make_kernels(staged(builder.build({y, sin(y)}), *backend), *backend);
    CHECK((lowered.kernels.size() == 1 && lowered.script.blocks[0].size() == 2));
    using enum detail::Access;
    CHECK(uses_of(lowered.script.blocks[0][0]) == detail::BufferUses{{0, read}, {1, write}});
    CHECK(uses_of(lowered.script.blocks[0][1]) == detail::BufferUses{{1, read}, {2, write}});
  }
}

}  // namespace
}  // namespace tessera::test
