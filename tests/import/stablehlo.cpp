#include "support/check.hpp"

namespace tessera::test {
namespace {

Computation import_main(const std::string& rest) {
  return import_stablehlo("sdy.mesh @mesh = <[\"x\"=2, \"y\"=2]>\nfunc.func @main" + rest, "model.mlir");
}

TEST_SUITE("import") {
  TEST_CASE("calls are inlined, tuples flattened and annotations kept") {
    const Computation program = import_main(R"((%pair: tuple<tensor<4x4xf32>, tensor<4x4xf32>>,
      %w: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {?}]>, mhlo.layout_mode = "{0,1}",
                           mhlo.memory_kind = "pinned_host", jax.buffer_donor = true}) -> tensor<4x4xf32> {
    %a = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<4x4xf32>, tensor<4x4xf32>>) -> tensor<4x4xf32>
    %b = call @twice(%w) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %c = stablehlo.multiply %a, %b : tensor<4x4xf32>
    return %c : tensor<4x4xf32>
  }
  func.func private @twice(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
    %0 = "stablehlo.add"(%x, %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    return %0 : tensor<4x4xf32>
  })");
    REQUIRE(program.parameters().size() == 3);
    const Placement& placement = program.parameters()[2].placement;
    CHECK(placement.sharding.value_or(ShardingConstraint()).spec() == R"([{"x"}, {?}])");
    CHECK(placement.layout == Layout::column_major(2));
    CHECK((placement.memory_kind == MemoryKind::pinned_host && placement.donated));
    CHECK(import_stablehlo(program.to_string()) == program);
    CHECK_NO_FAULT(fault_of(program));
  }

  TEST_CASE("XLA's sharding strings place tiles on the devices that they list") {
    const Computation program = import_stablehlo(R"(module attributes {mhlo.num_partitions = 4 : i32} {
    func.func @main(%x: tensor<4x4xf32> {mhlo.sharding = "{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}"}) -> tensor<4x4xf32> {
      return %x : tensor<4x4xf32>
    }})");
    const Sharding sharding = program.parameters()[0].placement.sharding.value_or(ShardingConstraint()).sharding();
    for (const std::int64_t device : {0, 1, 2, 3}) CHECK(sharding.box({4, 4}, device).dims[1].begin == device % 2 * 2);
  }

  TEST_CASE("what is wrong or left out is refused by name and line") {
    const auto unary = [](const std::string& type, const std::string& op) {
      return import_main(fmt::format(
          "(%x: tensor<{0}>) -> tensor<{0}> {{\n  %0 = {1} : tensor<{0}>\n  return %0 : tensor<{0}>\n}}", type, op));
    };
    CHECK_REFUSED("model.mlir:3:8: stablehlo.infeed is not supported", unary("4xf32", "stablehlo.infeed %x"));
    CHECK_REFUSED("model.mlir:3:8: stablehlo.frobnicate", unary("4xf32", "stablehlo.frobnicate %x"));
    CHECK_REFUSED("model.mlir:3:8: exponential is not defined for i32[4]", unary("4xi32", "stablehlo.exponential %x"));
    CHECK_REFUSED("model.mlir:3:", unary("4xf32", "stablehlo.negate %y"));
    CHECK_REFUSED("complex<f16>", unary("4xcomplex<f16>", "stablehlo.negate %x"));
    CHECK_REFUSED("f8E4M3FNUZ", unary("4xf8E4M3FNUZ", "stablehlo.negate %x"));
    CHECK_REFUSED("dynamic shape", unary("?xf32", "stablehlo.negate %x"));
    CHECK_REFUSED("no axis \"z\"", unary("4xf32", "sdy.sharding_constraint %x <@mesh, [{\"z\"}]>"));
    CHECK_REFUSED("bytecode", import_stablehlo("ML\xEFR\x01"));
    CHECK_REFUSED("@main", import_stablehlo("module {}"));
    CHECK_REFUSED("nested deeper than the limit", import_stablehlo(std::string(100'000, '(')));
  }

  TEST_CASE("a program that would grow past the limit when inlined is refused before it does") {
    std::string text;
    for (int level = 0; level < 40; ++level)
      text += fmt::format(
          "func.func @{0}(%x: tensor<f32>) -> tensor<f32> {{\n%0 = call @f{1}(%x) : (tensor<f32>) -> tensor<f32>\n"
          "%1 = call @f{1}(%0) : (tensor<f32>) -> tensor<f32>\nreturn %1 : tensor<f32> }}\n",
          level == 0 ? "main" : fmt::format("f{}", level), level + 1);
    text +=
        "func.func @f40(%x: tensor<f32>) -> tensor<f32> { %0 = stablehlo.negate %x : tensor<f32>\nreturn %0 : "
        "tensor<f32> }";
    CHECK_REFUSED("more than the limit of 5000000 ops", import_stablehlo(text));
  }
}

}  // namespace
}  // namespace tessera::test
