#pragma once

// Attention, and whatever else sums a softmax of products, without its scores in memory.

#include <tessera/ir/program.hpp>

namespace tessera::detail {

/// What decides whether scores are worth computing again. The functions are called only where that is in doubt.
struct SweepCriteria {
  std::function<int64_t(Id)> tile_elements;           ///< Of a value, on one device.
  std::function<bool(const Node& dot)> is_sum_split;  ///< Whether devices share the sums of a product.
  bool frugal = false;
};

/// Where a softmax runs along a concatenation of scores, takes its pieces one by one. Nothing if none does.
std::optional<Graph> split_joined_scores(const Graph& graph, const SweepCriteria& criteria);

/// Where a loop stacks the scores of its trips for a later one, has it stack what they are made of, and has the later
/// one make them again. Nothing if there is no such loop.
std::optional<Graph> recompute_stacked_scores(const Graph& graph, const SweepCriteria& criteria);

/// The same where one manual region returns scores for another.
std::optional<Graph> recompute_returned_scores(const Graph& graph, const SweepCriteria& criteria);

/// Rewrites the reductions and products of a softmax's scores as Sweeps, where nothing else needs those scores.
/// Nothing if there are none. Requires: an expanded and simplified graph.
std::optional<Graph> find_sweeps(const Graph& graph, const SweepCriteria& criteria);

/// Has each sweep with whole rows give the result of a plain softmax itself, with no op after it. Nothing if none can.
/// Requires: a simplified graph, whose sweeps have their plans.
std::optional<Graph> finish_softmax_means(const Graph& graph);

}  // namespace tessera::detail
