// The kernel of a sweep, for any processor:
//
//   for each of the task's tiles of rows
//     sums = 0
//     for each tile of columns that is not hidden
//       the products of the rows with the columns
//       in a running sweep: the scores, the rows' new maxima, and the sums scaled down to those
//       the terms
//       sums += the terms, or their products with the values
//     store the sums

#include "kernel/lower/sweep_loops.hpp"
#include "kernel/lower/sweep_operands.hpp"
#include "kernel/lower/sweep_sizes.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;
using Use = SweepOperands::Use;

/// A sum, or some of its features, while it is being added up.
struct Accumulator {
  Sweep::Sum sum;
  int64_t result;
  int64_t first_feature;
  StoredArray array;  ///< For each row of the tile, or each of all columns; and each feature.
};

/// What a running sweep has for each row of the tile.
struct Maxima {
  StoredArray so_far;
  StoredArray of_tile;
  StoredArray shifts;
  StoredArray scales;  ///< By which the last tile has lowered the earlier weights.
};

class SweepKernel {
public:
  SweepKernel(const RootOp& root, const Sweep& op, const MakeBuffer& temporary)
      : root_(root), op_(op), dtype_(op.dtype()), tile_(root, op, temporary), tiles_(tile_.tiles), operands_(tile_) {
    add_planes();
    const auto per_row = [&] { return tile_.add_local(dtype_, {tiles_.rows}); };
    if (op.is_running) {
      maxima_ = Maxima{per_row(), per_row(), per_row(), per_row()};
      add_accumulators(
          {.term = summed_terms(op)[0], .labels = op.row_labels(), .dtype = dtype_, .kind = Sweep::Sum::Kind::mean},
          total_result);
    }
    for (int64_t n = 0; n < std::ssize(op.sums); ++n) add_accumulators(op.sums[n], op.first_sum() + n);
  }

  UnboundKernel build() {
    Statements rows = operands_.pack_rows();
    if (maxima_) rows.emplace_back(fill(maxima_->so_far, -HUGE_VAL));
    for (const Accumulator& own : of_rows_) rows.emplace_back(fill(own.array, 0));
    const std::optional<StoredArray> maxima = maxima_ ? std::optional(maxima_->so_far) : std::nullopt;
    rows = joined(std::move(rows), for_column_tiles(tile_, maxima, one_tile()));
    if (maxima) rows.emplace_back(store_maxima(*maxima));
    for (const Accumulator& own : of_rows_) rows.emplace_back(store_sum(own));

    Statements body;
    for (const Accumulator& own : of_columns_) body.emplace_back(fill(own.array, 0));
    body = joined(std::move(body), for_row_tiles(tile_, std::move(rows)));
    for (const Accumulator& own : of_columns_) body.emplace_back(store_sum(own));
    return {tile_.grid, std::move(body), tile_.locals};
  }

private:
  static constexpr int64_t total_result = 1;

  /// A stage's loops over the rows and the columns of the tile.
  struct Places : StageBuilder {
    explicit Places(const SweepTile& tile, Kind rows = Kind::parallel, Kind columns = Kind::parallel)
        : StageBuilder(tile.root.sources),
          i(add_loop(tile.tiles.rows, rows)),
          j(add_loop(tile.tiles.columns, columns)) {}

    Ref at(const StoredArray& plane) { return load_from(plane, {i, j}, always); }
    Ref of_row(const StoredArray& array) { return load_from(array, {i}, always); }

    Affine i;
    Affine j;
  };

  Ref number(ExprBuilder& builder, double value) const { return builder.constant(dtype_, from_double(dtype_, value)); }

  /// Only an infinite score is above its shift. It weighs 1 here, which makes the code shorter.
  Ref weight_of(ExprBuilder& builder, Ref score, Ref shift) const {
    return builder.apply(
        Fn::exp, {builder.apply(Fn::minimum, {builder.apply(Fn::subtract, {score, shift}), number(builder, 0)})});
  }

  /// The scores and then the terms take the places of the products, element by element.
  void add_planes() {
    std::vector<StoredArray> usable;
    for (int64_t n = 0; n < std::ssize(op_.terms); ++n) {
      if (op_.terms[n].kind != Term::Kind::product) continue;
      products_.emplace(n, tile_.add_plane(op_.terms[n].dtype));
      if (op_.terms[n].dtype == dtype_) usable.push_back(products_.at(n));
    }
    if (usable.empty() || keeps_products(op_)) usable.insert(usable.begin(), tile_.add_plane(dtype_));
    scores_ = usable[0];
    for (const int64_t term : summed_terms(op_))
      terms_.emplace(term, terms_.size() < usable.size() ? usable[terms_.size()] : tile_.add_plane(dtype_));
  }

