// Ops that Tessera has no counterpart of, or that tools write in other forms.

#include "support/modules.hpp"

namespace tessera::test {
namespace {

/// One op on `%a` and `%b`, which have the type of its result.
std::string binary(std::string_view type, std::string_view op, const Numbers& a, const Numbers& b) {
  return text_from(imported_main(fmt::format("%a: {0}, %b: {0}", type), type, fmt::format("%r = {}", op)), {a, b});
}

std::string ragged(std::string_view lhs, std::string_view rhs, std::string_view result, std::string_view dims,
                   const std::vector<Numbers>& arguments) {
  const std::string op = fmt::format(
      R"(%r = "chlo.ragged_dot"(%a, %b, %g) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<{}>}} : ({}, {}, <2xi32>) -> {})",
      dims, lhs, rhs, result);
  return text_from(imported_main(fmt::format("%a: {}, %b: {}, %g: <2xi32>", lhs, rhs), result, op), arguments);
}

TEST_SUITE("import") {
  TEST_CASE("a constraint inside a combiner means nothing") {
    const Computation program = imported_main("%x: <4xf32>", "<4xf32>", R"(
      %low = stablehlo.constant dense<0xFF800000> : <f32>
      %r = "stablehlo.reduce_window"(%x, %low) <{window_dimensions = array<i64: 4>, padding = dense<[[3, 0]]> : <1x2xi64>}> ({
        ^bb0(%p: <f32>, %q: <f32>):
          %kept = sdy.sharding_constraint %p <@mesh, []> : <f32>
          %m = stablehlo.maximum %kept, %q : <f32>
          %n = sdy.sharding_constraint %m <@mesh, []> : <f32>
          stablehlo.return %n : <f32>
      }) : (<4xf32>, <f32>) -> <4xf32>)",
                                              four_partitions, R"(sdy.mesh @mesh = <["x"=4]>)");
    CHECK(text_from(program, {{2, 1, 5, 3}}) == "2 2 5 5");
  }

  TEST_CASE("a mask in hexadecimal has a byte or a bit for each element") {
    for (const std::string_view digits : {"01000001000000000001", "0902"}) {
      const std::string op = fmt::format(R"(%r = stablehlo.constant dense<"0x{}"> : <2x5xi1>)", digits);
      CHECK(text_from(imported_main("", "<2x5xi1>", op)) == "1 0 0 1 0 0 0 0 0 1");
    }
  }

  TEST_CASE("CHLO's ops broadcast") {
    const auto with = [](std::string_view small, std::string_view op, const Numbers& b) {
      const std::string line = fmt::format("%r = {} : (<2x2xf32>, {}) -> <2x2xf32>", op, small);
      return text_from(imported_main(fmt::format("%a: <2x2xf32>, %b: {}", small), "<2x2xf32>", line),
                       {{1, 2, 3, 4}, b});
    };
    CHECK(with("<f32>", "chlo.broadcast_add %a, %b", {10}) == "11 12 13 14");
    CHECK(with("<2xf32>", "chlo.broadcast_multiply %a, %b", {10, 100}) == "10 200 30 400");
    CHECK(with("<2xf32>", "chlo.broadcast_subtract %a, %b {broadcast_dimensions = array<i64: 0>}", {1, 3}) ==
          "0 1 0 1");
    CHECK(binary("<2xf32>", R"("chlo.constant_like"(%a) {value = 2.5 : f32} : (<2xf32>) -> <2xf32>)", {0}, {0}) ==
          "2.5 2.5");
  }

  TEST_CASE("mulhi gives the high half") {
    const auto high = [](std::string_view type, const Numbers& a, const Numbers& b) {
      return binary(type, fmt::format("chlo.mulhi %a, %b : {0}, {0} -> {0}", type), a, b);
    };
    CHECK(high("<2xi32>", {1 << 30, -(1 << 30)}, {24}) == "6 -6");
    CHECK(high("<1xui8>", {255}, {255}) == "254");
    CHECK(high("<3xi64>", {0x1p62, -0x1p62, -1}, {40, 40, 1}) == "10 -10 -1");
    CHECK(high("<1xui64>", {0x1p63 + 0x1p31}, {0x1p33 + 2}) == "4294967298");
  }

