// The ops and types of signal processing, linear algebra and quantised models, as JAX writes them.

#include "support/modules.hpp"

namespace tessera::test {
namespace {

TEST_SUITE("import") {
  TEST_CASE("cholesky reads the triangle that it is told to") {
    const auto factor = [](std::string_view lower) {
      const std::string op = fmt::format("%r = stablehlo.cholesky %a, lower = {} : <2x2xf32>", lower);
      return text_from(imported_main("%a: <2x2xf32>", "<2x2xf32>", op), {{4, 8, 6, 25}});
    };
    CHECK(factor("true") == "2 0 3 4");
    CHECK(factor("false") == "2 4 0 3");
  }

  TEST_CASE("triangular_solve conjugates an adjoint") {
    const Computation program = imported_main("%b: <1x1xf32>", "<1x1xf32>", R"(
      %a = stablehlo.constant dense<(0.0, 2.0)> : <1x1xcomplex<f32>>
      %c = stablehlo.convert %b : (<1x1xf32>) -> <1x1xcomplex<f32>>
      %x = "stablehlo.triangular_solve"(%a, %c) <{left_side = true, lower = true, unit_diagonal = false,
        transpose_a = #stablehlo<transpose ADJOINT>}> : (<1x1xcomplex<f32>>, <1x1xcomplex<f32>>) -> <1x1xcomplex<f32>>
      %r = stablehlo.imag %x : (<1x1xcomplex<f32>>) -> <1x1xf32>)");
    CHECK(text_from(program, {{6}}) == "3");
  }

  TEST_CASE("complex numbers are made, multiplied and measured") {
    const Computation program = imported_main("%x: <2xf32>, %y: <2xf32>", "<2xf32>", R"(
      %z = stablehlo.complex %x, %y : <2xcomplex<f32>>
      %k = stablehlo.constant dense<(3.0, 4.0)> : <2xcomplex<f32>>
      %p = stablehlo.multiply %z, %k : <2xcomplex<f32>>
      %r = stablehlo.abs %p : (<2xcomplex<f32>>) -> <2xf32>)");
    CHECK(text_from(program, {{0, -2}, {1, 0}}) == "5 10");
  }

  TEST_CASE("a rotary embedding turns pairs by a complex exponential") {
    const Computation program = imported_main("%x: <3xf32>, %y: <3xf32>", "<3xf32>", R"(
      %place = stablehlo.iota dim = 0 : <3xf32>
      %wide = stablehlo.convert %place : (<3xf32>) -> <3xcomplex<f32>>
      %i = stablehlo.constant dense<(0.0, 1.0)> : <3xcomplex<f32>>
      %angle = stablehlo.multiply %i, %wide : <3xcomplex<f32>>
      %turn = stablehlo.exponential %angle : <3xcomplex<f32>>
      %pair = stablehlo.complex %x, %y : <3xcomplex<f32>>
      %turned = stablehlo.multiply %pair, %turn : <3xcomplex<f32>>
      %r = stablehlo.imag %turned : (<3xcomplex<f32>>) -> <3xf32>)");
    const Numbers found = numbers_from(program, {{2}, {3}})[0];
    for (int place = 0; place < 3; ++place)
      CHECK(found[place] == doctest::Approx(2 * std::sin(place) + 3 * std::cos(place)));
  }

  TEST_CASE("the transform of a real signal keeps half of its spectrum") {
    const auto spectrum = [](std::string_view length) {
      return imported_main("%x: <4xf32>", "<3xf32>",
                           fmt::format(R"(
        %z = stablehlo.fft %x, type = RFFT, length = [{}] : (<4xf32>) -> <3xcomplex<f32>>
        %r = stablehlo.abs %z : (<3xcomplex<f32>>) -> <3xf32>)",
                                       length));
    };
    CHECK(text_from(spectrum("4"), {{1, 5, 1, 2}}) == "9 3 5");
    CHECK_REFUSED("cannot have the lengths [5]", spectrum("5"));
  }

  TEST_CASE("a product of floats of 8 bits sums in its result's type") {
    const Computation program = imported_main("%x: <1x2xf32>", "<1x1xf32>", R"(
      %q = stablehlo.convert %x : (<1x2xf32>) -> <1x2xf8E4M3FN>
      %r = stablehlo.dot_general %q, %q, contracting_dims = [1] x [1] : (<1x2xf8E4M3FN>, <1x2xf8E4M3FN>) -> <1x1xf32>)");
    CHECK(text_from(program, {{100, 1.1}}) == "9217.265625");
  }

  TEST_CASE("integers of 4 bits are scaled as weights are") {
    const Computation program = imported_main("%x: <4xi32>", "<4xf32>", R"(
      %q = stablehlo.convert %x : (<4xi32>) -> <4xi4>
      %k = stablehlo.constant dense<[1, -1, 0, -8]> : <4xi4>
      %s = stablehlo.add %q, %k : <4xi4>
      %f = stablehlo.convert %s : (<4xi4>) -> <4xf32>
      %half = stablehlo.constant dense<0.5> : <4xf32>
      %r = stablehlo.multiply %f, %half : <4xf32>)");
    CHECK(text_from(program, {{2, -3, 9, 17}}) == "1.5 -2 -3.5 -3.5");
  }

  TEST_CASE("ragged_all_to_all stays within its groups") {
    const Computation program = imported_main("%x: <8xf32>, %at: <8xi32>", "<8xf32>", R"(
      %r = sdy.manual_computation(%x, %at) in_shardings=[<@mesh, [{"x"}]>, <@mesh, [{"x"}]>]
          out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%own: <2xf32>, %places: <2xi32>) {
        %zeros = stablehlo.constant dense<0.0> : <2xf32>
        %starts = stablehlo.iota dim = 0 : <2xi32>
        %ones = stablehlo.constant dense<1> : <2xi32>
        %got = stablehlo.custom_call @ragged_all_to_all(%own, %zeros, %starts, %ones, %places, %ones)
            {api_version = 4 : i32, backend_config = {channel_id = 1 : i64, replica_groups = dense<[[0, 2], [1, 3]]> : <2x2xi64>}}
            : (<2xf32>, <2xf32>, <2xi32>, <2xi32>, <2xi32>, <2xi32>) -> <2xf32>
        sdy.return %got : <2xf32>
      } : (<8xf32>, <8xi32>) -> <8xf32>)",
                                              four_partitions, R"(sdy.mesh @mesh = <["x"=4]>)");
    CHECK(text_from(program, {{1, 2, 3, 4, 5, 6, 7, 8}, {0, 0, 1, 1, 1, 1, 0, 0}}) == "1 5 7 3 2 6 8 4");
  }

  TEST_CASE("tokens can be ports") {
    constexpr std::string_view text =
        R"(func.func @main(%t: !stablehlo.token, %x: tensor<f32>) -> (!stablehlo.token, tensor<f32>) {
      return %t, %x : !stablehlo.token, tensor<f32> })";
    CHECK(import_stablehlo(text).parameters().size() == 1);
    CHECK(text_from(import_stablehlo(text, "tokens.mlir", {.tokens_are_arrays = true}), {{}, {3}}) == " | 3");
  }
}

}  // namespace
}  // namespace tessera::test
