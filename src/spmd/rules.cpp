// What each op does on its tiles, beyond running as it is.

#include "spmd/rules.hpp"

#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

class Divider {
public:
  Divider(const Site& site, const Division& division) : site_(site), division_(division), tiles_(site.tiles) {
    for (std::size_t n = 0; n < site.node.operands.size(); ++n)
      operands_.push_back(site.versions.get(site.node.operands[n], division.operands[n]));
  }

  std::vector<Tile> operator()(const auto& op) { return as_divided(add(op, operands_)); }

  std::vector<Tile> operator()(const Dot& op) {
    for (const std::size_t n : {0, 1}) {
      const Dims& labels = n == 0 ? op.lhs : op.rhs;
      Dims summed = sequence(std::ssize(labels));
      std::erase_if(summed, [&](int64_t d) { return contains(op.result, labels[d]); });
      mask(n, summed, 0);
    }
    return as_divided(add(op, operands_));
  }

  /// A device has the parts of the groups that lie in its rows.
  std::vector<Tile> operator()(const RaggedDot& op) {
    if (!op.sums_rows) {
      mask(0, {1}, 0);
      mask(1, {1}, 0);
    }
    const int64_t rows = operands_[0].extent(0);
    const Value origin = tiles_.coordinate(division_.operands[0].axes(0), rows);
    for (const std::size_t n : {2, 3}) {
      mask(n, {0}, 0);
      operands_[n] = minimum(maximum(minimum(operands_[n], site_.shape_of_operand(0)[0]) - origin, 0), rows);
    }
    return as_divided(add(op, operands_));
  }

  std::vector<Tile> operator()(const Reduce& op) {
    const std::size_t count = site_.node.results.size();
    if (const auto kind = reduction()) {
      mask(0, op.dims, identity(*kind, operands_[0].dtype()));
      return as_divided({reduce_in_type(operands_[0], *kind, op.dims)});
    }
    if (division_.reduced.empty()) return as_divided(add(op, operands_));
    // With no identity to pad with, elements say whether they count. Each device's result then goes to all the others.
    const Builder& builder = tiles_.builder;
    const Body combine = skipping_invalid(body());
    const Values initial(operands_.begin() + static_cast<std::ptrdiff_t>(count), operands_.end());
    const Values inputs =
        joined({operands_.begin(), operands_.begin() + static_cast<std::ptrdiff_t>(count)}, Values{valid(op.dims)});
    const Values partials = mapped(
        reduce_with(inputs, joined(initial, {builder.full(i1, false)}), op.dims, combine), [&](const Value& partial) {
          return gathered(expand_dims(partial, 0), joined({division_.reduced}, axes_of(division_.results[0])),
                          joined({0}, site_.shape_of_result()), 0);
        });
    return as_whole(reduce_with(partials, joined(initial, {builder.full(i1, true)}), {0}, combine));
  }

  std::vector<Tile> operator()(const Scan& op) {
    const Axes& axes = division_.operands[0].axes(op.dim);
    const std::optional<Reduction> kind = reduction();
    if (axes.empty() || !kind) return as_divided(add(op, operands_));
    mask(0, {op.dim}, identity(*kind, operands_[0].dtype()));
    const Value own = add(op, operands_)[0];
    const int64_t last = op.reverse ? 0 : own.extent(op.dim) - 1;
    const Value totals = gathered(slice_in_dim(own, op.dim, last, last + 1), axes_of(division_.operands[0]),
                                  site_.shape_of_result(), op.dim);
    const Value devices = tiles_.builder.iota({i64, totals.shape()}, op.dim);
    const Value earlier = op.reverse ? devices > tiles_.coordinate(axes) : devices < tiles_.coordinate(axes);
    return as_divided(
        {apply(combiner(*kind),
               reduce_in_type(select(earlier, totals, identity_of(*kind, own)), *kind, {op.dim}, keep_dims), own)});
  }

  /// The first few of the whole are among the first few of each tile.
  std::vector<Tile> operator()(const Sort& op) {
    if (division_.reduced.empty()) return as_divided(add(op, operands_));
    const bool padded = tiles_.validity(division_.operands[0], site_.shape_of_operand(0), {op.dim}).has_value();
    const auto sorted = [&](const Values& inputs) {
      Types pairs;
      for (const Value& input : inputs) pairs.insert(pairs.end(), 2, input.dtype());
      const auto valid_first = [&](const Values& v) {
        return Values{v.end()[-2] & (~v.back() | body()({v.begin(), v.end() - 2})[0])};
      };
      return draft().add(op, inputs,
                         {draft().region(pairs, padded ? Body(valid_first) : body(), Draft::Scope::closed)});
    };
    const Values firsts = sorted(padded ? joined(operands_, {valid({op.dim})}) : operands_);
    return as_whole(sorted(mapped(firsts, [&](const Value& first) {
      return gathered(first, axes_of(division_.operands[0]), site_.shape_of_result(), op.dim);
    })));
  }

  /// Each device looks up what lies in its tile. The others contribute -0, which changes no sum.
  std::vector<Tile> operator()(Gather op) {
    weaken_promises(op.addressing, 1);
    const Dims whole = std::exchange(op.shape, division_.results[0].tile_shape(site_.shape_of_result()));
    if (division_.reduced.empty()) return as_divided(add(op, operands_));
    op.fill = from_double(operands_[0].dtype(), -0.0);
    mask(0, op.addressing.indexed, *op.fill);
    const Value last = last_starts(op.addressing, whole);
    return as_divided(add(op, {operands_[0], clamp(as_index(operands_[1]), 0, last) - origins(op.addressing)}));
  }

