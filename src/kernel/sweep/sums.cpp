#include "kernel/sweep/sums.hpp"

#include "kernel/sweep/loops.hpp"
#include "kernel/sweep/sizes.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

constexpr int64_t maximum_result = 0;
constexpr int64_t total_result = 1;
constexpr int64_t pieces_of_f32 = 3;  ///< As bf16.

}  // namespace

SweepSums::SweepSums(SweepTile& tile, const SweepOperands& operands) : tile_(tile), operands_(operands), op_(tile.op) {
  if (op_.is_running) {
    const auto per_row = [&] { return tile.add_per_row(op_.dtype(), {tile.tiles.rows}); };
    maxima_ = Maxima{per_row(), per_row(), per_row(), per_row(), per_row()};
    const Sweep::Sum total{
        .term = summed_terms(op_)[0], .labels = op_.row_labels(), .dtype = op_.dtype(), .kind = Sweep::Sum::Kind::mean};
    add_accumulators(total, total_result);
  }
  for (int64_t n = 0; n < std::ssize(op_.sums); ++n) add_accumulators(op_.sums[n], op_.first_sum() + n);
}

void SweepSums::add_accumulators(const Sweep::Sum& sum, int64_t result) {
  const SweepTiles& tiles = tile_.tiles;
  const int64_t width = sum.values ? tile_.root.shape_of(*sum.values).back() : 1;
  for (int64_t first = 0; first < width; first += tiles.features) {
    const int64_t features = std::min(tiles.features, width - first);
    if (op_.is_crosswise(sum)) {
      of_columns_.push_back(
          {sum, result, first, features, tile_.add_local(op_.dtype(), {tile_.column_tiles * tiles.columns, features})});
      continue;
    }
    const auto add_array = [&] {
      return tile_.add_per_row(op_.dtype(), {tiles.rows, sum.values ? tile_.padded(features) : 1});
    };
    of_rows_.push_back({sum, result, first, features, add_array()});
    if (has_runs()) of_rows_.back().earlier = add_array();
  }
}

Ref SweepSums::weight_of(ExprBuilder& builder, Ref score, Ref shift) const {
  const Ref exponent = builder.apply(Fn::subtract, {score, shift});
  if (tile_.has_matrix_unit()) return builder.apply(Fn::exp, {exponent});
  return builder.apply(Fn::exp, {builder.apply(Fn::minimum, {exponent, tile_.number(builder, 0)})});
}

Stage SweepSums::fill(const StoredArray& array, double value) const {
  StageBuilder builder(tile_.root.sources);
  builder.store(array, builder.add_loops(array.type.shape()), tile_.number(builder, value));
  return builder.finish();
}

/// An element of one of an accumulator's arrays, at the scale of the present weights.
Ref SweepSums::scaled(StageBuilder& builder, const Accumulator& own, const StoredArray& array, const Index& index,
                      StoredArray Maxima::* scales) const {
  const Ref held = builder.load_from(array, index, always);
  if (!own.sum.is_mean()) return held;
  return builder.apply(Fn::multiply, {held, builder.load_from(maxima_.value().*scales, {index[0]}, always)});
}

Ref SweepSums::whole(StageBuilder& builder, const Accumulator& own, const Index& index) const {
  const Ref recent = builder.load_from(own.recent, index, always);
  return own.earlier ? builder.apply(Fn::add, {scaled(builder, own, *own.earlier, index, &Maxima::run_scales), recent})
                     : recent;
}

Statements SweepSums::start_rows() const {
  Statements fills;
  if (maxima_) fills.emplace_back(fill(maxima_->so_far, -HUGE_VAL));
  if (maxima_ && has_runs()) fills.emplace_back(fill(maxima_->run_scales, 1));
  for (const Accumulator& own : of_rows_) {
    fills.emplace_back(fill(own.recent, 0));
    if (own.earlier) fills.emplace_back(fill(*own.earlier, 0));
  }
  return fills;
}

Statements SweepSums::start_columns() const {
  return mapped(of_columns_, [&](const Accumulator& own) { return Statement(fill(own.recent, 0)); });
}

