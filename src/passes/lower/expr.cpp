#include "passes/lower/expr.hpp"

#include "passes/evaluate.hpp"

namespace tessera::detail {

int64_t Affine::scale_of(Ref atom) const {
  const auto found = std::find_if(terms.begin(), terms.end(), [&](Term term) { return term.atom == atom; });
  return found == terms.end() ? 0 : found->scale;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum{a.constant + b.constant};
  sum.terms.reserve(a.terms.size() + b.terms.size());
  for (auto i = a.terms.begin(), j = b.terms.begin(); i != a.terms.end() || j != b.terms.end();) {
    const Ref atom = j == b.terms.end() || (i != a.terms.end() && i->atom < j->atom) ? i->atom : j->atom;
    const int64_t scale = (i != a.terms.end() && i->atom == atom ? (i++)->scale : 0) +
                          (j != b.terms.end() && j->atom == atom ? (j++)->scale : 0);
    if (scale != 0) sum.terms.push_back({atom, scale});
  }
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
    for (const auto& [atom, scale] : affine.terms)
      (scale % by == 0 ? whole : rest).terms.push_back({atom, scale % by == 0 ? scale / by : scale});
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
  if (exprs[value].kind == Expr::Kind::constant) return {sign_extended(exprs[value].dtype, exprs[value].number)};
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
  const Ref guard = a == always ? b : b == always ? a : apply(Fn::bit_and, {a, b});
  return guard != always && exprs[guard].kind == Expr::Kind::constant && exprs[guard].number != 0 ? always : guard;
}

Ref ExprBuilder::load(int64_t buffer, DType dtype, const Affine& address, Ref guard) {
  guard = both(guard, always);
  if (never(guard)) return constant(dtype, 0);
  return add({Expr::Kind::load, dtype, buffer, address, guard == always ? std::vector<Ref>{} : std::vector{guard}});
}

Ref ExprBuilder::apply(Fn fn, std::vector<Ref> arguments, DType to) {
  const DType type = exprs[arguments.back()].dtype;
  const DType result = fn >= Fn::convert ? to : is_comparison(fn) ? i1 : type;
  std::vector<Bits> constants;
  for (const Ref argument : arguments) {
    if (exprs[argument].kind == Expr::Kind::constant) constants.push_back(exprs[argument].number);
  }
  if (constants.size() == arguments.size()) return constant(result, evaluate({fn, to}, type, constants));
  if (fn == Fn::select && exprs[arguments[0]].kind == Expr::Kind::constant) return arguments[constants[0] != 0 ? 1 : 2];
  if ((fn == Fn::select && arguments[1] == arguments[2]) || (fn >= Fn::convert && to == type)) return arguments.back();
  if (fn == Fn::bit_and && type == i1 && !constants.empty())
    return constants[0] == 0 ? constant(i1, 0) : arguments[exprs[arguments[0]].kind == Expr::Kind::constant ? 1 : 0];
  if (fn == Fn::convert && (is_half(type) || is_half(to)) && type != f32 && to != f32)
    return convert(convert(arguments[0], f32), to);
  if (fn < Fn::select && is_half(type))
    return convert(apply(fn, mapped(arguments, [&](Ref argument) { return convert(argument, f32); })), result);
  return add({.kind = Expr::Kind::apply,
              .dtype = result,
              .number = static_cast<int64_t>(fn),
              .arguments = std::move(arguments)});
}

}  // namespace tessera::detail
