#pragma once

// LLVM's time grows with the square of the length of a loop's body, and of a function. So both are bounded, at lengths
// beside which one more store and load cost nothing. They are counted in instructions for one vector.

#include "kernel/stage.hpp"

namespace tessera::detail {

inline constexpr int64_t most_stage_code = 1024;
inline constexpr int64_t most_kernel_code = 2048;
/// Of any op. It also bounds how deep the functions that walk an expression recurse.
inline constexpr int64_t least_code_size = 4;

/// A costly function is a call of the C library for each lane, however long that runs.
inline int64_t code_size(Fn fn) {
  constexpr int64_t calls = 64;
  return std::clamp<int64_t>(info(fn).cost, least_code_size, calls);
}

inline int64_t code_size(const Stage& stage) {
  int64_t size = 0;
  for (const Expr& expr : stage.exprs) size += expr.kind == Expr::Kind::apply ? code_size(expr.fn()) : 0;
  return size;
}

}  // namespace tessera::detail
