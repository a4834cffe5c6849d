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

#include "kernel/sweep/loops.hpp"
#include "kernel/sweep/sizes.hpp"
#include "kernel/sweep/sums.hpp"

namespace tessera::detail {
namespace {

void append(Statements& statements, const Statements& more) {
  statements.insert(statements.end(), more.begin(), more.end());
}

class SweepKernel {
public:
  SweepKernel(const RootOp& root, const Sweep& op, const MakeBuffer& temporary)
      : op_(op), tile_(root, op, temporary), operands_(tile_), sums_(tile_, operands_) {
    add_planes();
  }

  UnboundKernel build() {
    const std::optional<SweepSums::Maxima>& maxima = sums_.maxima();
    Statements rows = joined(operands_.pack_rows(), sums_.start_rows());
    append(rows, for_column_tiles(tile_, maxima ? std::optional(maxima->so_far) : std::nullopt, fetches(), one_tile()));
    append(rows, sums_.store_rows());

    Statements body = sums_.start_columns();
    append(body, for_row_tiles(tile_, std::move(rows)));
    append(body, sums_.store_columns());
    if (!tile_.tiles.matrix_unit) return {tile_.grid, std::move(body), tile_.locals};
    for_each_stage(body, [](Stage& stage) { stage.is_rough = stage.kind == Stage::Kind::map; });
    return {tile_.grid, std::move(body), tile_.locals, tile_.tiles.matrix_unit->threads};
  }

private:
  /// The scores and then the terms take the places of the products, element by element.
  void add_planes() {
    std::vector<StoredArray> usable;
    for (int64_t n = 0; n < std::ssize(op_.terms); ++n) {
      if (op_.terms[n].kind != Term::Kind::product) continue;
      products_.emplace(n, tile_.add_plane(op_.terms[n].dtype));
      if (op_.terms[n].dtype == op_.dtype()) usable.push_back(products_.at(n));
    }
    if (usable.empty() || keeps_products(op_)) usable.insert(usable.begin(), tile_.add_plane(op_.dtype()));
    scores_ = usable[0];
    for (const int64_t term : summed_terms(op_))
      terms_.emplace(term, terms_.size() < usable.size() ? usable[terms_.size()] : tile_.add_plane(op_.dtype()));
  }

  Statements fetches() const {
    return tile_.has_matrix_unit() ? joined(operands_.pack_columns(), operands_.fetch_column_matrices()) : Statements{};
  }

  /// What the `fetches` have left to do.
  Statements prepare_columns() const {
    const auto matrices = [&](Visibility visibility) {
      if (!tile_.has_matrix_unit()) return operands_.pack_column_matrices(visibility);
      return visibility == Visibility::masked ? operands_.clean_column_matrices() : Statements{};
    };
    return joined(tile_.has_matrix_unit() ? Statements{} : operands_.pack_columns(), by_visibility(tile_, matrices));
  }

  Statements one_tile() const {
    Statements body = prepare_columns();
    for (const auto& [term, plane] : products_) body.emplace_back(multiply(op_.terms[term], plane));
    if (op_.is_running) {
      append(body, by_visibility(tile_, [&](Visibility visibility) { return find_scores(visibility); }));
      append(body, sums_.raise_maxima(scores_));
      append(body, find_terms(Visibility::masked));
    } else {
      append(body, by_visibility(tile_, [&](Visibility visibility) { return find_terms(visibility); }));
    }
    return joined(std::move(body), sums_.add(terms_));
  }

  Stage multiply(const Term& term, const StoredArray& plane) const {
    using enum SweepOperands::Use;
    Places builder(tile_);
    const Affine k =
        builder.add_loop(tile_.padded(tile_.root.shape_of(term.arguments[0]).back()), StageLoop::Kind::reduced);
    const Ref of_row = operands_.vector_element(builder, term.arguments[0], product, builder.i, k);
    const Ref of_column = operands_.vector_element(builder, term.arguments[1], product, builder.j, k);
    builder.store(plane, {builder.i, builder.j}, builder.multiply(of_row, of_column, term.dtype));
    const Stage stage = builder.finish();
    if (tile_.has_matrix_unit()) return stage;
    return tile_.tiles.has_few_rows ? as_reduction(stage) : in_best_form(stage, tile_.root.sources.backend);
  }