  TEST_CASE("MHLO's ops come as ops and as custom calls") {
    CHECK(binary("<2xf32>", "mhlo.erf %a : <2xf32>", {0, 9}, {0}) == "0 1");
    CHECK(binary("<2xf32>", "mhlo.add %a, %b : <2xf32>", {1, 2}, {3}) == "4 5");
    CHECK(binary("<2xf32>", "stablehlo.custom_call @mhlo.erf(%a) {mhlo.attributes = {}} : (<2xf32>) -> <2xf32>",
                 {-9, 0}, {0}) == "-1 0");
    for (const auto& [largest, places] : {std::pair(true, "2 0"), {false, "1 3"}}) {
      const std::string op = fmt::format(
          "%v, %r = stablehlo.custom_call @mhlo.topk(%x) {{mhlo.attributes = {{k = 2, largest = {}}}}} : (<4xf32>) -> "
          "(<2xf32>, <2xi32>)",
          largest);
      CHECK(text_from(imported_main("%x: <4xf32>", "<2xi32>", op), {{5, 1, 7, 3}}) == places);
    }
  }

  TEST_CASE("an approximate top-k is exact") {
    const Computation program = imported_main("%x: <5xf32>", "<2xi32>", R"(
      %i = stablehlo.iota dim = 0 : <5xi32>
      %none = stablehlo.constant dense<-1> : <i32>
      %top = stablehlo.constant dense<0x7F800000> : <f32>
      %v, %r = stablehlo.custom_call @ApproxTopK(%x, %i, %top, %none) {called_computations = [@less],
        mhlo.backend_config = {reduction_dim = 0, top_k = 2}} : (<5xf32>, <5xi32>, <f32>, <i32>) -> (<2xf32>, <2xi32>))",
                                              "", R"(
      func.func @less(%p: <f32>, %q: <f32>, %m: <i32>, %n: <i32>) -> <i1> {
        %0 = stablehlo.compare LT, %p, %q : (<f32>, <f32>) -> <i1>
        return %0 : <i1> })");
    CHECK(text_from(program, {{4, 9, 2, 8, 1}}) == "4 2");
  }

  TEST_CASE("some ops only pass their operands on") {
    CHECK(text_from(imported_main("%r: <f32>", "<f32>", "stablehlo.optimization_barrier()"), {{3}}) == "3");
    CHECK(binary("<1x2xf32>",
                 "stablehlo.custom_call @LayoutConstraint(%a) {operand_layouts = [dense<[0, 1]> : <2xindex>], "
                 "result_layouts = [dense<[0, 1]> : <2xindex>]} : (<1x2xf32>) -> <1x2xf32>",
                 {1, 2}, {0}) == "1 2");
    CHECK(text_from(imported_main("%x: <3xf32>", "<1xf32>", R"(
      %f = "stablehlo.async_start"(%x) ({
        %s = stablehlo.slice %x [1:2] : (<3xf32>) -> <1xf32>
        stablehlo.return %s : <1xf32>
      }) : (<3xf32>) -> !stablehlo.future<tensor<1xf32>>
      %r = "stablehlo.async_done"(%f) : (!stablehlo.future<tensor<1xf32>>) -> <1xf32>)"),
                    {{1, 2, 3}}) == "2");
  }

  TEST_CASE("a ragged product keeps its groups apart") {
    CHECK(ragged("<4x1xf32>", "<2x1x1xf32>", "<4x1xf32>",
                 "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], "
                 "rhs_group_dimensions = [0]",
                 {{1, 2, 3, 4}, {HUGE_VAL, 10}, {1, 2}}) == "inf 20 30 0");
    CHECK(ragged("<1x4xf32>", "<4x1xf32>", "<2x1x1xf32>",
                 "lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]",
                 {{1, 2, 3, 4}, {HUGE_VAL, 10, 100, NAN}, {1, 2}}) == "inf 320");
  }

