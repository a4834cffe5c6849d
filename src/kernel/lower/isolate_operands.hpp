#pragma once

#include "graph/rewriter.hpp"

namespace tessera::detail {

/// The base of the passes that keep what a product reads many times from being fused into it, and so computed as often.
class OperandIsolator : public Rewriter {
public:
  using Rewriter::Rewriter;

  /// The graph with each operand of a product as `isolated` gives it.
  Graph isolate_all();

protected:
  struct Operand {
    const Dot& op;
    const Values& both;
    const Dims& extents;  ///< Of the labels.
    Id source;            ///< In the graph that is being rewritten.
    const Value& value;
    const Dims& labels;
    bool is_reused;  ///< So often that it pays to compute it once.
  };
  virtual Value isolated(const Operand& operand) = 0;

  /// The view that `x` is, if any, and its source.
  std::pair<const View*, Value> view_of(const Value& x) const;
  /// Whether `x` is a sliding window, as a convolution's input is.
  bool slides(const Value& x) const;
  /// `x` as a strided window of a buffer.
  Value addressable(const Value& x);
  /// `x` as a window of a buffer of `dtype`.
  Value converted(const Value& x, DType dtype);

private:
  Values rewrite(const Node& node, const Values& operands) override;
  Value stored_once(const Value& x, DType dtype);
  bool is_dynamic_slice(const Value& x) const;

  std::map<std::pair<Id, DType>, Value> stored_;
};

}  // namespace tessera::detail
