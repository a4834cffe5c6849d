#pragma once

// Ops whose addresses come from data. Dynamic slices and updates are gathers and scatters with one index vector.

#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

/// Which element of a table belongs to an element of the slices, that is of a gather's result or a scatter's updates.
/// Along table dimension `d` it is the slices' index along `along[d]`, plus the start index for `d`, if there are any.
struct Addressing {
  Dims indexed;  ///< The table dimension of each entry of an index vector. Index vectors lie along the last dimension.
  Dims along;    ///< For each table dimension, a dimension of the slices, or -1.
  Dims batch;    ///< For each other dimension of the indices, the dimension of the slices.
  bool sorted = false;  ///< The program promises that the index vectors rise.
  bool unique = false;  ///< The program promises that no element of the table is addressed twice.

  int64_t window(int64_t dim, const Dims& slices) const { return along[dim] < 0 ? 1 : slices[along[dim]]; }

  /// Whether table and slices have the same index along table dimension `dim`.
  bool is_aligned(int64_t dim, const Dims& table, const Dims& slices) const {
    return !contains(indexed, dim) && along[dim] >= 0 && slices[along[dim]] == table[dim];
  }
  /// The dimensions of the slices that run over index vectors which may address the same element.
  Dims rivals(const Dims& slices) const {
    Dims dims = batch;
    std::erase_if(dims, [&](int64_t dim) { return slices[dim] == 1 || contains(along, dim); });
    return dims;
  }

  void check(std::string_view op, const TensorType& table, const TensorType& indices, const TensorType& slices) const {
    require(is_integer(indices.dtype()), "{} needs integer indices, not {}", op, indices);
    require_dims(op, indexed, table);
    require_dims(op, batch, slices);
    require(std::ssize(along) == table.rank(), "{} needs a window for each dimension of {}", op, table);
    Dims moving = along;
    std::erase(moving, -1);
    require_dims(op, moving, slices);
    require(other_dims(slices.rank(), joined(moving, batch)).empty(),
            "{}: a dimension of {} is neither window nor batch", op, slices);
    require(indices.shape() == joined(pick(slices.shape(), batch), {std::ssize(indexed)}),
            "{}: the indices {} do not fit {} with {} entries each", op, indices, slices, indexed.size());
    for (int64_t d = 0; d < table.rank(); ++d) {
      require(slices.elements() == 0 || window(d, slices.shape()) <= table.extent(d),
              "{}: a window of {} does not fit dimension {} of {}", op, window(d, slices.shape()), d, table);
      require(!contains(batch, along[d]) || is_aligned(d, table.shape(), slices.shape()),
              "{}: batching dimension {} of {} does not match the indices {}", op, d, table, indices);
    }
  }

  /// The factors of table, indices and slices. `lookup` is the kind of indexed dimensions of the table.
  Factors factors(const Dims& table, const Dims& slices, FactorKind lookup) const {
    Factors rule = Factors::passing(std::ssize(slices));
    rule.tensors = {along, joined(batch, {Factors::none}), sequence(std::ssize(slices))};
    for (int64_t d = 0; d < std::ssize(table); ++d) {
      if (is_aligned(d, table, slices)) continue;
      rule.tensors[0][d] = contains(indexed, d) ? rule.add(lookup) : Factors::none;
      if (along[d] >= 0) rule.tensors[2][along[d]] = Factors::none;
    }
    return rule;
  }
};

/// Operands: table, indices. Starts are clamped so that the window fits.
struct Gather {
  static constexpr std::string_view name = "gather";
  Addressing addressing;
  Dims shape;
  std::optional<Bits> fill{};  ///< If given, starts are not clamped, and elements outside the table read as this.

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 2);
    const TensorType result = signature.operands[0].with_shape(shape);
    TensorType table = signature.operands[0];
    if (fill && std::ssize(addressing.along) == table.rank()) {
      Dims grown = table.shape();
      for (int64_t d = 0; d < table.rank(); ++d) {
        if (contains(addressing.indexed, d) && addressing.along[d] < result.rank())
          grown[d] = std::max(grown[d], addressing.window(d, shape));
      }
      table = table.with_shape(grown);
    }
    addressing.check(name, table, signature.operands[1], result);
    return {result};
  }

  Factors factors(const Signature& signature) const {
    return addressing.factors(signature.operands[0].shape(), shape, FactorKind::reduce);
  }

  /// A scatter that adds.
  void pull_back(Pullback& at) const;
};

/// How a kernel deals with the updates of a scatter that may meet.
enum class Collisions : std::uint8_t {
  in_order,
  none,    ///< It relies on there being none.
  atomic,  ///< It takes them in any order. The region is a plain reduction.
};

/// Operands: tables, indices, updates. The region combines an element with its update. A window that is not wholly
/// inside the table is dropped.
struct Scatter {
  static constexpr std::string_view name = "scatter";
  Addressing addressing;
  bool overhangs = false;  ///< The table is one tile of a larger one, and gets its part of a window that overhangs.
  Collisions collisions = Collisions::in_order;

  Types infer(const Signature& signature) const {
    const Types& in = signature.operands;
    const auto count = std::max<std::ptrdiff_t>(std::ssize(in) / 2, 1);
    require_counts(name, signature, 2 * count + 1, 1);
    Types tables(in.begin(), in.begin() + count);
    const Types updates(in.end() - count, in.end());
    require_same_shapes(name, tables);
    require_same_shapes(name, updates);
    require(scalars_of(tables) == scalars_of(updates), "scatter of {} into {}: the element types differ", list(updates),
            list(tables));
    require_combiner(name, signature.regions[0], tables);
    Dims room = tables[0].shape();
    for (int64_t d = 0; overhangs && d < std::ssize(room) && d < std::ssize(addressing.along); ++d) {
      if (contains(addressing.indexed, d) && addressing.along[d] < updates[0].rank())
        room[d] = std::max(room[d], addressing.window(d, updates[0].shape()));
    }
    addressing.check(name, tables[0].with_shape(room), in[count], updates[0]);
    return tables;
  }

  Factors factors(const Signature& signature) const {
    const std::size_t count = signature.results.size();
    Factors rule =
        addressing.factors(signature.results[0].shape(), signature.operands.back().shape(), FactorKind::pass);
    const Dims table = rule.tensors[0];
    Dims indices = rule.tensors[1];
    Dims updates = rule.tensors[2];
    for (std::size_t n = 0; n < addressing.batch.size(); ++n) {
      const int64_t dim = addressing.batch[n];
      if (contains(table, dim)) continue;
      rule.kinds[dim] = FactorKind::reduce;
      if (!signature.regions[0].reduction) indices[n] = updates[dim] = Factors::none;
    }
    const std::vector tables(count, table);
    rule.tensors = joined(joined(joined(tables, {indices}), std::vector(count, updates)), tables);
    return rule;
  }

  /// A gather. Of updates that meet, the last one counts if they replace, and equal extremes share alike.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
