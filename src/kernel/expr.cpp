#include "kernel/expr.hpp"

#include "graph/evaluate.hpp"

namespace tessera::detail {

int64_t Affine::scale_of(Ref atom) const {
  const auto found = std::find_if(terms.begin(), terms.end(), [&](Term term) { return term.atom == atom; });
  return found == terms.end() ? 0 : found->scale;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum{a.constant + b.constant};
  sum.terms.reserve(a.terms.size() + b.terms.size());
  auto other = b.terms.begin();
  for (Affine::Term term : a.terms) {
    while (other != b.terms.end() && other->atom < term.atom) sum.terms.push_back(*other++);
    if (other != b.terms.end() && other->atom == term.atom) term.scale += (other++)->scale;
    if (term.scale != 0) sum.terms.push_back(term);
  }
  sum.terms.insert(sum.terms.end(), other, b.terms.end());
  return sum;
}

Affine operator*(Affine a, int64_t scale) {
  if (scale == 0) return {};
  a.constant *= scale;
  for (Affine::Term& term : a.terms) term.scale *= scale;
  return a;
}

Interval range_of(const Affine& affine, const Exprs& exprs) {
  Interval range{affine.constant, affine.constant + 1};
  for (const auto& [atom, scale] : affine.terms) {
    range.begin += scale * (scale > 0 ? exprs[atom].least : exprs[atom].most);
    range.end += scale * (scale > 0 ? exprs[atom].most : exprs[atom].least);
  }
  return range;
}

Ref ExprBuilder::add(Expr expr) {
  const auto [entry, added] = known_.try_emplace(expr, static_cast<Ref>(exprs.size()));
  if (added) exprs.push_back(std::move(expr));
  return entry->second;
}

Affine ExprBuilder::quotient(const Affine& numerator, int64_t divisor) {
  // Splits it into `whole * by + rest`, with the least value of `rest` from 0 up to `by`.
  const auto split = [&](const Affine& affine, int64_t by) {
    Affine whole;
    Affine rest{affine.constant};
    for (const auto& [atom, scale] : affine.terms) {
      if (scale % by == 0) whole.terms.push_back({atom, scale / by});
      else rest.terms.push_back({atom, scale});
    }
    whole.constant = floor_div(range(rest).begin, by);
    rest.constant -= whole.constant * by;
    return std::pair(whole, rest);
  };
  const auto [whole, rest] = split(numerator, divisor);
  if (range(rest).end <= divisor) return whole;
  for (const Affine::Term term : rest.terms) {
    const int64_t common = std::gcd(term.scale, divisor);
    if (const auto [coarse, fine] = split(rest, common); common > 1 && range(fine).end <= common)
      return whole + quotient(coarse, divisor / common);
  }
  return whole + atom({.kind = Expr::Kind::quotient,
                       .number = divisor,
                       .affine = rest,
                       .most = (range(rest).end - 1) / divisor});
}

Affine ExprBuilder::data(Ref value, Interval range) {
  if (exprs[value].kind == Expr::Kind::constant) return {sign_extended(exprs[value].dtype, exprs[value].bits)};
  return atom({.kind = Expr::Kind::data, .arguments = {value}, .least = range.begin, .most = range.end - 1});
}

Ref ExprBuilder::index(const Affine& affine, DType dtype) {
  return affine.terms.empty() ? constant(dtype, from_number(dtype, affine.constant))
                              : add({.kind = Expr::Kind::index, .dtype = dtype, .affine = affine});
}

Ref ExprBuilder::non_negative(const Affine& affine) {
  const Interval values = range(affine);
  if (values.begin >= 0 || values.end <= 0) return constant(i1, values.begin >= 0 ? 1 : 0);
  return add({.kind = Expr::Kind::non_negative, .dtype = i1, .affine = affine});
}

Ref ExprBuilder::both(Ref a, Ref b) {
  Ref guard = a == always ? b : a;
  if (a != always && b != always) guard = apply(Fn::bit_and, {a, b});
  return guard != always && exprs[guard].kind == Expr::Kind::constant && exprs[guard].bits != 0 ? always : guard;
}

Ref ExprBuilder::load(int64_t buffer, DType dtype, const Affine& address, Ref guard) {
  guard = both(guard, always);
  if (never(guard)) return constant(dtype, 0);
  return add({Expr::Kind::load, dtype, buffer, address, guard == always ? std::vector<Ref>{} : std::vector{guard}});
}

Ref converted_from(const Exprs& exprs, Ref ref) {
  return exprs[ref].kind == Expr::Kind::apply && exprs[ref].fn() == Fn::convert ? exprs[ref].arguments[0] : always;
}

/// What the function is without computing it, if its arguments settle that.
std::optional<Ref> ExprBuilder::folded(Fn fn, const std::vector<Ref>& arguments, DType result) {
  const DType type = exprs[arguments.back()].dtype;
  const auto is_constant = [&](Ref ref) { return exprs[ref].kind == Expr::Kind::constant; };
  if (std::ranges::all_of(arguments, is_constant))
    return constant(result, evaluate({fn, result}, type, mapped(arguments, [&](Ref ref) { return exprs[ref].bits; })));
  if (fn == Fn::select && is_constant(arguments[0])) return arguments[exprs[arguments[0]].bits != 0 ? 1 : 2];
  if (fn == Fn::select && arguments[1] == arguments[2]) return arguments[1];
  if (fn >= Fn::convert && result == type) return arguments[0];
  if (fn == Fn::convert && result == f32 && is_narrow_float(type)) {
    // A narrow float has all integers of a byte.
    const Ref wide = converted_from(exprs, arguments[0]);
    const Ref integer = wide == always ? always : converted_from(exprs, wide);
    if (integer != always && bit_width(exprs[integer].dtype) <= bit_width(i8)) return wide;
  }
  for (const std::size_t side : {0, 1}) {
    if (fn == Fn::bit_or && type == i1 && is_constant(arguments[side]))
      return arguments[exprs[arguments[side]].bits != 0 ? side : 1 - side];
    if (fn == Fn::bit_and && type == i1 && is_constant(arguments[side]))
      return arguments[exprs[arguments[side]].bits == 0 ? side : 1 - side];
  }
  return std::nullopt;
}

Ref ExprBuilder::apply(Fn fn, std::vector<Ref> arguments, DType to) {
  const DType type = exprs[arguments.back()].dtype;
  const DType result = fn >= Fn::convert ? to : is_comparison(fn) ? i1 : type;
  if (const std::optional<Ref> known = folded(fn, arguments, result)) return *known;
  if (fn == Fn::convert && (is_narrow_float(type) || is_narrow_float(to)) && type != f32 && to != f32)
    return convert(convert(arguments[0], f32), to);
  if (const DType wide = traits_of(type).computed_in; fn < Fn::select && wide != type)
    return convert(apply(fn, mapped(arguments, [&](Ref argument) { return convert(argument, wide); })), result);
  return add({.kind = Expr::Kind::apply,
              .dtype = result,
              .number = static_cast<int64_t>(fn),
              .arguments = std::move(arguments)});
}

}  // namespace tessera::detail
