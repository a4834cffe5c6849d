// What the importer keeps for later passes, although it changes no result.

#include "support/modules.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

TEST_SUITE("import") {
  TEST_CASE("a product keeps its precision down to each device, and the higher of two") {
    const auto precision_of = [](std::string_view attribute) {
      const std::string op = fmt::format(
          "%r = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0]{} : (<4x4xf32>, <4x4xf32>) -> <4x4xf32>",
          attribute);
      return all_of<detail::Dot>(per_device(imported_main("%a: <4x4xf32>", "<4x4xf32>", op)).graph).at(0).precision;
    };
    CHECK(precision_of("") == Precision::unspecified);
    CHECK(precision_of(", precision = [DEFAULT, DEFAULT]") == Precision::fastest);
    CHECK(precision_of(", precision = [HIGH, HIGH]") == Precision::high);
    CHECK(precision_of(", precision = [DEFAULT, HIGHEST]") == Precision::highest);
  }

  TEST_CASE("a scatter keeps what is promised of its indices") {
    for (const auto& [sorted, unique] : {std::pair(true, false), {false, true}}) {
      const std::string op = fmt::format(R"(%r = "stablehlo.scatter"(%x, %i, %u) <{{indices_are_sorted = {},
          scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
          index_vector_dim = 1>, unique_indices = {}}}> ({{
        ^bb0(%old: <f32>, %new: <f32>):
          stablehlo.return %new : <f32>
        }}) : (<8xf32>, <2x1xi32>, <2xf32>) -> <8xf32>)",
                                         sorted, unique);
      const Computation program = imported_main("%x: <8xf32>, %i: <2x1xi32>, %u: <2xf32>", "<8xf32>", op);
      const detail::Addressing addressing = all_of<detail::Scatter>(per_device(program).graph).at(0).addressing;
      CHECK((addressing.sorted == sorted && addressing.unique == unique));
    }
  }

  TEST_CASE("a loop as JAX writes it is counted, and its steps have the lines of the Python") {
    const Computation program = imported_main("%x: <4xf32>", "<4xf32>", R"mlir(
      %zero = stablehlo.constant dense<0> : <i32>
      %i, %r = stablehlo.while(%n = %zero, %y = %x) : <i32>, <4xf32> cond {
        %end = stablehlo.constant dense<50> : <i32>
        %more = stablehlo.compare LT, %n, %end, SIGNED : (<i32>, <i32>) -> <i1>
        stablehlo.return %more : <i1>
      } do {
        %z = stablehlo.sine %y : <4xf32> loc("jit(f)/sin"(callsite("layer"("model.py":12:8 to :30) at "f"("main.py":3:1))))
        %one = stablehlo.constant dense<1> : <i32>
        %next = stablehlo.add %n, %one : <i32>
        stablehlo.return %next, %z : <i32>, <4xf32>
      })mlir");
    const std::string steps = Compiler().compile(program, avx2()).to_string();
    CHECK(mentions(steps, "loop of 50 trips"));
    CHECK(mentions(steps, "model.py:12:8"));
    CHECK_FALSE(mentions(steps, "compare"));
  }

  TEST_CASE("an op of Tessera's own may leave out its last flags, and nothing else") {
    const auto encoded = [](std::string_view name, std::string_view members) {
      const std::string op = fmt::format(
          R"(%r = "tessera.{}"(%a, %a) {{tessera.encoded = "{}"}} : (<4xf32>, <4xf32>) -> <f32>)", name, members);
      return imported_main("%a: <4xf32>", "<f32>", op);
    };
    CHECK(text_from(encoded("dot_general", "([0],[0],[],11)"), {{2}}) == "16");
    CHECK_REFUSED("expected", encoded("communicate", "()"));
  }

  TEST_CASE("an error names the line of the Python too") {
    CHECK_REFUSED("(from model.py:7:2)",
                  imported_main("%x: <4xf32>", "<4xf32>", R"(%r = stablehlo.popcnt %x : <4xf32> loc("model.py":7:2))"));
  }
}

}  // namespace
}  // namespace tessera::test
