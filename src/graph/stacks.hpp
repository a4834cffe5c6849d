#pragma once

// A loop returns a value of each trip by writing it into a stack: one slab for each trip.

#include "graph/rewriter.hpp"

namespace tessera::detail {

/// A state of a counted loop of which each trip replaces one slab, and does nothing else with it.
struct Stack {
  int64_t state = 0;
  const Node* write = nullptr;

  Id place() const { return write->operands[1]; }
  Id slab() const { return write->operands[2]; }
};

std::vector<Stack> stacks_of(const Node& loop, const Graph& graph, const UseIndex& index);

/// Whether each trip is known to write another slab.
bool writes_every_slab(const Node& loop, const Stack& stack, const Graph& graph, const UseIndex& index);

/// Whether each trip reads another slab of that state and then overwrites it for no one to see, as in the gradient of a
/// loop that stacks.
bool is_overwritten_in_vain(const Node& loop, int64_t state, const Graph& graph, const UseIndex& index);

/// Whether `node` is a gather of one whole slab of `array`.
bool reads_slab(const Node& node, Id array, const Graph& graph);

/// The value that has the same elements in the same order, and is no view.
Id origin_of(Id id, const Graph& graph, const UseIndex& index);

/// Of a gather or a scatter of one slab.
IndexingDims slab_dims(const Value& stack);
Value slab_at(const Value& stack, const Value& place);

}  // namespace tessera::detail
