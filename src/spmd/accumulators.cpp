#include "spmd/rules.hpp"

namespace tessera::detail {
namespace {

/// Whether the result of `node` is that operand with something added.
bool adds_to(const Node& node, int64_t operand) {
  if (const auto* op = node.as<Elementwise>()) return op->fn == Fn::add || (op->fn == Fn::subtract && operand == 0);
  return node.is<Scatter>() && node.results.size() == 1 && operand == 0;
}

/// Follows result `n` of a loop's body back to the values that go into nothing else. Those that are only written into
/// an array count if that `is_added` to an accumulator in its turn, as a stack of the layers' gradients is.
void note_summands(const Region& body, int64_t n, bool is_added, Versions& versions) {
  std::set<Id> carried{body.results[n]};
  std::set<Id> added;
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    for (int64_t k = 0; k < std::ssize(node->results); ++k) {
      const Id id = node->results[k];
      const bool counts = is_added || added.contains(id) || is_addition(*node);
      if (versions.uses(id) != 1 || !(carried.contains(id) || added.contains(id))) continue;
      if (node->is<While>() && contains(accumulators_of(*node, versions), k))
        note_summands(node->regions[1], k, counts, versions);
      if (!is_addition(*node) && !only_copies(*node) && !node->is<View, Reshape, Scatter>()) continue;
      if (counts) versions.note_summand(id);
      (counts ? added : carried).insert(node->operands.begin(), node->operands.end());
    }
  }
}

}  // namespace

Dims accumulators_of(const Node& loop, const Versions& versions) {
  const Region& condition = loop.regions[0];
  const Region& body = loop.regions[1];
  // What each candidate has become so far, and its number.
  std::unordered_map<Id, int64_t> totals;
  for (int64_t n = 0; n < std::ssize(body.parameters); ++n) {
    if (versions.uses(condition.parameters[n]) == 0 && versions.uses(body.parameters[n]) == 1)
      totals.emplace(body.parameters[n], n);
  }
  for (const Node& node : body.nodes) {
    const Dims inner = node.is<While>() ? accumulators_of(node, versions) : Dims{};
    for (int64_t operand = 0; operand < std::ssize(node.operands); ++operand) {
      const auto total = totals.extract(node.operands[operand]);
      if (!total || !(adds_to(node, operand) || contains(inner, operand))) continue;
      const Id next = node.results[node.is<While>() ? operand : 0];
      if (versions.uses(next) != 1) continue;
      // The sum of two candidates is neither.
      if (!totals.emplace(next, total.mapped()).second) totals.erase(next);
    }
  }
  Dims found = sequence(std::ssize(body.results));
  std::erase_if(found, [&](int64_t n) {
    const auto total = totals.find(body.results[n]);
    return total == totals.end() || total->second != n || body.results[n] == body.parameters[n];
  });
  return found;
}

void note_summands(const Node& loop, const Dims& accumulators, Versions& versions) {
  for (const int64_t n : accumulators) note_summands(loop.regions[1], n, /*is_added=*/false, versions);
}

}  // namespace tessera::detail
