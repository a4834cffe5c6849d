#pragma once

// Weights that are split along the same axis as the batch are only stored so. Their shardings must not spread before
// that of the batch has, or the activations would be split like them and every device would get the whole batch.

#include <tessera/ir/graph.hpp>

namespace tessera::detail {

/// Dimensions are kin if factors join them. A batch is a kin that nearly all arithmetic has.
class Kinship {
public:
  using Dim = std::pair<Id, int64_t>;

  /// In the order of the program. `work` is 0 for all but products.
  void join(const Ids& values, const Factors& rule, double work);

  /// Of the dimensions that the ports split, those with an axis that also splits the batch.
  std::set<Dim> rivals_of_batch(const std::map<Dim, Axes>& annotated);

private:
  struct Product {
    std::vector<Dim> dims;
    std::vector<Dim> summed;
    double work = 0;
  };

  Dim root(Dim dim);

  std::map<Dim, Dim> parents_;
  std::vector<Product> products_;
};

}  // namespace tessera::detail
