#include "gpu/products/library_epilogue.hpp"

namespace tessera::detail {
namespace {

/// In `x` and in the `tanh` of GELU: the coefficient of each pair of powers.
using Polynomial = std::map<std::pair<int, int>, double>;

constexpr int highest_power = 3;
/// Programs round the coefficients of the `tanh`'s argument to their type.
constexpr double coefficient_tolerance = 0.005;

bool is_near(const Polynomial& given, const Polynomial& wanted) {
  return std::ranges::equal(given, wanted, [](const auto& a, const auto& b) {
    return a.first == b.first && std::abs(a.second - b.second) <= coefficient_tolerance * b.second;
  });
}

Polynomial sum_of(Polynomial a, const Polynomial& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

std::optional<Polynomial> product_of(const Polynomial& a, const Polynomial& b) {
  Polynomial all;
  for (const auto& [own, first] : a) {
    for (const auto& [other, second] : b) {
      if (own.first + other.first + own.second + other.second > highest_power) return std::nullopt;
      all[{own.first + other.first, own.second + other.second}] += first * second;
    }
  }
  return all;
}

class EpilogueMatcher {
public:
  EpilogueMatcher(const Stage& product, DType result) : exprs_(product.exprs), result_(result) {}

  std::optional<LibraryEpilogue> match(Ref value) const {
    using enum MatrixProduct::Activation;
    if (const auto terms = terms_of(value)) return LibraryEpilogue{*terms};
    const Expr& last = exprs_[unrounded(value)];
    for (std::size_t side = 0; is(last, Fn::maximum) && side < 2; ++side) {
      const Expr& floor = exprs_[last.arguments[1 - side]];
      const auto terms = terms_of(last.arguments[side]);
      if (terms && floor.kind == Expr::Kind::constant && floor.bits == 0) return LibraryEpilogue{*terms, relu};
    }
    // The library's `tanh` is too rough for f32.
    for (Ref x = value; is_narrow_float(result_) && x >= 0; --x) {
      const auto terms = unrounded(x) == x ? terms_of(x) : std::nullopt;
      if (terms && is_gelu(value, x)) return LibraryEpilogue{*terms, gelu};
    }
    return std::nullopt;
  }

private:
  static bool is(const Expr& expr, Fn fn) { return expr.kind == Expr::Kind::apply && expr.fn() == fn; }

  Ref unrounded(Ref ref) const {
    const auto is_harmless = [&](Ref any) { return exprs_[any].dtype == result_ || exprs_[any].dtype == f32; };
    while (is_float(result_) && is(exprs_[ref], Fn::convert) && is_harmless(ref) &&
           is_harmless(exprs_[ref].arguments[0]))
      ref = exprs_[ref].arguments[0];
    return ref;
  }

  /// The loads that an expression adds to the sum, if that is all it does.
  std::optional<std::vector<const Expr*>> terms_of(Ref ref) const {
    const Expr& expr = exprs_[unrounded(ref)];
    if (expr.kind == Expr::Kind::state) return std::vector<const Expr*>{};
    for (std::size_t side = 0; is(expr, Fn::add) && side < 2; ++side) {
      const Expr& term = exprs_[unrounded(expr.arguments[side])];
      if (term.kind != Expr::Kind::load || term.dtype != result_ || term.guard() != always) continue;
      if (const auto others = terms_of(expr.arguments[1 - side])) return joined(*others, {&term});
    }
    return std::nullopt;
  }

  bool is_gelu(Ref value, Ref x) const {
    const Polynomial inner{{{1, 0}, 0.7978845608}, {{3, 0}, 0.0356774081}};
    const Polynomial outer{{{1, 0}, 0.5}, {{1, 1}, 0.5}};
    std::vector<std::optional<Polynomial>> known(value + 1);
    for (Ref ref = 0; ref <= value; ++ref) {
      const Expr& expr = exprs_[ref];
      const std::optional<Polynomial> a = expr.arguments.empty() ? std::nullopt : known[expr.arguments.front()];
      const std::optional<Polynomial> b = expr.arguments.empty() ? std::nullopt : known[expr.arguments.back()];
      if (unrounded(ref) != ref) known[ref] = a;
      else if (ref == x) known[ref] = Polynomial{{{1, 0}, 1}};
      else if (expr.kind == Expr::Kind::constant) known[ref] = Polynomial{{{0, 0}, to_double(expr.dtype, expr.bits)}};
      else if (a && b && is(expr, Fn::add)) known[ref] = sum_of(*a, *b);
      else if (a && b && is(expr, Fn::multiply)) known[ref] = product_of(*a, *b);
      else if (a && is(expr, Fn::tanh) && is_near(*a, inner)) known[ref] = Polynomial{{{0, 1}, 1}};
    }
    return known.back() == outer;
  }

  const Exprs& exprs_;
  DType result_;
};

}  // namespace

std::optional<LibraryEpilogue> as_library_epilogue(const Stage& product, Ref value) {
  return EpilogueMatcher(product, product.exprs[value].dtype).match(value);
}

}  // namespace tessera::detail