  /// The operands and the products at a place. Where masks hide it, what comes from the column and is not finite is 0.
  SweepTile::Leaves leaves_at(Places& builder, Visibility visibility) const {
    SweepTile::Leaves as_they_are = [this, &builder](const Term& term, int64_t number) {
      if (term.kind == Term::Kind::product) return builder.at(products_.at(number));
      return operands_.element(builder, term.arguments[0], builder.i, builder.j);
    };
    if (visibility == Visibility::whole || tile_.plan.masks.empty()) return as_they_are;
    const std::vector<bool> is_in_mask = terms_under(op_.terms, tile_.plan.conditions());
    const std::vector<bool> is_in_score = terms_under(op_.terms, {op_.score});
    return [=, this, &builder](const Term& term, int64_t number) {
      const Ref value = as_they_are(term, number);
      if (!is_float(term.dtype) || is_in_mask[number] || !tile_.has_columns(term.arguments.back())) return value;
      // An infinity that goes into the score may be a mask of its own.
      const bool may_be_infinite = term.kind == Term::Kind::operand && is_in_score[number];
      const Ref is_harmless = may_be_infinite ? builder.apply(Fn::eq, {value, value}) : is_finite(builder, value);
      const Ref is_kept = builder.apply(Fn::bit_or, {tile_.is_visible(builder, as_they_are), is_harmless});
      return builder.where(is_kept, value);
    };
  }

  /// The packs that a stage needs for the values of `roots`.
  Statements packs_for(const Dims& roots, Visibility visibility) const {
    const Dims read = tile_.leaves_of(roots, visibility);
    return operands_.pack_planes(
        visibility == Visibility::masked && !read.empty() ? joined(read, tile_.plan.conditions()) : read);
  }

  Statements find_scores(Visibility visibility) const {
    Places builder(tile_);
    const SweepTile::Leaves leaves = leaves_at(builder, visibility);
    Ref score = tile_.evaluate(builder, {op_.score}, leaves, visibility)[0];
    if (visibility == Visibility::masked) {
      const Ref is_harmless = builder.apply(Fn::lt, {score, tile_.number(builder, HUGE_VAL)});
      const Ref is_kept = builder.apply(Fn::bit_or, {tile_.is_visible(builder, leaves), is_harmless});
      const Ref counts = builder.where(tile_.has_column(builder, builder.j), is_kept);
      score = builder.apply(Fn::select, {counts, score, tile_.number(builder, -HUGE_VAL)});
    }
    builder.store(scores_, {builder.i, builder.j}, score);
    return joined(packs_for({op_.score}, visibility), {builder.finish()});
  }

  /// The value of a term, before it was rounded to the matrix unit's type, if its sums round it again.
  Ref without_rounding(const Exprs& exprs, int64_t term, Ref value) const {
    const auto rounds = [&](const Sweep::Sum& sum) { return sum.term != term || (sum.values && sum.is_rough); };
    if (!tile_.has_matrix_unit() || !std::ranges::all_of(op_.sums, rounds)) return value;
    const Ref narrow = converted_from(exprs, value);
    if (narrow == always || exprs[narrow].dtype != tile_.tiles.matrix_unit.value().dtype) return value;
    const Ref wide = converted_from(exprs, narrow);
    return wide != always && exprs[wide].dtype == f32 ? wide : value;
  }

  Statements find_terms(Visibility visibility) const {
    Places builder(tile_);
    const std::optional<SweepSums::Maxima>& maxima = sums_.maxima();
    const SweepTile::Leaves leaves = leaves_at(builder, visibility);
    const auto with_weight = [&](const Term& term, int64_t number) {
      if (term.kind != Term::Kind::weight) return leaves(term, number);
      if (!maxima) return builder.apply(Fn::exp, tile_.evaluate(builder, {op_.score}, leaves, visibility));
      return sums_.weight_of(builder, builder.at(scores_), builder.load_from(maxima->shifts, {builder.i}, always));
    };
    const Dims terms = summed_terms(op_);
    const std::vector<Ref> values = tile_.evaluate(builder, terms, with_weight, visibility);
    for (std::size_t n = 0; n < terms.size(); ++n) {
      // The weights of a running sweep are 0 outside already.
      const bool may_be_outside = visibility == Visibility::masked && (!maxima || n > 0);
      const Ref has_row = op_.has_crosswise_sums() ? tile_.has_row(builder, builder.i) : always;
      const Ref inside = may_be_outside ? builder.both(has_row, tile_.has_column(builder, builder.j)) : always;
      builder.store(terms_.at(terms[n]), {builder.i, builder.j},
                    builder.where(inside, without_rounding(builder.exprs, terms[n], values[n])));
    }
    return joined(packs_for(maxima ? terms : joined(terms, {op_.score}), visibility), {builder.finish()});
  }

  const Sweep& op_;
  SweepTile tile_;
  SweepOperands operands_;
  SweepSums sums_;
  std::map<int64_t, StoredArray> products_;  ///< The plane of each such term.
  std::map<int64_t, StoredArray> terms_;     ///< Likewise of those that are summed.
  StoredArray scores_;
};

}  // namespace

UnboundKernel sweep_kernel(const RootOp& root, const Sweep& op, const MakeBuffer& temporary) {
  return SweepKernel(root, op, temporary).build();
}

}  // namespace tessera::detail