Statements SweepSums::raise_maxima(const StoredArray& scores) const {
  const Maxima& maxima = maxima_.value();
  Places tile(tile_, Kind::parallel, Kind::reduced);
  tile.store(maxima.of_tile, {tile.i}, tile.reduce(Reduction::max, tile.at(scores)));

  StageBuilder builder(tile_.root.sources);
  const Index row{builder.add_loop(tile_.tiles.rows)};
  const auto shift_of = [&](Ref maximum) {
    const double largest = largest_finite(op_.dtype());
    const Ref not_too_low = builder.apply(Fn::maximum, {maximum, tile_.number(builder, -largest)});
    return builder.apply(Fn::minimum, {not_too_low, tile_.number(builder, largest)});
  };
  const Ref before = builder.load_from(maxima.so_far, row, always);
  const Ref now = builder.apply(Fn::maximum, {before, builder.load_from(maxima.of_tile, row, always)});
  const Ref scale = weight_of(builder, shift_of(before), shift_of(now));
  builder.store(maxima.so_far, row, now);
  builder.store(maxima.shifts, row, shift_of(now));
  builder.store(maxima.scales, row, scale);
  if (has_runs())
    builder.store(maxima.run_scales, row,
                  builder.apply(Fn::multiply, {builder.load_from(maxima.run_scales, row, always), scale}));
  return {tile.finish(), builder.finish()};
}

Stage SweepSums::rescale(const Accumulator& own) const {
  StageBuilder builder(tile_.root.sources);
  const Index index = builder.add_loops(own.recent.type.shape());
  builder.store(own.recent, index, scaled(builder, own, own.recent, index, &Maxima::scales));
  return builder.finish();
}

/// What a matrix unit takes of a term: the term rounded, then what that has left out, and so on.
Ref SweepSums::piece_of(ExprBuilder& builder, Ref term, int64_t piece) const {
  if (!tile_.tiles.matrix_unit) return term;
  const Ref rounded = builder.convert(term, tile_.tiles.matrix_unit->dtype);
  if (piece == 0) return rounded;
  const Ref rest = builder.apply(Fn::subtract, {term, builder.convert(rounded, op_.dtype())});
  return piece_of(builder, builder.where(is_finite(builder, rest), rest), piece - 1);
}

Stage SweepSums::add_tile(const Accumulator& own, const StoredArray& terms, int64_t piece) const {
  const bool is_crosswise = op_.is_crosswise(own.sum);
  Places builder(tile_, is_crosswise ? Kind::reduced : Kind::parallel, is_crosswise ? Kind::parallel : Kind::reduced);
  const Index index{is_crosswise ? tile_.column(builder, builder.j) : builder.i,
                    builder.add_loop(own.recent.type.extent(1))};
  if (!own.sum.values) {
    const Ref added = builder.reduce(Reduction::sum, builder.at(terms));
    builder.store(own.recent, index,
                  builder.apply(Fn::add, {scaled(builder, own, own.recent, index, &Maxima::scales), added}));
    return builder.finish();
  }
  const Affine along = is_crosswise ? builder.i : builder.j;
  const Ref value = operands_.vector_element(builder, *own.sum.values, SweepOperands::Use::values, along,
                                             index[1] + own.first_feature);
  builder.store(own.recent, index, builder.multiply(piece_of(builder, builder.at(terms), piece), value, op_.dtype()));
  builder.stage.resumes = always;
  return tile_.has_matrix_unit() ? builder.finish() : in_best_form(builder.finish(), tile_.root.sources.backend);
}

/// After each run of tiles, the recent sums move into the earlier ones.
Statements SweepSums::end_run() const {
  Statements moves;
  for (const Accumulator& own : of_rows_) {
    StageBuilder builder(tile_.root.sources);
    const Index index = builder.add_loops(own.recent.type.shape());
    builder.store(own.earlier.value(), index, whole(builder, own, index));
    builder.store(own.recent, index, tile_.number(builder, 0));
    moves.emplace_back(builder.finish());
  }
  if (maxima_) moves.emplace_back(fill(maxima_->run_scales, 1));
  const auto is_last_of_run = [&](StageBuilder& builder) {
    const int64_t run = std::max<int64_t>(longest_product_run / tile_.tiles.columns, 1);
    const Affine next = tile_.column_tile(builder) + 1;
    return builder.non_negative(builder.quotient(next, run) * run - next);
  };
  return only_if(tile_, is_last_of_run, std::move(moves));
}

