#pragma once

// The values of a program that have an element for each query and key: what a softmax of a product is made of.

#include "graph/use_index.hpp"
#include "graph/views.hpp"

namespace tessera::detail {

/// The labels of each dimension of an array, with the major one first. A dimension of extent 1 has none.
using Labelling = std::vector<Dims>;

inline Dims flattened(const Labelling& labelling) {
  Dims all;
  for (const Dims& labels : labelling) all = joined(std::move(all), labels);
  return all;
}

/// The labelling of `shape` with the same `labels` in the same order, if each of its dimensions is a run of them.
std::optional<Labelling> relabelled(const Dims& labels, const Dims& extents, const Dims& shape);

/// The labelling of the source of a view that only rearranges.
Labelling labelling_of_source(const View& view, const Labelling& labelling);

/// Products, and all the values of their size that come from them element by element.
struct ScoreSpace {
  Dims extents;  ///< Of each label.
  Dims columns;  ///< The labels that the softmax runs along.
  std::map<Id, Labelling> members;
  std::vector<const Node*> products;  ///< The Dots that make members.
  std::vector<const Node*> readers;   ///< The other nodes that use members, in the order of the program.
  Ids returned;                       ///< The members that are results of their region.

  /// The operand of a reader that is a member, if only one is.
  std::optional<std::size_t> member_operand(const Node& reader) const;
};

/// Marks the results of Dots, and what comes from them element by element.
std::vector<bool> values_from_products(const Graph& graph);

/// Those in which some exponential is that of a softmax, and whose members are all used in one region.
std::vector<ScoreSpace> find_score_spaces(const Graph& graph, const UseIndex& index);

}  // namespace tessera::detail
