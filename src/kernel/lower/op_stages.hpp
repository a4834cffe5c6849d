#pragma once

#include "kernel/lower/elements.hpp"

namespace tessera::detail {

/// An op that is not fused into another, and where its results go.
struct RootOp {
  const Node& node;
  const std::vector<StoredArray>& results;
  const Sources& sources;

  const Dims& shape_of(std::size_t operand) const { return sources.graph.types[node.operands[operand]].shape(); }
  /// Of a sort: whether an operand says where the kept elements start.
  bool has_start() const { return node.operands.size() > results.size(); }
  std::vector<Ref> states(StageBuilder& builder) const {
    return mapped(sequence(std::ssize(results)), [&](int64_t n) { return builder.state(n, results[n].type.dtype()); });
  }
  /// The elements of as many operands as there are results, from `first` on.
  std::vector<Ref> elements(StageBuilder& builder, int64_t first, const Index& index) const {
    return mapped(sequence(std::ssize(results), first),
                  [&](int64_t n) { return builder.element(node.operands[n], index); });
  }
  Stage finish(StageBuilder& builder, const Index& index, const std::vector<Ref>& values, Ref guard = always) const {
    for (std::size_t n = 0; n < results.size(); ++n) builder.store(results[n], index, values[n], guard);
    return builder.finish();
  }
};

/// Loops over `shape`, of which those along `dims` are of `kind`.
inline Index loops_with(StageBuilder& builder, const Dims& shape, const Dims& dims, StageLoop::Kind kind) {
  return mapped(sequence(std::ssize(shape)), [&](int64_t d) {
    return builder.add_loop(shape[d], contains(dims, d) ? kind : StageLoop::Kind::parallel);
  });
}

/// The stages that write the results of `node` to `results`. Those of a Scatter already hold its tables.
std::vector<Stage> stages_of(const Node& node, const std::vector<StoredArray>& results, const Sources& sources,
                             const MakeBuffer& temporary);
std::vector<Stage> scatter_stages(const RootOp& root, const Scatter& op, const MakeBuffer& temporary);

/// The place in a sort's order of the first element of its results.
Affine first_kept(const RootOp& sort, StageBuilder& builder);

/// A sweep is more than one stage, and so makes its kernel itself. Requires: it has a plan.
UnboundKernel sweep_kernel(const RootOp& root, const Sweep& op, const MakeBuffer& temporary);

/// The roots of unity that the kernel of a transform reads: the real and the imaginary part of each in turn.
Constant roots_of_unity(const Fft& op, const TensorType& operand);
/// Likewise a Fourier transform. Requires: it fits a kernel.
UnboundKernel fourier_kernel(const RootOp& root, const Fft& op, const StoredArray& roots, const MakeBuffer& temporary);
int64_t flops_of(const Fft& op, const TensorType& operand);

/// A product as a sum like any other. Requires: if it resumes, it always does.
Stage as_reduction(const Stage& product);
/// A product with its operands in an order that suits registers, or else as a reduction.
Stage in_best_form(Stage product, const Backend& backend);

/// The stage that writes the value `id` to `target`.
Stage stage_of_value(Id id, const StoredArray& target, const Sources& sources);

}  // namespace tessera::detail
