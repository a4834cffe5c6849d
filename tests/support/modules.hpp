#pragma once

#include "support/check.hpp"

namespace tessera::test {

/// Imports a short text, in which `<4xf32>` after a space or a bracket stands for `tensor<4xf32>`.
inline Computation imported(std::string_view body, std::string_view attributes = "") {
  std::string text = fmt::format("module attributes {{{}}} {{\n", attributes);
  for (std::size_t n = 0; n < body.size(); ++n) {
    const bool opens_type = body[n] == '<' && n > 0 && (body[n - 1] == ' ' || body[n - 1] == '(') &&
                            std::isalnum(static_cast<unsigned char>(body[n + 1])) != 0 &&
                            body[body.find_first_of(" >", n)] == '>';
    text += opens_type ? "tensor<" : std::string(1, body[n]);
  }
  const Computation program = import_stablehlo(text + "\n}", "model.mlir");
  CHECK(import_stablehlo(program.to_string()) == program);
  return program;
}

/// `@main` with `parameters`, which returns `%r` of type `result` after `ops`.
inline Computation imported_main(std::string_view parameters, std::string_view result, std::string_view ops,
                                 std::string_view attributes = "", std::string_view before = "") {
  return imported(
      fmt::format("{3} func.func @main({0}) -> {1} {{\n{2}\nreturn %r : {1} }}", parameters, result, ops, before),
      attributes);
}

inline constexpr std::string_view four_partitions = "mhlo.num_partitions = 4 : i32";

}  // namespace tessera::test