  std::vector<Tile> operator()(Scatter op) {
    const std::size_t indices = site_.node.results.size();
    weaken_promises(op.addressing, indices);
    if (const auto kind = reduction())
      mask(indices + 1, op.addressing.batch, neutral_part(*kind, operands_[0].dtype()));
    const Dims& indexed = op.addressing.indexed;
    op.overhangs =
        std::any_of(indexed.begin(), indexed.end(), [&](int64_t d) { return !division_.operands[0].axes(d).empty(); });
    if (op.overhangs) {
      // A tile cannot tell whether a window fits the whole table.
      const Value starts = as_index(operands_[indices]);
      const Value fits = (starts >= 0) & (starts <= last_starts(op.addressing, site_.shape_of_operand(indices + 1)));
      operands_[indices] = select(fits, starts - origins(op.addressing), -farthest_index);
    }
    return as_divided(add(op, operands_));
  }

  std::vector<Tile> operator()(const Collective& op) {
    return as_divided({lower_collective(tiles_, op, operands_[0])});
  }

  std::vector<Tile> operator()(CustomCall op) {
    const std::vector<Sharding> shardings = joined(division_.operands, division_.results);
    for (const Id id : joined<Id>(site_.node.operands, site_.node.results))
      op.whole_arrays.emplace_back(site_.graph.types[id], shardings[op.whole_arrays.size()]);
    for (std::size_t n = 0; n < op.results.size(); ++n)
      op.results[n] = op.whole_arrays[operands_.size() + n].tile_type();
    return as_divided(add(op, operands_));
  }

private:
  Draft& draft() const { return tiles_.builder.draft(); }
  std::optional<Reduction> reduction() const { return site_.graph.reduction_of(site_.node.regions[0]); }

  Body body() const { return replayed(site_.node.regions[0], draft()); }

  Values add(const Op& op, const Values& operands) const {
    const auto copy = [&](const Region& region) {
      return draft().region(site_.graph.types_of(region.parameters), body(), Draft::Scope::closed);
    };
    return draft().add(op, operands, mapped(site_.node.regions, copy));
  }

  void mask(std::size_t n, const Dims& dims, Bits fill) {
    operands_[n] = tiles_.masked({operands_[n], division_.operands[n]}, site_.shape_of_operand(n), dims, fill);
  }

  Value valid(const Dims& dims) const {
    const std::optional<Value> inside = tiles_.validity(division_.operands[0], site_.shape_of_operand(0), dims);
    return inside ? *inside : tiles_.builder.full({i1, operands_[0].shape()}, true);
  }

  /// A padded tile of the indices holds arbitrary ones, and those for a split table are clamped or sent outside.
  void weaken_promises(Addressing& addressing, std::size_t indices) const {
    const Dims& shape = site_.shape_of_operand(indices);
    for (int64_t d = 0; d < std::ssize(shape); ++d) {
      if (shape[d] % parts(division_.operands[indices].axes(d)) != 0) addressing.sorted = addressing.unique = false;
    }
    for (const int64_t d : addressing.indexed) {
      if (!division_.operands[0].axes(d).empty()) addressing.sorted = false;
    }
  }

  /// The greatest index vector at which a window fits the whole table.
  Value last_starts(const Addressing& addressing, const Dims& slices) const {
    const Dims& table = site_.shape_of_operand(0);
    const auto last = [&](int64_t d) { return tiles_.builder.full(i64, table[d] - addressing.window(d, slices)); };
    return stack(mapped(addressing.indexed, last), 0);
  }

  /// Where this device's tile of the table starts, as an index vector.
  Value origins(const Addressing& addressing) const {
    return stack(
        mapped(addressing.indexed,
               [&](int64_t d) { return tiles_.coordinate(division_.operands[0].axes(d), operands_[0].extent(d)); }),
        0);
  }

  /// The devices' `local` side by side along `dim`. It is otherwise a tile of an array of `shape` that `axes` split.
  Value gathered(const Value& local, std::vector<Axes> axes, Dims shape, int64_t dim) const {
    shape[dim] = local.extent(dim) * parts(axes[dim]);
    const Tile tile{local, tiles_.split(axes)};
    axes[dim].clear();
    return tiles_.reshard(tile, shape, tiles_.split(axes));
  }

  std::vector<Tile> as_divided(const Values& results) const {
    return mapped(sequence(std::ssize(division_.results)),
                  [&](int64_t n) { return Tile{results[n], division_.results[n]}; });
  }

  /// For results that are already combined across devices.
  std::vector<Tile> as_whole(const Values& results) const {
    return mapped(as_divided(results),
                  [&](const Tile& tile) { return Tile{tile.local, tiles_.split(axes_of(tile.sharding))}; });
  }

  const Site& site_;
  const Division& division_;
  TileBuilder& tiles_;
  Values operands_;
};

}  // namespace

Body replayed(const Region& region, Draft& draft) {
  return [&region, &draft](const Values& arguments) {
    std::unordered_map<Id, Value> values;
    for (std::size_t n = 0; n < arguments.size(); ++n) values[region.parameters[n]] = arguments[n];
    const auto lookup = [&](const Ids& ids) { return mapped(ids, [&](Id id) { return values.at(id); }); };
    for (const Node& node : region.nodes) {
      if (!node.is<Elementwise, Constant>())
        throw Unsupported("a combiner or comparator must have elementwise ops alone");
      values[node.results[0]] = draft.add(node.op, lookup(node.operands))[0];
    }
    return lookup(region.results);
  };
}

std::vector<Tile> divide_op(const Site& site, const Division& division) {
  const auto* joint = site.node.as<Concatenate>();
  if (joint != nullptr && !division.results[0].axes(joint->dim).empty())
    return {exchange_pieces(site, division.results[0])};
  Divider divider(site, division);
  return site.node.op.visit([&](const auto& op) { return divider(op); });
}

}  // namespace tessera::detail