Statements SweepSums::add(const std::map<int64_t, StoredArray>& terms) const {
  Statements body;
  for (const Accumulator& own : joined(of_rows_, of_columns_)) {
    if (own.sum.is_mean() && own.sum.values) body.emplace_back(rescale(own));
    const bool is_in_pieces = tile_.has_matrix_unit() && own.sum.values && !own.sum.is_rough;
    for (int64_t piece = 0; piece < (is_in_pieces ? pieces_of_f32 : 1); ++piece)
      body.emplace_back(add_tile(own, terms.at(own.sum.term), piece));
  }
  return has_runs() ? joined(std::move(body), end_run()) : body;
}

/// `index` is a row of the tile or one of all the columns, and a feature.
void SweepSums::store_result(StageBuilder& builder, int64_t result, const Index& index, Ref value) const {
  const Dims labels = op_.labels_of_result(result);
  const bool is_crosswise = op_.has_columns(labels);
  const StoredArray& target = tile_.root.results[result];
  Index place = is_crosswise ? tile_.index_in(builder, labels, {}, index[0], index[1])
                             : tile_.index_in(builder, labels, tile_.row(builder, index[0]), {}, index[1]);
  if (target.type.rank() > std::ssize(place))
    place.insert(place.begin(), tile_.grid_place(builder, is_crosswise ? SweepTile::band_dim : SweepTile::part_dim));
  builder.store(target, place, builder.convert(value, target.type.dtype()),
                is_crosswise ? always : tile_.has_row(builder, index[0]));
}

Stage SweepSums::store(const Accumulator& own) const {
  StageBuilder builder(tile_.root.sources);
  const int64_t places = op_.is_crosswise(own.sum) ? tile_.columns : tile_.tiles.rows;
  const Index index = builder.add_loops({places, own.features});
  Ref value = whole(builder, own, index);
  const auto replace_if = [&](Ref x, double special, double replacement, Ref otherwise) {
    const Ref is_special = builder.apply(Fn::eq, {x, tile_.number(builder, special)});
    return builder.apply(Fn::select, {is_special, tile_.number(builder, replacement), otherwise});
  };
  if (maxima_ && own.result == total_result) {
    const Ref maximum = builder.load_from(maxima_->so_far, {index[0]}, always);
    store_result(builder, maximum_result, index, maximum);
    value = replace_if(maximum, HUGE_VAL, HUGE_VAL, value);
  } else if (own.sum.is_mean()) {
    const Ref total = whole(builder, of_rows_[0], {index[0], {}});
    const auto unless_undefined = [&](Ref x) {
      if (!own.sum.needs_weights) return x;
      const Ref has_maximum = is_finite(builder, builder.load_from(maxima_.value().so_far, {index[0]}, always));
      return builder.apply(Fn::select, {has_maximum, replace_if(total, 0, NAN, x), tile_.number(builder, NAN)});
    };
    const Ref divisor = replace_if(total, 0, 1, total);
    if (tile_.has_matrix_unit()) {
      // One factor serves the whole row. With an infinite total, the sum is infinite already.
      const Ref inverse =
          builder.apply(Fn::divide, {tile_.number(builder, 1), replace_if(total, HUGE_VAL, 1, divisor)});
      value = builder.apply(Fn::multiply, {value, unless_undefined(inverse)});
    } else {
      value = unless_undefined(builder.apply(Fn::divide, {value, divisor}));
    }
  }
  store_result(builder, own.result, {index[0], index[1] + own.first_feature}, value);
  return builder.finish();
}

Statements SweepSums::store_rows() const {
  return mapped(of_rows_, [&](const Accumulator& own) { return Statement(store(own)); });
}

Statements SweepSums::store_columns() const {
  return mapped(of_columns_, [&](const Accumulator& own) { return Statement(store(own)); });
}

}  // namespace tessera::detail
