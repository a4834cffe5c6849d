// A plain scatter has one thread take all updates that may meet, in their order. These rewrites give each its own.

#include "gpu/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_serial_updates = 32;  ///< So few take no longer than a launch.

// Atomics on one address wait for each other, so a small table gets copies, which are then combined.
constexpr int64_t most_copies = 256;
constexpr int64_t least_copies = 4;
constexpr int64_t updates_for_each_element = 16;  ///< Of all copies together.

/// What a scatter's region does.
struct Combination {
  std::optional<Reduction> kind;  ///< With none, the last update replaces what is there.
  bool negates = false;
};

std::optional<Combination> combination_of(const Graph& graph, const Region& region) {
  if (region.parameters.size() != 2) return std::nullopt;
  if (region.results[0] == region.parameters[1]) return Combination{};
  if (const std::optional<Reduction> kind = graph.reduction_of(region)) return Combination{kind};
  const auto* function = region.nodes.size() == 1 ? region.nodes[0].as<Elementwise>() : nullptr;
  const bool subtracts = function != nullptr && function->fn == Fn::subtract &&
                         region.nodes[0].operands == region.parameters && region.nodes[0].results == region.results;
  return subtracts ? std::optional(Combination{Reduction::sum, true}) : std::nullopt;
}

Value add_scatter(const Scatter& op, const Value& table, const Value& indices, const Value& updates, const Body& body) {
  return table.draft().add(op, {table, indices, updates}, {combiner_region({table}, body)})[0];
}

/// Sorts the rows of the updates by where they go, which keeps their order otherwise. A scan then combines each run of
/// rows that meet, and the last of the run writes the table.
class SortedScatter {
public:
  SortedScatter(const Scatter& op, Value table, const Value& indices, const Value& updates)
      : op_(op), table_(std::move(table)), slices_(updates.shape()), row_dims_(op.addressing.batch) {
    const Addressing& addressing = op.addressing;
    for (int64_t d = 0; d < table_.rank(); ++d) {
      const int64_t along = addressing.along[d];
      const bool is_indexed = contains(addressing.indexed, d);
      if (is_indexed || contains(addressing.batch, along)) key_dims_.push_back(d);
      if (is_indexed && along >= 0 && !contains(row_dims_, along)) row_dims_.push_back(along);
    }
    const Dims column_dims = other_dims(std::ssize(slices_), row_dims_);
    rows_ = product(pick(slices_, row_dims_));
    no_key_ = product(pick(table_.shape(), key_dims_));
    updates_ = reshape(transpose(updates, joined(row_dims_, column_dims)), joined({rows_}, pick(slices_, column_dims)));
    by_key_ = {.indexed = key_dims_, .batch = {0}};
    for (const int64_t along : addressing.along)
      by_key_.along.push_back(contains(column_dims, along) ? index_of(column_dims, along) + 1 : -1);

    const Body before = [](const Values& v) { return Values{v[0] < v[1]}; };
    const Values sorted = sort({keys_of(indices), table_.builder().iota({i32, {rows_}})}, 0, before);
    keys_ = sorted[0];
    updates_ = take(updates_, sorted[1]);
  }

  Value result(std::optional<Reduction> kind) const {
    const Value is_last = differs_from_neighbour(1);
    const Value values = kind ? convert(running_totals(*kind), table_.dtype()) : updates_;
    return add_scatter({.addressing = by_key_, .collisions = Collisions::none}, table_, places_where(is_last), values,
                       [](const Values& pair) { return Values{pair[1]}; });
  }

private:
  /// The number of the place in the table of each row, or `no_key_` if it is dropped.
  Value keys_of(const Value& indices) const {
    const Builder& builder = table_.builder();
    const Addressing& addressing = op_.addressing;
    const Dims shape = pick(slices_, row_dims_);
    Value key = builder.full({i64, shape}, 0);
    Value applies = builder.full({i1, shape}, true);
    for (const int64_t d : key_dims_) {
      const int64_t extent = table_.extent(d);
      const int64_t along = addressing.along[d];
      Value place = along < 0 ? builder.full({i64, shape}, 0) : builder.iota({i64, shape}, index_of(row_dims_, along));
      if (const int64_t entry = index_of(addressing.indexed, d); entry >= 0) {
        const Value given = as_index(slab_at(indices, indices.rank() - 1, entry));
        const Value start = broadcast_in_dim(given, shape, sequence(given.rank()));
        place = place + start;
        applies = applies & (op_.overhangs ? (place >= 0) & (place < extent)
                                           : (start >= 0) & (start <= extent - addressing.window(d, slices_)));
      }
      key = key * extent + place;
    }
    return reshape(convert(select(applies, key, no_key_), counter_type(no_key_)), {rows_});
  }

  Value differs_from_neighbour(int64_t offset) const {
    View neighbours{IndexMap::identity(keys_.shape()), all_ones(keys_.dtype())};
    neighbours.map.reads[0].offset = offset;
    return not_equal(keys_, emit(neighbours, {keys_}));
  }

  /// The index vector of each row for which `condition` holds. The others lie outside the table.
  Value places_where(const Value& condition) const {
    Value rest = select(condition, keys_, no_key_);
    Values digits(key_dims_.size());
    for (std::size_t n = digits.size() - 1; n > 0; --n) {
      digits[n] = rest % table_.extent(key_dims_[n]);
      rest = rest / table_.extent(key_dims_[n]);
    }
    digits[0] = rest;
    return stack(digits, 1);
  }