  void add_accumulators(const Sweep::Sum& sum, int64_t result) {
    const int64_t width = sum.values ? root_.shape_of(*sum.values).back() : 1;
    const bool is_crosswise = op_.is_crosswise(sum);
    for (int64_t first = 0; first < width; first += tiles_.features) {
      const Dims shape{is_crosswise ? tile_.column_tiles * tiles_.columns : tiles_.rows,
                       std::min(tiles_.features, width - first)};
      const StoredArray array = tile_.add_local(dtype_, shape, is_crosswise ? Dims{0, 1} : tile_.plane_order());
      (is_crosswise ? of_columns_ : of_rows_).push_back({sum, result, first, array});
    }
  }

  Stage fill(const StoredArray& array, double value) const {
    StageBuilder builder(root_.sources);
    builder.store(array, builder.add_loops(array.type.shape()), number(builder, value));
    return builder.finish();
  }

  Statements one_tile() const {
    Statements body = operands_.pack_columns();
    const auto append = [&](const Statements& more) { body.insert(body.end(), more.begin(), more.end()); };
    append(by_visibility(tile_, [&](Visibility visibility) { return operands_.pack_column_matrices(visibility); }));
    for (const auto& [term, plane] : products_) body.emplace_back(multiply(op_.terms[term], plane));
    if (maxima_) {
      append(by_visibility(tile_, [&](Visibility visibility) { return find_scores(visibility); }));
      append({find_maxima(*maxima_), raise_maxima(*maxima_)});
      append(find_terms(Visibility::masked));
    } else {
      append(by_visibility(tile_, [&](Visibility visibility) { return find_terms(visibility); }));
    }
    for (const Accumulator& own : joined(of_rows_, of_columns_)) {
      if (own.sum.is_mean() && own.sum.values) body.emplace_back(rescale(own));
      body.emplace_back(own.sum.values ? add_weighted(own) : add_terms(own));
    }
    return body;
  }

  /// Makes `builder`'s stage the product of two operands into `target`.
  Stage finish_product(StageBuilder& builder, std::array<Ref, 2> factors, const StoredArray& target,
                       const Index& index) const {
    const DType dtype = target.type.dtype();
    builder.stage.kind = Stage::Kind::product;
    builder.stage.initial = {builder.constant(dtype, 0)};
    builder.stage.next = {builder.convert(factors[0], dtype), builder.convert(factors[1], dtype)};
    builder.store(target, index, builder.state(0, dtype));
    return builder.finish();
  }

  Stage multiply(const Term& term, const StoredArray& plane) const {
    Places builder(tile_);
    const Affine k = builder.add_loop(root_.shape_of(term.arguments[0]).back(), Kind::reduced);
    const Ref of_row = operands_.vector_element(builder, term.arguments[0], Use::product, builder.i, k);
    const Ref of_column = operands_.vector_element(builder, term.arguments[1], Use::product, builder.j, k);
    const Stage stage = finish_product(builder, {of_row, of_column}, plane, {builder.i, builder.j});
    return tiles_.has_few_rows ? as_reduction(stage) : in_best_form(stage, root_.sources.backend);
  }

  /// The operands and the products at a place. Where masks hide it, what is not finite and comes from the column is 0.
  SweepTile::Leaves leaves_at(Places& builder, Visibility visibility) const {
    const SweepTile::Leaves as_they_are = [this, &builder](const Term& term, int64_t number) {
      return term.kind == Term::Kind::product ? builder.at(products_.at(number))
                                              : operands_.element(builder, term.arguments[0], builder.i, builder.j);
    };
    if (visibility == Visibility::whole || tile_.plan.masks.empty()) return as_they_are;
    const std::vector<bool> is_in_mask = terms_under(op_.terms, mapped(tile_.plan.masks, &Mask::condition));
    const std::vector<bool> is_in_score = terms_under(op_.terms, {op_.score});
    return [=, this, &builder](const Term& term, int64_t number) {
      const Ref value = as_they_are(term, number);
      if (!is_float(term.dtype) || is_in_mask[number] || !tile_.has_columns(term.arguments.back())) return value;
      // An infinity that goes into the score may be a mask of its own.
      const bool may_be_infinite = term.kind == Term::Kind::operand && is_in_score[number];
      const Ref is_harmless = may_be_infinite ? builder.apply(Fn::eq, {value, value}) : is_finite(builder, value);
      return zero_unless(builder, builder.apply(Fn::bit_or, {tile_.is_visible(builder, as_they_are), is_harmless}),
                         value);
    };
  }

