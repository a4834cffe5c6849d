#pragma once

// The algebra of softmax: which sum of which sweep gives a reading, and what is left to do for each row.
//
// With `m` the greatest score of a row, a sum of `exp(s - x) f` is `exp(m - x)` times that of `exp(s - m) f`. A running
// sweep finds the second together with `m`, before `x` is known, and factors that are the same along the row can wait
// too.

#include "sweep/readings.hpp"

namespace tessera::detail {

/// The readings with the same key can share a sweep.
struct SweepKey {
  int64_t score = 0;
  bool is_running = false;
  auto operator<=>(const SweepKey&) const = default;
};

/// A term that does not change along a row, by which its sum is multiplied or divided.
struct RowFactor {
  int64_t term = 0;
  Fn fn = Fn::multiply;
  bool is_gated = false;  ///< Whether it comes before a choice between the product and 0.
};

/// What turns the mean of a running sweep into a reading.
struct Scaling {
  Dims shifts;  ///< The `x`, in the order in which they are subtracted.
  std::vector<RowFactor> factors;
  std::optional<int64_t> projection{};  ///< The matrix of the rows with which the mean's inner product is taken.
};

struct Recipe {
  SweepKey key;
  std::optional<Sweep::Sum> sum{};  ///< None for a maximum, and for a sum of the weights alone.
  std::optional<Scaling> scaling{};
  /// Counts the elements that are not replaced by 0, as dropout does. A row without any is 0 at any scale.
  std::optional<Sweep::Sum> count{};

  std::vector<Sweep::Sum> sums() const {
    std::vector<Sweep::Sum> all;
    for (const std::optional<Sweep::Sum>& any : {sum, count}) {
      if (any) all.push_back(*any);
    }
    return all;
  }
};

/// Whether both are sums of the same, whatever their types and the order of their labels.
bool is_same_sum(const Sweep& op, const Sweep::Sum& a, const Sweep::Sum& b);

/// The recipe of each reading. Adds the terms that they need.
std::vector<Recipe> find_recipes(Readings& readings, const UseIndex& index);

}  // namespace tessera::detail
