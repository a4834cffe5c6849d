#pragma once

#include <tessera/ir/gradients/pullback.hpp>
#include <tessera/ir/householder.hpp>

namespace tessera::detail {

/// The lower triangle with half of the diagonal, which with its adjoint makes up a Hermitian matrix.
inline Value lower_half(const Value& x) {
  return select(below_diagonal(x) > 0, x, select(equal(below_diagonal(x), 0), x * 0.5, 0));
}

inline void Cholesky::pull_back(Pullback& at) const {
  at.give(0, [&] {
    const Value factor = at.result();
    const Value inner = lower_half(matmul(transpose(factor), select(below_diagonal(factor) >= 0, at.cotangent(), 0)));
    const Value halfway = triangular_solve(factor, inner, {.transposed = true});
    const Value both = triangular_solve(conj(factor), halfway, {.from_right = true});
    return lower_half(both + adjoint(both));
  });
}

inline void TriangularSolve::pull_back(Pullback& at) const {
  const Value a = at.operand(0);
  const Value solved = triangular_solve(a, at.cotangent(), {.transposed = true, .unit_diagonal = unit_diagonal});
  at.give(1, [&] { return solved; });
  at.give(0, [&] {
    return select(below_diagonal(a) >= (unit_diagonal ? 1 : 0), -matmul(solved, transpose(at.result())), 0);
  });
}

inline void Reflectors::pull_back(Pullback& at) const {
  at.go_through([](const Values& in) { return find_reflectors(in[0]); });
}

inline void ReflectorProduct::pull_back(Pullback& at) const {
  at.go_through([](const Values& in) { return Values{multiply_reflectors(in[0], in[1])}; });
}

}  // namespace tessera::detail