  /// Those that a stage reads for `terms`.
  Statements pack_planes(const Dims& terms, Visibility visibility) const {
    Places builder(tile_);
    Dims read;
    const auto note = [&](const Term& term, int64_t number) {
      read.push_back(number);
      return builder.state(number, term.dtype);
    };
    tile_.evaluate(builder, terms, note, visibility);
    std::erase_if(read, [&](int64_t term) { return op_.terms[term].kind == Term::Kind::weight; });
    if (visibility == Visibility::masked && !read.empty())
      read = joined(read, mapped(tile_.plan.masks, &Mask::condition));
    return operands_.pack_planes(read);
  }

  Statements find_scores(Visibility visibility) const {
    Places builder(tile_);
    const SweepTile::Leaves leaves = leaves_at(builder, visibility);
    Ref score = tile_.evaluate(builder, {op_.score}, leaves, visibility)[0];
    if (visibility == Visibility::masked) {
      const Ref is_number = builder.apply(Fn::lt, {score, number(builder, HUGE_VAL)});
      const Ref counts = tile_.plan.masks.empty()
                             ? builder.constant(i1, 1)
                             : builder.apply(Fn::bit_or, {tile_.is_visible(builder, leaves), is_number});
      score = builder.apply(Fn::select, {zero_unless(builder, tile_.has_column(builder, builder.j), counts), score,
                                         number(builder, -HUGE_VAL)});
    }
    builder.store(scores_, {builder.i, builder.j}, score);
    return joined(pack_planes({op_.score}, visibility), {builder.finish()});
  }

  Stage find_maxima(const Maxima& maxima) const {
    Places builder(tile_, Kind::parallel, Kind::reduced);
    builder.store(maxima.of_tile, {builder.i}, builder.reduce(Reduction::max, builder.at(scores_)));
    return builder.finish();
  }

  Stage raise_maxima(const Maxima& maxima) const {
    StageBuilder builder(root_.sources);
    const Index row{builder.add_loop(tiles_.rows)};
    const auto shift_of = [&](Ref maximum) {
      const Ref not_too_low = builder.apply(Fn::maximum, {maximum, number(builder, -largest_finite(dtype_))});
      return builder.apply(Fn::minimum, {not_too_low, number(builder, largest_finite(dtype_))});
    };
    const Ref before = builder.load_from(maxima.so_far, row, always);
    const Ref now = builder.apply(Fn::maximum, {before, builder.load_from(maxima.of_tile, row, always)});
    builder.store(maxima.so_far, row, now);
    builder.store(maxima.shifts, row, shift_of(now));
    builder.store(maxima.scales, row, weight_of(builder, shift_of(before), shift_of(now)));
    return builder.finish();
  }

  Statements find_terms(Visibility visibility) const {
    Places builder(tile_);
    const SweepTile::Leaves leaves = leaves_at(builder, visibility);
    const auto with_weight = [&](const Term& term, int64_t number) {
      if (term.kind != Term::Kind::weight) return leaves(term, number);
      if (!maxima_) return builder.apply(Fn::exp, tile_.evaluate(builder, {op_.score}, leaves, visibility));
      return weight_of(builder, builder.at(scores_), builder.of_row(maxima_->shifts));
    };
    const Dims terms = summed_terms(op_);
    const std::vector<Ref> values = tile_.evaluate(builder, terms, with_weight, visibility);
    for (std::size_t n = 0; n < terms.size(); ++n) {
      // The weights of a running sweep are 0 outside already.
      const bool may_leave = visibility == Visibility::masked && (!maxima_ || n > 0);
      const Ref has_row = may_leave && !of_columns_.empty() ? tile_.has_row(builder, builder.i) : always;
      const Ref inside = may_leave ? builder.both(has_row, tile_.has_column(builder, builder.j)) : always;
      builder.store(terms_.at(terms[n]), {builder.i, builder.j}, zero_unless(builder, inside, values[n]));
    }
    return joined(pack_planes(maxima_ ? terms : joined(terms, {op_.score}), visibility), {builder.finish()});
  }

  /// What an accumulator holds, at the scale of the present tile's weights.
  Ref earlier(StageBuilder& builder, const Accumulator& own, const Index& index) const {
    const Ref held = builder.load_from(own.array, index, always);
    if (!own.sum.is_mean()) return held;
    return builder.apply(Fn::multiply, {held, builder.load_from(maxima_.value().scales, {index[0]}, always)});
  }

