#pragma once

#include <tessera/ir/matrices.hpp>

namespace tessera {

template <int>
Value cholesky(const Input& a) {
  return detail::composed(a, [](const Value& x) { return detail::emit(detail::Cholesky{}, {x}); });
}

template <int>
Value triangular_solve(const Value& a, const Value& b, const SolveOptions& options, Caller caller) {
  return detail::for_caller(caller, a, [&] {
    detail::require_square("triangular_solve", a.type());
    detail::require_matrices("triangular_solve", b.type());
    detail::require(b.extent(options.from_right ? -1 : -2) == a.extent(-1),
                    "triangular_solve of {} and {}: the extents do not match", a.type(), b.type());
    // Every other case is the lower triangle from the left, after a transpose or with both sides in reverse order.
    const bool transposes = options.transposed != options.from_right;
    const bool is_lower = options.lower != transposes;
    const auto ordered = [&](const Value& x, const Dims& dims) { return is_lower ? x : reverse(x, dims); };
    const auto turned = [](const Value& x, bool turns) { return turns ? transpose(x) : x; };
    const Value solved =
        detail::emit(detail::TriangularSolve{options.unit_diagonal},
                     {ordered(turned(a, transposes), {-2, -1}), ordered(turned(b, options.from_right), {-2})});
    return turned(ordered(solved, {-2}), options.from_right);
  });
}

template <int>
Qr qr(const Input& a) {
  return detail::for_caller(a.caller, a.value, [&]() -> Qr {
    const Values reflectors = a.value.draft().add(detail::Reflectors{}, {a.value});
    const std::int64_t count = reflectors[1].extent(-1);
    const Value top = detail::up_to(reflectors[0], detail::row_dim, count);
    return {detail::emit(detail::ReflectorProduct{},
                         {detail::up_to(reflectors[0], detail::column_dim, count), reflectors[1]}),
            select(detail::below_diagonal(top) > 0, 0, top)};
  });
}

}  // namespace tessera
