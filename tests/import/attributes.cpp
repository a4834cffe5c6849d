// Attributes that have a meaning are honoured, or refused by name.

#include "support/modules.hpp"

namespace tessera::test {
namespace {

Computation doubled(std::string_view module_attributes) {
  return imported(R"(func.func @main(%a: <4x2xf32>, %b: <4x2xf32>) -> (<4x2xf32>, <4x2xf32>) {
    %0 = stablehlo.add %a, %b : <4x2xf32>
    return %0, %a : <4x2xf32>, <4x2xf32> })",
                  module_attributes);
}

Executable compiled(const Computation& program) {
  return Compiler().compile(program, Client::host({.devices = 4}).topology());
}

std::string dot_by(std::string_view operands, std::string_view sum, int products, double x) {
  const std::string op = fmt::format(
      "%r = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0], algorithm = <lhs_precision_type = {0}, "
      "rhs_precision_type = {0}, accumulation_type = {1}, lhs_component_count = 1, rhs_component_count = 1, "
      "num_primitive_operations = {2}, allow_imprecise_accumulation = false> : (<3xf32>, <3xf32>) -> <f32>",
      operands, sum, products);
  return text_from(imported_main("%a: <3xf32>, %b: <3xf32>", "<f32>", op), {{x, 1, -4096}, {1}});
}

Computation exponential(std::string_view type, std::string_view ulps, std::string_view mode) {
  return imported_main(
      fmt::format("%x: {}", type), type,
      fmt::format("%r = stablehlo.exponential %x {{result_accuracy = #stablehlo.result_accuracy<ulps = {}, "
                  "mode = #stablehlo.result_accuracy_mode<{}>>}} : {}",
                  ulps, mode, type));
}

