#pragma once

// A gradient needs values of the forward pass, its residuals. Where those leave a loop or a manual region, they would
// have to be stored. So what they are made of leaves instead, and they are made again where they are read.

#include "graph/remaking.hpp"
#include "sweep/readings.hpp"

namespace tessera::detail {

/// The scores of one region that are worth making again.
class Residuals {
public:
  Residuals(const Region& region, const Graph& graph, const UseIndex& index)
      : graph_(graph), index_(index), outer_(captures(region)) {}

  void add(const ScoreSpace& space, const Readings& readings);
  /// For a value made of those scores, or one such as a mask that is as large and comes from smaller ones.
  std::optional<Remaking> remaking_of(Id residual) const;

private:
  bool is_large(Id id) const;
  bool is_remade(Id id) const;
  void trace(Id id, std::set<Id>& seen, Remaking& found) const;

  const Graph& graph_;
  const UseIndex& index_;
  std::set<Id> outer_;
  std::set<Id> members_;
  std::set<Id> matrices_;
  std::set<int64_t> planes_;  ///< Of each space: the elements of the least array with its rows and its columns.
};

}  // namespace tessera::detail
