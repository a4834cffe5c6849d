#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

/// Up to this length, an inner product takes less time than a score's way to memory and back.
constexpr int64_t longest_cheap_vector = 128;
/// So many scores on one device are worth a slower program.
constexpr int64_t too_many_scores = int64_t{32} << 20;
/// Each reading may need all products again, so more of them would take long to compile and to run.
constexpr std::size_t most_products = 8;
constexpr std::size_t most_readings = 32;

}  // namespace

bool is_worth_sweeping(const ScoreSpace& space, const Readings& readings, bool is_read_again, const Graph& graph,
                       const SweepCriteria& criteria) {
  if (product(pick(space.extents, space.columns)) <= most_stored_columns) return false;
  if (space.products.size() > most_products || space.readers.size() > most_readings) return false;
  // The parts of such scores must be added before anything else is done with them.
  if (std::ranges::any_of(space.products, [&](const Node* dot) { return criteria.is_sum_split(*dot); })) return false;

  int64_t longest = 1;
  for (std::size_t n = 0; n < readings.leaves.size(); ++n) {
    const Leaf& leaf = readings.leaves[n];
    const int64_t vectors = product(pick(space.extents, readings.all.labels[n]));
    if (leaf.is_matrix()) longest = std::max(longest, graph.types[leaf.id].elements() / vectors);
  }
  const auto is_crosswise = [&](const Reading& reading) { return readings.all.has_columns(reading.labels); };
  const bool repeats_products = is_read_again || std::ranges::any_of(readings.readings, is_crosswise);
  if (criteria.frugal || longest <= (repeats_products ? longest_cheap_vector : longest_swept_vector)) return true;
  return criteria.tile_elements(space.members.begin()->first) >= too_many_scores;
}

}  // namespace tessera::detail
