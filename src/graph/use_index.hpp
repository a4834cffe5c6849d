#pragma once

#include <set>
#include <span>

#include <tessera/ir/graph.hpp>

namespace tessera::detail {

/// Which node makes each value of a graph, and which use it. The graph must outlive it, unchanged.
/// For a graph that is being built, there is `Draft::producer`.
class UseIndex {
public:
  explicit UseIndex(const Graph& graph);

  /// Null for a parameter.
  const Node* producer(Id id) const { return producers_[id]; }
  /// The op that makes the value, if it is a `T`.
  template <class T>
  const T* made_by(Id id) const {
    return producers_[id] != nullptr ? producers_[id]->as<T>() : nullptr;
  }

  /// The nodes that have it as an operand, once for each time, in the order of the program.
  std::span<const Node* const> users(Id id) const {
    return std::span(users_).subspan(first_users_[id], first_users_[id + 1] - first_users_[id]);
  }
  /// How often it is an operand or the result of a region.
  int64_t uses(Id id) const { return std::ssize(users(id)) + returns_[id]; }
  /// Whether it is the result of a region.
  bool is_returned(Id id) const { return returns_[id] > 0; }

private:
  std::vector<const Node*> producers_;
  std::vector<const Node*> users_;  ///< Of one value after another.
  std::vector<std::int32_t> first_users_;
  std::vector<std::int32_t> returns_;
};

}  // namespace tessera::detail