  Stage rescale(const Accumulator& own) const {
    StageBuilder builder(root_.sources);
    const Index index = builder.add_loops(own.array.type.shape());
    builder.store(own.array, index, earlier(builder, own, index));
    return builder.finish();
  }

  Places places_of_sum(const Accumulator& own) const {
    return op_.is_crosswise(own.sum) ? Places(tile_, Kind::reduced, Kind::parallel)
                                     : Places(tile_, Kind::parallel, Kind::reduced);
  }
  Affine place_in(const Accumulator& own, Places& builder) const {
    return op_.is_crosswise(own.sum) ? tile_.column(builder, builder.j) : builder.i;
  }

  Stage add_terms(const Accumulator& own) const {
    Places builder = places_of_sum(own);
    const Index index{place_in(own, builder), {}};
    const Ref added = builder.reduce(Reduction::sum, builder.at(terms_.at(own.sum.term)));
    builder.store(own.array, index, builder.apply(Fn::add, {earlier(builder, own, index), added}));
    return builder.finish();
  }

  Stage add_weighted(const Accumulator& own) const {
    Places builder = places_of_sum(own);
    const Affine feature = builder.add_loop(own.array.type.extent(1));
    const Affine along = op_.is_crosswise(own.sum) ? builder.i : builder.j;
    const Ref value =
        operands_.vector_element(builder, own.sum.values.value(), Use::values, along, feature + own.first_feature);
    const Ref term = builder.at(terms_.at(own.sum.term));
    builder.stage.resumes = always;
    return in_best_form(finish_product(builder, {term, value}, own.array, {place_in(own, builder), feature}),
                        root_.sources.backend);
  }

  /// Writes to a result, for a row of the tile or one of all the columns.
  void store_result(StageBuilder& builder, int64_t result, const Affine& place, const Affine& feature,
                    Ref value) const {
    const Dims labels = op_.labels_of_result(result);
    const bool is_crosswise = op_.has_columns(labels);
    const StoredArray& target = root_.results[result];
    Index index = is_crosswise ? tile_.index_in(builder, labels, {}, place, feature)
                               : tile_.index_in(builder, labels, tile_.row(builder, place), {}, feature);
    if (target.type.rank() > std::ssize(index))
      index.insert(index.begin(), tile_.grid_place(builder, is_crosswise ? SweepTile::band_dim : SweepTile::part_dim));
    builder.store(target, index, builder.convert(value, target.type.dtype()),
                  is_crosswise ? always : tile_.has_row(builder, place));
  }

  Stage store_maxima(const StoredArray& maxima) const {
    StageBuilder builder(root_.sources);
    const Affine i = builder.add_loop(tiles_.rows);
    store_result(builder, 0, i, {}, builder.load_from(maxima, {i}, always));
    return builder.finish();
  }

  Stage store_sum(const Accumulator& own) const {
    StageBuilder builder(root_.sources);
    const Index index =
        builder.add_loops({op_.is_crosswise(own.sum) ? tile_.columns : tiles_.rows, own.array.type.extent(1)});
    Ref value = builder.load_from(own.array, index, always);
    if (maxima_ && own.result == total_result) {
      const Ref maximum = builder.load_from(maxima_->so_far, {index[0]}, always);
      const Ref infinity = number(builder, HUGE_VAL);
      value = builder.apply(Fn::select, {builder.apply(Fn::eq, {maximum, infinity}), infinity, value});
    } else if (own.sum.is_mean()) {
      const Ref total = builder.load_from(of_rows_[0].array, {index[0], {}}, always);
      const Ref is_empty = builder.apply(Fn::eq, {total, number(builder, 0)});
      value = builder.apply(Fn::divide, {value, builder.apply(Fn::select, {is_empty, number(builder, 1), total})});
    }
    store_result(builder, own.result, index[0], index[1] + own.first_feature, value);
    return builder.finish();
  }

  const RootOp& root_;
  const Sweep& op_;
  DType dtype_;
  SweepTile tile_;
  const SweepTiles& tiles_;
  SweepOperands operands_;
  std::map<int64_t, StoredArray> products_;  ///< The plane of each such term.
  std::map<int64_t, StoredArray> terms_;     ///< Likewise of those that are summed.
  StoredArray scores_;
  std::optional<Maxima> maxima_;
  std::vector<Accumulator> of_rows_;  ///< The first is the total of a running sweep.
  std::vector<Accumulator> of_columns_;
};

}  // namespace

UnboundKernel sweep_kernel(const RootOp& root, const Sweep& op, const MakeBuffer& temporary) {
  return SweepKernel(root, op, temporary).build();
}

}  // namespace tessera::detail