  /// Each run starts from what the table holds.
  Value running_totals(Reduction kind) const {
    const Value is_first = differs_from_neighbour(-1);
    const Value starts = broadcast_in_dim(is_first, updates_.shape(), {0});
    const DType dtype = traits_of(table_.dtype()).computed_in;
    const Value old = emit(Gather{by_key_, updates_.shape(), Bits{0}}, {table_, places_where(is_first)});
    const Value own = convert(updates_, dtype);
    const Values terms{starts, select(starts, apply(combiner(kind), convert(old, dtype), own), own)};
    const Body within_runs = [kind](const Values& v) {
      return Values{v[0] | v[2], select(v[2], v[3], apply(combiner(kind), v[1], v[3]))};
    };
    return table_.draft().add(Scan{0}, terms, {combiner_region(terms, within_runs)})[1];
  }

  const Scatter& op_;
  Value table_;
  Dims slices_;
  Dims row_dims_;  ///< Of the updates: those along which they may meet.
  Dims key_dims_;  ///< Of the table: those that a row decides.
  int64_t rows_ = 0;
  int64_t no_key_ = 0;
  Addressing by_key_;
  Value keys_;     ///< Sorted.
  Value updates_;  ///< With one dimension for the rows, in that order.
};

class ScatterSpreader final : public Rewriter {
public:
  ScatterSpreader(const Graph& graph, const ProcessorTraits& traits, bool has_atomic_sums)
      : Rewriter(graph), traits_(traits), has_atomic_sums_(has_atomic_sums) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* given = node.as<Scatter>();
    if (given == nullptr) return copy(node, operands);
    Scatter op = *given;
    const Dims& slices = operands.back().shape();
    const Dims rivals = op.addressing.rivals(slices);
    if (rivals.empty() || op.addressing.indexed.empty()) return copy(node, operands);
    if (op.addressing.unique) {
      op.collisions = Collisions::none;
      const Values tables(operands.begin(), operands.begin() + std::ssize(node.results));
      return draft().add(op, operands, {combiner_region(tables, body_of(node.regions[0]))});
    }

    const std::optional<Combination> combination = combination_of(source(), node.regions[0]);
    const int64_t serial = product(pick(slices, rivals));
    if (!combination || serial <= most_serial_updates) return copy(node, operands);
    const Value updates = combination->negates ? -operands[2] : operands[2];
    if (combination->kind && has_atomic(*combination->kind, updates.dtype()))
      return {by_atomics(op, operands[0], operands[1], updates, *combination->kind)};
    if (rows_exceed_i32(op, slices)) return copy(node, operands);
    return {SortedScatter(op, operands[0], operands[1], updates).result(combination->kind)};
  }

  static bool rows_exceed_i32(const Scatter& op, const Dims& slices) {
    int64_t rows = product(pick(slices, op.addressing.batch));
    for (const int64_t d : op.addressing.indexed) rows *= op.addressing.window(d, slices);
    return rows > INT32_MAX;
  }

  /// OpenCL promises atomics only for integers of 32 bits.
  bool has_atomic(Reduction kind, DType dtype) const {
    const bool is_portable = traits_.family == ProcessorTraits::Family::spirv;
    if (is_float(dtype)) return has_atomic_sums_ && kind == Reduction::sum && !is_narrow_float(dtype) && !is_portable;
    return kind != Reduction::product && (bit_width(dtype) == 32 || (bit_width(dtype) == 64 && !is_portable));
  }

  Value by_atomics(Scatter op, const Value& table, const Value& indices, const Value& updates, Reduction kind) const {
    op.collisions = Collisions::atomic;
    const int64_t elements = table.type().elements();
    const int64_t copies = std::min(updates.type().elements() / updates_for_each_element / elements, most_copies);
    if (copies < least_copies) return add_scatter(op, table, indices, updates, combining(kind));

    // The index vectors get a first entry for the copy, which changes from block to block.
    Dims vectors = indices.shape();
    vectors.back() = 1;
    const int64_t vectors_in_block = ceil_div(traits_.task_instructions * product(vectors), updates.type().elements());
    const Value copy = reshape(builder().iota({i64, {product(vectors)}}) / vectors_in_block % copies, vectors);
    op.addressing.indexed = joined({0}, mapped(op.addressing.indexed, [](int64_t d) { return d + 1; }));
    op.addressing.along.insert(op.addressing.along.begin(), -1);
    const Value empty = broadcast_in_dim(identity_of(kind, table), joined({copies}, table.shape()), {});
    const Value all = concatenate({copy, as_index(indices)}, indices.rank() - 1);
    return apply(combiner(kind), table,
                 reduce_in_type(add_scatter(op, empty, all, updates, combining(kind)), kind, {0}));
  }

  const ProcessorTraits& traits_;
  bool has_atomic_sums_;
};

}  // namespace

Graph parallel_scatters(const Graph& graph, const ProcessorTraits& traits, bool has_atomic_sums) {
  return ScatterSpreader(graph, traits, has_atomic_sums).run();
}

}  // namespace tessera::detail