TEST_SUITE("import") {
  TEST_CASE("a module's aliases, shardings and layouts") {
    const Computation aliased = doubled(
        R"(mhlo.input_output_alias = [{alias = {kind = "must_alias", parameter_index = array<i64>, parameter_number = 1}, output_index = array<i64: 0>}])");
    CHECK((!compiled(aliased).parameters()[0].donated && compiled(aliased).parameters()[1].aliases == 0));
    CHECK(text_from(aliased, {{1}, {2}}) == "3 3 3 3 3 3 3 3 | 1 1 1 1 1 1 1 1");

    const Executable sharded = compiled(doubled(R"(mhlo.num_partitions = 2 : i32,
        mhlo.spmd_parameters_shardings = ["{devices=[2,1]0,1}", "{replicated}"], mhlo.spmd_output_sharding = "{{devices=[1,2]0,1}, {replicated}}")"));
    CHECK(sharded.parameters()[0].spec.tile_type().shape() == Dims{2, 2});
    CHECK(sharded.parameters()[1].spec.tile_type().shape() == Dims{4, 2});
    CHECK(sharded.results()[0].spec.tile_type().shape() == Dims{4, 1});
    CHECK(sharded.results()[1].spec.tile_type().shape() == Dims{4, 2});

    const Computation laid_out = doubled(
        "mhlo.xla_entry_computation_parameter_layouts = [dense<[1, 0]> : tensor<2xindex>, dense<[0, 1]> : "
        "tensor<2xindex>]");
    CHECK(laid_out.parameters()[1].placement.layout == Layout::column_major(2));
    CHECK_REFUSED("mhlo.xla_entry_computation_result_tiles is not supported",
                  doubled("mhlo.xla_entry_computation_result_tiles = [[dense<[8, 128]> : tensor<2xindex>]]"));
  }

  TEST_CASE("an alias between two shardings is a donation") {
    const Computation program = imported(R"(sdy.mesh @mesh = <["x"=4]>
      func.func @main(%x: <4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>, tf.aliasing_output = 0})
          -> (<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}) { return %x : <4xf32> })");
    CHECK(mentions(compiled(program).to_string(), "donated in vain"));
  }

  TEST_CASE("tokens shift no layout and no alias") {
    const Computation program = imported(R"(
      func.func @main(%t: !stablehlo.token, %a: <2x3xf32>, %b: <2x3xf32> {tf.aliasing_output = 1}) -> (!stablehlo.token, <2x3xf32>) {
        %u, %r = stablehlo.custom_call @probe(%t, %a, %b) {
          operand_layouts = [dense<> : <0xindex>, dense<[0, 1]> : <2xindex>, dense<[1, 0]> : <2xindex>],
          result_layouts = [dense<> : <0xindex>, dense<[1, 0]> : <2xindex>],
          output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [1], operand_index = 2, operand_tuple_indices = []>]
        } : (!stablehlo.token, <2x3xf32>, <2x3xf32>) -> (!stablehlo.token, <2x3xf32>)
        return %u, %r : !stablehlo.token, <2x3xf32> })");
    CHECK(program.parameters()[1].placement.aliases == 0);
    const CustomKernel probe = [](const CallContext& call) {
      static_cast<float*>(call.results[0].data)[0] += static_cast<const float*>(call.operands[0].data)[1];
    };
    CHECK(text_from(program, {{1, 2, 3, 4, 5, 6}, {10}}, {.kernels = {{{"probe", probe}}}}) == "14 10 10 10 10 10");
  }

  TEST_CASE("computing on the host") {
    const auto negated_on = [](std::string_view type) {
      return imported_main(
          "%x: <f32>", "<f32>",
          fmt::format(R"(%r = stablehlo.negate %x {{mhlo.frontend_attributes = {{_xla_compute_type = "{}"}}}} : <f32>)",
                      type));
    };
    CHECK(text_from(negated_on("host"), {{2}}) == "-2");
    CHECK_REFUSED("model.mlir:3:6: compute_on", Compiler().compile(negated_on("host"), Topology::cuda("sm_90")));
    CHECK_REFUSED("'sparse' is not supported", negated_on("sparse"));
  }

  TEST_CASE("the algorithm of a product") {
    CHECK(dot_by("bf16", "f32", 1, 4096 + 4 + 1) == "1");
    CHECK(dot_by("tf32", "f32", 1, 4096 + 4 + 1) == "5");
    CHECK(dot_by("bf16", "f32", 3, 4096 + 4 + 1) == "6");
    CHECK(dot_by("f32", "bf16", 1, 4096 + 256) == "256");
    CHECK_REFUSED("lhs_precision_type f8E5M2FNUZ", dot_by("f8E5M2FNUZ", "f32", 1, 0));
  }

  TEST_CASE("the accuracy of a function") {
    const double subnormal = static_cast<float>(std::exp(-100.0));
    CHECK(numbers_from(exponential("<f32>", "0", "HIGHEST"), {{-100}})[0][0] == subnormal);
    CHECK(numbers_from(exponential("<f32>", "1", "TOLERANCE"), {{-100}})[0][0] == subnormal);
    CHECK(exponential("<f32>", "0", "DEFAULT") ==
          imported_main("%x: <f32>", "<f32>", "%r = stablehlo.exponential %x : <f32>"));
    CHECK_REFUSED("result_accuracy is tighter", exponential("<f64>", "1", "TOLERANCE"));
  }

  TEST_CASE("a sharding spreads through a barrier only as that allows") {
    const auto tiles = [](std::string_view direction, bool from_argument) {
      const std::string split = R"({sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})";
      const Computation program =
          imported(fmt::format(R"(sdy.mesh @mesh = <["x"=4]>
        func.func @main(%x: <4xf32> {}) -> (<4xf32> {}) {{
          %r = sdy.propagation_barrier %x allowed_direction={} : <4xf32>
          return %r : <4xf32> }})",
                               from_argument ? split : "", from_argument ? "" : split, direction));
      CHECK(text_from(program, {{1, 2, 3, 4}}) == "1 2 3 4");
      const Executable executable = compiled(program);
      return 4 / (from_argument ? executable.results() : executable.parameters())[0].spec.tile_type().elements();
    };
    CHECK((tiles("FORWARD", true) == 4 && tiles("FORWARD", false) == 1));
    CHECK((tiles("BACKWARD", true) == 1 && tiles("BACKWARD", false) == 4));
    CHECK((tiles("NONE", true) == 1 && tiles("NONE", false) == 1));
  }
}

}  // namespace
}  // namespace tessera::test
