#pragma once

#include <tessera/ir/control.hpp>
#include <tessera/ir/gradients/elementwise.hpp>

namespace tessera::detail {

/// Passes `g` through the maxima and minima that make `x`, the last of them first. At a tie neither side gets it.
inline void pull_back_untied(Value x, Value g, std::initializer_list<Fn> extremes, Pullback& at) {
  for (const Fn fn : extremes) {
    while (!at.operands_of(Fn::convert, x).empty()) x = at.operands_of(Fn::convert, x)[0];
    g = convert(g, x.dtype());
    const Values sides = at.operands_of(fn, x);
    if (sides.empty()) break;
    const auto beats = [&](const Value& other) { return fn == Fn::maximum ? x > other : x < other; };
    at.give(sides[1], [&] { return select(beats(sides[0]), g, 0); });
    g = select(beats(sides[1]), g, 0);
    x = sides[0];
  }
  at.give(x, [&] { return g; });
}

inline Value bessel_i1e_slope(const Value& narrow, const Value& y) {
  const Value x = convert(narrow, f64);
  const Value is_tiny = abs(x) <= std::numeric_limits<double>::epsilon();
  const Value safe = select(is_tiny, 1, x);
  const Value slope = scaled_bessel(0, abs(safe), y.dtype()) - convert(y, f64) * (sign(safe) + 1 / safe);
  return convert(select(is_tiny, 0.5, slope), y.dtype());
}

inline void KnownGradient::pull_back(Pullback& at) const {
  const Value g = at.cotangent();
  const Value y = at.result();
  const Value x = at.operands().back();
  if (at.node.operands.size() == 3 && at.wants(at.operand(1)))
    throw Unsupported("{} has no gradient for its first argument",
                      derivative == Derivative::zeta ? "zeta" : "polygamma");
  switch (derivative) {
    case Derivative::zero: return;
    case Derivative::relu: return pull_back_untied(x, g, {Fn::maximum}, at);
    case Derivative::clamp: return pull_back_untied(x, g, {Fn::minimum, Fn::maximum}, at);
    case Derivative::identity: return at.totals.add(x, g);
    case Derivative::rounded: return at.totals.add(x, reduce_precision(g, attributes[0], attributes[1]));
    case Derivative::erf_inv: return at.totals.add(x, (0.5 / std::numbers::inv_sqrtpi) * (g * exp(square(y))));
    case Derivative::digamma: return at.totals.add(x, g * polygamma(at.builder.full(x.type(), 1), x));
    case Derivative::bessel_i1e: return at.totals.add(x, g * bessel_i1e_slope(x, y));
    case Derivative::polygamma: return at.totals.add(x, g * polygamma(at.operand(1) + 1, x));
    case Derivative::zeta: {
      const Value power = at.operand(1);
      return at.totals.add(x, convert(g * -power * zeta(power + 1, x), x.dtype()));
    }
  }
}

inline void OwnGradient::pull_back(Pullback& at) const {
  const Values results = at.results();
  const Values cotangents = Replay(at.draft).run(at.node.regions[0], joined(results, at.totals.of(results)));
  for (std::size_t n = 0; n < cotangents.size(); ++n) at.give(results.size() + n, [&] { return cotangents[n]; });
}

/// Whether a few cheap ops make it from constants, as a mask is made. Such a value needs no memory.
inline bool comes_from_constants(const Draft& draft, Id id, int& nodes_left) {
  const Node* node = draft.producer(id);
  if (node == nullptr || !node->is<Constant, Iota, Elementwise, View, Reshape>() || --nodes_left < 0) return false;
  return std::ranges::all_of(node->operands,
                             [&](Id operand) { return comes_from_constants(draft, operand, nodes_left); });
}

inline void Recompute::pull_back(Pullback& at) const {
  constexpr int most_constant_nodes = 64;
  const Region& block = at.node.regions[0];
  // Behind a barrier, the compiler does not see that the block has run before. Counters stay in its sight.
  Ids hidden;
  for (const Id id : captures(block)) {
    int nodes_left = most_constant_nodes;
    const bool is_counter = at.draft.type(id).rank() == 0 && is_integer(at.draft.type(id).dtype());
    if (at.wants(id) || !(is_counter || comes_from_constants(at.draft, id, nodes_left))) hidden.push_back(id);
  }
  Replay again = Replay::repeating(at.draft);
  again.bind(hidden, optimization_barrier(at.draft.values(hidden)));

  const Values sources = at.sources();
  const Values inputs = again.copies_of(ids_of(sources));
  const auto pass_totals = [&](const Values& from, const Values& to) {
    for (std::size_t n = 0; n < from.size(); ++n) {
      if (at.totals.has(from[n])) at.totals.set(to[n], at.totals.of(from[n]));
    }
  };
  const Id first = at.draft.next_id();
  const Dims given = at.results_with_cotangents();
  const Values outputs = pick(again.run(block, {}), given);
  pass_totals(sources, inputs);
  detail::pull_back(outputs, at.totals.of(pick(at.results(), given)), inputs, first, at.totals);
  pass_totals(inputs, sources);
}

}  // namespace tessera::detail
