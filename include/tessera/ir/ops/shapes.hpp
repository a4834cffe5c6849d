#pragma once

// Ops that make arrays or rearrange them in a way known at compile time.

#include <tessera/core/index_map.hpp>
#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

struct Constant {
  static constexpr std::string_view name = "constant";
  TensorType type;
  std::shared_ptr<const std::string> bytes;  ///< Row-major.

  static Constant scalar(DType dtype, Bits bits) {
    std::string stored(element_bytes(dtype), '\0');
    store_bits(dtype, stored.data(), bits);
    return {dtype, std::make_shared<const std::string>(std::move(stored))};
  }

  Bits element(int64_t index) const { return load_element(type.dtype(), bytes->data(), index); }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 0);
    require(std::ssize(*bytes) == type.bytes(), "a constant of {} needs {} bytes, not {}", type, type.bytes(),
            bytes->size());
    return {type};
  }

  static constexpr std::string_view no_gradient = "it has no operands";
};

struct Iota {
  static constexpr std::string_view name = "iota";
  TensorType type;
  int64_t dim = 0;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 0);
    require_dims(name, {dim}, type);
    return {type};
  }

  static constexpr std::string_view no_gradient = "it has no operands";
};

/// A broadcast, transpose, slice, reversal, pad or sliding window, or several of them at once.
struct View {
  static constexpr std::string_view name = "view";
  IndexMap map;
  Bits fill = 0;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 1);
    const TensorType result = signature.operands[0].with_shape(map.shape);
    require(std::ssize(map.reads) == signature.operands[0].rank(), "a view of {} needs one read per dimension",
            signature.operands[0]);
    Dims dims;
    for (const DimRead& read : map.reads) {
      require(read.divisor > 0 && read.offset >= -4 * limits::elements && read.offset <= 4 * limits::elements,
              "a view has a bad divisor or offset");
      dims = joined(std::move(dims), mapped(read.terms, &DimRead::Term::dim));
    }
    require_dims(name, dims, result);
    for (const DimRead& read : map.reads) {
      for (const auto& [dim, scale] : read.terms)
        require(scale != 0 && checked_product(scale, map.shape[dim] + 1) != 0, "a view has a stride of 0");
    }
    return {result};
  }

  /// A source dimension goes with the longest of the view's dimensions that move along it.
  Factors factors(const Signature& signature) const {
    Factors rule = Factors::passing(std::ssize(map.shape));
    Dims source;
    for (const DimRead& read : map.reads) {
      const auto reach = [&](DimRead::Term term) { return std::abs(term.scale) * (map.shape[term.dim] - 1); };
      const auto longest =
          std::max_element(read.terms.begin(), read.terms.end(), [&](auto a, auto b) { return reach(a) < reach(b); });
      const bool plain = read.is_plain(map.shape, signature.operands[0].extent(std::ssize(source)));
      source.push_back(read.terms.empty() ? Factors::none : longest->dim);
      if (!plain && !read.terms.empty()) rule.kinds[longest->dim] = FactorKind::window;
    }
    rule.tensors = {source, sequence(std::ssize(map.shape))};
    return rule;
  }

  /// Sums over what was broadcast, and reads the rest through the inverse map.
  void pull_back(Pullback& at) const;
};

/// Pads with its second operand. Negative amounts at the edges cut.
struct Pad {
  static constexpr std::string_view name = "pad";
  Dims low;
  Dims high;
  Dims interior;

  IndexMap reads(const Dims& source) const {
    IndexMap map = IndexMap::identity(source);
    for (std::size_t d = 0; d < source.size(); ++d) {
      map.shape[d] += low[d] + high[d] + checked_product(std::max<int64_t>(source[d] - 1, 0), interior[d]);
      map.reads[d].offset = -low[d];
      map.reads[d].divisor = interior[d] + 1;
    }
    return map;
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 2);
    const TensorType& source = signature.operands[0];
    require(signature.operands[1] == TensorType(source.dtype()), "pad of {} needs a scalar of its type, not {}", source,
            signature.operands[1]);
    require_within(name, "low amounts", low, source.rank(), -limits::elements);
    require_within(name, "high amounts", high, source.rank(), -limits::elements);
    require_within(name, "interior amounts", interior, source.rank(), 0);
    return {source.with_shape(reads(source.shape()).shape)};
  }

  /// As for a view. The second operand gets the sum of the rest.
  void pull_back(Pullback& at) const;
};

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Dims shape;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 1);
    const TensorType& source = signature.operands[0];
    const TensorType result = source.with_shape(shape);
    require(source.elements() == result.elements(), "reshape of {} to {}: the numbers of elements differ", source,
            result);
    return {result};
  }

  Factors factors(const Signature& signature) const {
    const Dims& source = signature.operands[0].shape();
    Factors rule{.tensors = {Dims(source.size(), Factors::none), Dims(shape.size(), Factors::none)}};
    for (const ReshapeGroup& group :
         product(shape) == 0 ? std::vector<ReshapeGroup>{} : reshape_groups(source, shape)) {
      const int64_t factor = rule.add(group.from.size() + group.to.size() == 2 ? FactorKind::pass : FactorKind::merged);
      for (const int64_t dim : group.from) rule.tensors[0][dim] = factor;
      for (const int64_t dim : group.to) rule.tensors[1][dim] = factor;
    }
    return rule;
  }

  /// A reshape back.
  void pull_back(Pullback& at) const;
};

struct Concatenate {
  static constexpr std::string_view name = "concatenate";
  int64_t dim = 0;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, std::max<std::size_t>(signature.operands.size(), 1));
    const TensorType& first = signature.operands[0];
    require_dims(name, {dim}, first);
    Dims shape = first.shape();
    int64_t total = 0;
    for (const TensorType& piece : signature.operands) {
      if (piece.rank() == first.rank()) shape[dim] = piece.extent(dim);
      require(piece == first.with_shape(shape), "concatenate along dimension {} of {} and {}: they differ elsewhere",
              dim, first, piece);
      total = checked_product(total + shape[dim], 1);
    }
    shape[dim] = total;
    return {first.with_shape(shape)};
  }

  Factors factors(const Signature& signature) const {
    const int64_t rank = signature.results[0].rank();
    Factors rule{Factors::passing(rank).kinds, std::vector(signature.operands.size() + 1, sequence(rank))};
    rule.kinds[dim] = FactorKind::window;
    return rule;
  }

  /// A slice for each piece.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
