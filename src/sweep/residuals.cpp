#include "sweep/residuals.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_nodes = 1024;  ///< That are run again for one residual, apart from members.

}  // namespace

void Residuals::add(const ScoreSpace& space, const Readings& readings) {
  for (const auto& [id, labelling] : space.members) members_.insert(id);
  for (const Node* dot : space.products) matrices_.insert(dot->operands.begin(), dot->operands.end());
  const int64_t longest_row = readings.all.rows.empty() ? 1 : space.extents[readings.all.rows[0]];
  planes_.insert(longest_row * product(pick(space.extents, space.columns)));
}

bool Residuals::is_large(Id id) const {
  return std::ranges::any_of(planes_, [&](int64_t plane) { return graph_.types[id].elements() % plane == 0; });
}

bool Residuals::is_remade(Id id) const {
  const Node* node = index_.producer(id);
  if (node == nullptr || matrices_.contains(id)) return false;
  return node->is<Iota, Constant>() || (node->is<Elementwise, View, Reshape, Concatenate>() && is_large(id));
}

void Residuals::trace(Id id, std::set<Id>& seen, Remaking& found) const {
  if (!seen.insert(id).second) return;
  if (outer_.contains(id)) {
    found.outer.push_back(id);
  } else if (members_.contains(id) || (seen.size() <= most_nodes && is_remade(id))) {
    for (const Id operand : index_.producer(id)->operands) trace(operand, seen, found);
    found.nodes.push_back(index_.producer(id));
  } else {
    found.inner.push_back(id);
  }
}

std::optional<Remaking> Residuals::remaking_of(Id residual) const {
  if (!is_large(residual)) return std::nullopt;
  Remaking found{residual};
  std::set<Id> seen;
  trace(residual, seen, found);
  const auto is_smaller = [&](Id id) { return graph_.types[id].elements() < graph_.types[residual].elements(); };
  const bool has_scores = std::ranges::any_of(seen, [&](Id id) { return members_.contains(id); });
  return has_scores || std::ranges::all_of(found.inner, is_smaller) ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace tessera::detail
