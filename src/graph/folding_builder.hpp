#pragma once

#include <memory_resource>

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

namespace tessera::detail {

/// Adds ops with one result to a draft in their simplest form: folded, merged with an equal op, and outside any loop
/// that they do not depend on.
class FoldingBuilder {
public:
  /// How far out the ops of a region may reach, as depths in the draft.
  struct Reach {
    std::size_t share = 0;  ///< For an equal op to use instead.
    std::size_t hoist = 0;
  };

  FoldingBuilder(const Builder& builder, bool per_device) : builder_(builder), per_device_(per_device) {}

  Value add(const Op& op, const Values& operands);
  Value splat(const TensorType& type, Bits bits);
  /// The value of an array that is one constant everywhere.
  std::optional<Bits> splat_of(const Value& x) const;
  /// Moves a transposing `view` of `x` into the Dot that makes `x`, if one does.
  std::optional<Value> transposed_product(const View& view, const Value& x);

  /// Adds an op without simplifying it. `make` is called unless one with the same `key` and operands is in reach.
  Values shared(std::string key, const Values& operands, const std::function<Values()>& make);

  Reach reach;

private:
  template <class T>
  std::pair<const T*, Values> defined_by(const Value& x) const {
    return builder_.draft().definition<T>(x);
  }

  /// The elements of a constant that is no longer than an index vector.
  std::optional<std::vector<Bits>> few_elements(const Value& x) const;

  using Folded = std::optional<Value>;
  Folded fold(const auto& /*op*/, const Values& /*operands*/) { return std::nullopt; }
  Folded fold(const Elementwise& op, const Values& operands);
  Folded fold(const View& op, const Values& operands);
  Folded fold(const Pad& op, const Values& operands);
  Folded fold(const Reshape& op, const Values& operands);
  Folded fold(const Concatenate& op, const Values& operands);
  Folded fold(const Gather& op, const Values& operands);
  Folded fold(const Dot& op, const Values& operands);
  Folded by_identity(const Elementwise& op, const Values& operands);
  Folded narrowed_again(const Elementwise& conversion, const Value& x);
  Folded before_broadcast(const Elementwise& op, const Values& operands);
  Folded view_of_pieces(const View& op, const Concatenate& joint, const Values& pieces);

  Builder builder_;
  bool per_device_;

  // A hash table frees its entries in no order, which would scatter the allocations of all later passes.
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<std::pmr::string, std::pmr::vector<Value>> known_{&arena_};
};

}  // namespace tessera::detail
