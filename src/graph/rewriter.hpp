#pragma once

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

#include "graph/use_index.hpp"

namespace tessera::detail {

/// The base of the passes that rebuild a graph node by node.
class Rewriter {
public:
  explicit Rewriter(const Graph& source) : source_(source), values_(source.types.size()) { builder_.locate({}); }
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  Graph run();

protected:
  /// What stands for the results of `node`.
  virtual Values rewrite(const Node& node, const Values& operands) = 0;

  /// The same op, with its regions rewritten.
  Values copy(const Node& node, const Values& operands);
  Values inline_region(const Region& region, const Values& arguments);
  Body body_of(const Region& region) {
    return [this, &region](const Values& arguments) { return inline_region(region, arguments); };
  }

  /// What stands for a value of the source.
  const Value& rewritten(Id id) const { return values_[id]; }
  bool is_rewritten(Id id) const { return values_[id].id() >= 0; }
  /// Rewrites a later node of the present region now, and not in its turn. Requires: its operands are rewritten.
  void rewrite_early(const Node& node);

  const Graph& source() const { return source_; }
  /// Of the source.
  const UseIndex& use_index() const { return use_index_ ? *use_index_ : use_index_.emplace(source_); }
  const Builder& builder() const { return builder_; }
  Draft& draft() const { return builder_.draft(); }

private:
  Values lookup(const Ids& ids) const {
    return mapped(ids, [&](Id id) { return values_[id]; });
  }

  void rewrite_node(const Node& node);

  const Graph& source_;
  mutable std::optional<UseIndex> use_index_;  ///< Made when it is first needed.
  Builder builder_;
  Values values_;
  std::set<const Node*> early_;
};

inline bool has_node(const Graph& graph, bool (*is_sought)(const Node&)) {
  bool found = false;
  walk(graph.body, [&](const Node& node) { found = found || is_sought(node); });
  return found;
}

/// An element of an array of indices, as `as_index` gives it.
int64_t index_value(DType dtype, Bits bits);

/// `x`, in a buffer of its own.
inline Value stored(const Value& x) { return emit(Barrier{.only_stores = true}, {x}); }

/// Dimension `dim` as `parts` rows, with `fill` after its end.
Value in_parts(const Value& x, int64_t dim, int64_t parts, Bits fill);

}  // namespace tessera::detail