  TEST_CASE("a scan runs in either direction") {
    const auto scanned = [](std::string_view op, std::string_view attributes) {
      return text_from(imported(fmt::format(R"(func.func @main(%x: <3xf32>, %c: <f32>) -> (<3xf32>, <f32>) {{
        %all, %last = chlo.scan (%x) inits (%c) dimension = 0 attributes {{{}}} {{
          ^bb0(%p: <f32>, %q: <f32>):
            %s = stablehlo.{} %p, %q : <f32>
            stablehlo.return %s, %s : <f32>, <f32>
        }} : (<3xf32>, <f32>) -> (<3xf32>, <f32>)
        return %all, %last : <3xf32>, <f32> }})",
                                            attributes, op)),
                       {{1, 2, 3}, {10}});
    };
    CHECK(scanned("subtract", "") == "-9 11 -8 | -8");
    CHECK(scanned("add", "is_reverse = true") == "16 15 13 | 16");
    CHECK(scanned("add", "is_reverse = true, is_associative = true") == "16 15 13 | 16");
  }

  TEST_CASE("dynamic ops with static results take sizes that are constants or arguments") {
    const auto on_three = [](std::string_view result, std::string_view ops, const Numbers& sizes) {
      const std::string all = fmt::format(R"(
        %two = stablehlo.constant dense<2> : <1xi64>
        %nine = stablehlo.constant dense<9.0> : <f32>
        {})",
                                          ops);
      return text_from(imported_main("%x: <3xf32>, %n: <1xi64>", result, all), {{1, 2, 3}, sizes});
    };
    CHECK(on_three("<1x3xf32>",
                   "%s = stablehlo.constant dense<[1, 3]> : <2xi64>\n"
                   "%r = stablehlo.dynamic_reshape %x, %s : (<3xf32>, <2xi64>) -> <1x3xf32>",
                   {0}) == "1 2 3");
    CHECK(on_three("<2xf32>", "%r = stablehlo.dynamic_iota %two, dim = 0 : (<1xi64>) -> <2xf32>", {0}) == "0 1");
    CHECK(on_three("<2xf32>",
                   "%r = stablehlo.dynamic_broadcast_in_dim %nine, %two, dims = [] : (<f32>, <1xi64>) -> <2xf32>",
                   {0}) == "9 9");
    for (const std::string_view amount : {"%two", "%n"}) {
      const std::string pad = fmt::format(
          "%r = stablehlo.dynamic_pad %x, %nine, {0}, {0}, {0} : (<3xf32>, <f32>, <1xi64>, <1xi64>, <1xi64>) -> "
          "<11xf32>",
          amount);
      CHECK(on_three("<11xf32>", pad, {2}) == "9 9 1 9 9 2 9 9 3 9 9");
    }
    CHECK(
        on_three("<2xf32>",
                 "%r = stablehlo.real_dynamic_slice %x, %n, %n, %two : (<3xf32>, <1xi64>, <1xi64>, <1xi64>) -> <2xf32>",
                 {0}) == "1 3");
    CHECK(on_three(
              "<2xf32>",
              R"(%r = "stablehlo.dynamic_gather"(%x, %n, %two) {dimension_numbers = #stablehlo.gather<offset_dims = [0],
                   start_index_map = [0], index_vector_dim = 0>} : (<3xf32>, <1xi64>, <1xi64>) -> <2xf32>)",
              {1}) == "2 3");
    for (const std::string_view padding : {"%given", "%fixed"}) {
      const std::string ops = fmt::format(R"(%fixed = stablehlo.constant dense<[[1, 0]]> : <1x2xi64>
        %r = "stablehlo.dynamic_conv"(%x, %w, {}) {{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>}}
          : (<1x3x1xf32>, <2x1x1xf32>, <1x2xi64>) -> <1x3x1xf32>)",
                                          padding);
      const Computation program =
          imported_main("%x: <1x3x1xf32>, %w: <2x1x1xf32>, %given: <1x2xi64>", "<1x3x1xf32>", ops);
      CHECK(text_from(program, {{1, 2, 3}, {10, 1}, {1, 0}}) == "1 12 23");
    }
  }

  TEST_CASE("what cannot run is refused when it is imported") {
    const auto scalar = [](std::string_view op) { return binary("<f32>", op, {0}, {0}); };
    CHECK_REFUSED("model.mlir:3:6: stablehlo.sort has too few operands", scalar(R"("stablehlo.sort"() : () -> <f32>)"));
    CHECK_REFUSED("stablehlo.rng is not supported",
                  scalar("stablehlo.rng %a, %b, distribution = UNIFORM : (<f32>, <f32>) -> <f32>"));
    CHECK_REFUSED("@xla_ffi_python_cpu_callback is not supported: it calls back into Python",
                  scalar("stablehlo.custom_call @xla_ffi_python_cpu_callback(%a) : (<f32>) -> <f32>"));
    CHECK_REFUSED("@mhlo.unheard_of is not supported",
                  scalar("stablehlo.custom_call @mhlo.unheard_of(%a) : (<f32>) -> <f32>"));
    CHECK_REFUSED("@main is recursive",
                  scalar("stablehlo.custom_call @ApproxTopK(%a) {called_computations = [@main]} : (<f32>) -> <f32>"));
  }
}

}  // namespace
}  // namespace tessera::test
