#pragma once

// A softmax subtracts its maximum only so that nothing overflows. The result does not depend on it, so its gradient is
// zero, and to compute that would cost time, traffic and digits. A text from JAX does not say so, but algebra does.

#include <tessera/ir/gradients/tape.hpp>

namespace tessera::detail {

/// Follows the effect of one value, the shift, through a tape.
class ShiftFollower {
public:
  ShiftFollower(Draft& draft, const Tape& tape, const Ids& outputs)
      : draft_(draft), tape_(tape), outputs_(outputs.begin(), outputs.end()) {
    for (std::size_t n = 0; n < tape.nodes().size(); ++n) {
      for (const Id source : tape.sources_of(tape.nodes()[n])) users_.emplace(source, n);
    }
  }

  /// The values that are broadcast and subtracted, and on which no output depends after all.
  Ids idle_shifts() {
    std::set<Id> shifts;
    for (const Node& node : tape_.nodes()) {
      if (!node.is<Elementwise>() || node.as<Elementwise>()->fn != Fn::subtract) continue;
      const Id shift = unviewed(node.operands[1]);
      if (tape_.is_active(shift) && draft_.type(shift).elements() < draft_.type(node.results[0]).elements())
        shifts.insert(shift);
    }
    std::erase_if(shifts, [&](Id shift) { return !cancels(shift); });
    return {shifts.begin(), shifts.end()};
  }

private:
  /// When the shift grows by `s`, a value grows by `weight * s`, or by the factor `exp(weight * s)`.
  struct Effect {
    bool scales = false;
    int64_t weight = 1;
    Dims dims{};  ///< Of the value: the one for each dimension of the shift, apart from those of extent 1.
    bool operator==(const Effect&) const = default;
  };
  using Known = std::optional<Effect>;

  Id unviewed(Id id) const {
    const Node* node = draft_.producer(id);
    return node != nullptr && node->is<View, Reshape>() ? unviewed(node->operands[0]) : id;
  }

  bool cancels(Id shift) {
    effects_.clear();
    std::set<std::size_t> waiting;
    const auto note = [&](Id id, const Effect& effect) {
      if (effect.weight == 0) return true;
      effects_.emplace(id, effect);
      for (auto [user, end] = users_.equal_range(id); user != end; ++user) waiting.insert(user->second);
      return !outputs_.contains(id);
    };
    Dims dims = sequence(draft_.type(shift).rank());
    std::erase_if(dims, [&](int64_t d) { return draft_.type(shift).extent(d) == 1; });
    if (!note(shift, {.dims = dims})) return false;
    while (!waiting.empty()) {
      const Node& node = tape_.nodes()[waiting.extract(waiting.begin()).value()];
      const Known effect = through(node);
      if (!effect || !note(node.results[0], *effect)) return false;
    }
    return true;
  }

  Known effect_on(Id id) const { return effects_.contains(id) ? Known(effects_.at(id)) : std::nullopt; }

  /// `place` gives the new dimension for each, or -1 if that is lost.
  static Known moved(Known effect, const std::function<int64_t(int64_t)>& place) {
    if (effect) effect->dims = mapped(effect->dims, place);
    return effect && !contains(effect->dims, -1) ? effect : std::nullopt;
  }

  /// Of a sum, or with `scales` of a product. The second operand counts `sign` times.
  static Known combined(const Known& a, const Known& b, bool scales, int64_t sign) {
    if ((a && a->scales != scales) || (b && b->scales != scales) || (a && b && a->dims != b->dims)) return std::nullopt;
    if (!b) return a;
    return Effect{scales, (a ? a->weight : 0) + sign * b->weight, b->dims};
  }

  Known through(const Node& node) const {
    if (node.results.size() != 1 || node.operands.empty()) return std::nullopt;
    if (is_complex(draft_.type(node.operands.back()).dtype())) return std::nullopt;
    if (const auto* op = node.as<Elementwise>()) return through_function(op->fn, node);
    if (const auto* op = node.as<Dot>()) return through_product(*op, node);
    Known effect = effect_on(node.operands[0]);
    if (node.is<Constrain>()) return effect;
    const Dims& source = draft_.type(node.operands[0]).shape();
    if (const auto* op = node.as<View>(); op != nullptr && !op->map.may_miss(source)) {
      return moved(effect, [&](int64_t d) {
        const DimRead& read = op->map.reads[d];
        return read.is_plain(op->map.shape, source[d]) ? read.terms[0].dim : -1;
      });
    }
    if (const auto* op = node.as<Reshape>()) {
      Dims places(source.size(), -1);
      for (const ReshapeGroup& group : reshape_groups(source, op->shape)) {
        if (group.from.size() + group.to.size() == 2) places[group.from[0]] = group.to[0];
      }
      return moved(effect, [&](int64_t d) { return places[d]; });
    }
    const bool is_plain_sum = node.is<Reduce>() && draft_.scalar(node.operands[1]) == Bits{0} &&
                              draft_.program.graph.reduction_of(node.regions[0]) == Reduction::sum;
    if (!is_plain_sum || !effect || !effect->scales) return std::nullopt;
    const Dims kept = other_dims(std::ssize(source), node.as<Reduce>()->dims);
    return moved(effect, [&](int64_t d) { return index_of(kept, d); });
  }

  /// A mask may choose what no factor changes, or no sum.
  Known through_select(const Node& node) const {
    const Known a = effect_on(node.operands[1]);
    const Known b = effect_on(node.operands[2]);
    if (a && b) return a == b ? a : std::nullopt;
    const Known either = a ? a : b;
    const std::optional<double> other = constant_in(draft_.value(node.operands[a ? 2 : 1]));
    return either && other && (either->scales ? *other == 0 : std::isinf(*other)) ? either : std::nullopt;
  }

  Known through_function(Fn fn, const Node& node) const {
    if (fn == Fn::select) return through_select(node);
    const Known a = effect_on(node.operands[0]);
    const Known b = effect_on(node.operands.back());
    if (fn == Fn::multiply || fn == Fn::divide) return combined(a, b, /*scales=*/true, fn == Fn::divide ? -1 : 1);
    if (fn == Fn::add || fn == Fn::subtract)
      return a && a->scales && a == b ? a : combined(a, b, /*scales=*/false, fn == Fn::subtract ? -1 : 1);
    if (!a) return std::nullopt;
    if (fn == Fn::convert || (a->scales && (fn == Fn::abs || fn == Fn::negate))) return a;
    if (fn == Fn::negate) return Effect{false, -a->weight, a->dims};
    if (fn == (a->scales ? Fn::log : Fn::exp)) return Effect{!a->scales, a->weight, a->dims};
    return std::nullopt;
  }

  Known through_product(const Dot& op, const Node& node) const {
    const Known a = moved(effect_on(node.operands[0]), [&](int64_t d) { return op.lhs[d]; });
    const Known b = moved(effect_on(node.operands[1]), [&](int64_t d) { return op.rhs[d]; });
    Known both = combined(a, b, /*scales=*/true, 1);
    if (both && both->weight == 0) return both;
    return moved(both, [&](int64_t label) { return index_of(op.result, label); });
  }

  Draft& draft_;
  const Tape& tape_;
  std::set<Id> outputs_;
  std::unordered_multimap<Id, std::size_t> users_;  ///< By their places on the tape.
  std::unordered_map<Id, Effect> effects_;
};

}  // namespace tessera::detail
