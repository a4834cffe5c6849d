#pragma once

// Making a stage from another, and the rewrites of its loops that all processors need.

#include "kernel/stage.hpp"

namespace tessera::detail {

/// Copies expressions of a stage into a builder, with other indices for its loops.
class ExprCopier {
public:
  ExprCopier(const Stage& source, ExprBuilder& target)
      : indices(source.loops.size()),
        source_(source),
        target_(target),
        refs_(source.exprs.size(), always),
        atoms_(source.exprs.size()) {}

  Ref copy(Ref ref);
  Affine copy(const Affine& affine);
  /// With its limit.
  StageLoop copy(StageLoop loop);
  /// Gives some loops of the source the indices that they have at step number `flat` of them all.
  void set_digits(const Dims& loops, const Affine& flat);
  /// Has `copy` give `value` for `ref`.
  void replace(Ref ref, Ref value) { refs_[ref] = value; }
  void replace_atom(Ref atom, const Affine& value) { atoms_[atom] = value; }

  std::vector<Affine> indices;                                      ///< For each loop of the source.
  std::function<void(int64_t& buffer, Affine& address)> readdress;  ///< Sees each new address.
  Ref load_guard = always;                                          ///< Is added to that of each load.

protected:
  const Stage& source() const { return source_; }

private:
  Affine copy_atom(const Expr& atom);
  Ref copy_element(const Expr& expr);

  const Stage& source_;
  ExprBuilder& target_;
  std::vector<Ref> refs_;
  std::vector<std::optional<Affine>> atoms_;
};

/// Builds a stage from nothing.
class NestBuilder : public ExprBuilder {
public:
  /// Returns its index.
  Affine add_loop(StageLoop added);
  Stage finish(Stage::Kind kind, std::vector<Store> stores) {
    return {kind, std::move(loops), std::move(exprs), std::move(stores)};
  }

  std::vector<StageLoop> loops;
};

/// Builds a stage like another, with other loops.
class StageRewriter : public ExprCopier {
public:
  explicit StageRewriter(const Stage& source) : ExprCopier(source, builder) {}

  /// Gives the new stage a loop of the source as it is, or all of them.
  void keep_loop(int64_t loop) { indices[loop] = builder.add_loop(copy(source().loops[loop])); }
  void keep_loops();
  /// The source with the new loops, and without what nothing uses.
  Stage finish();

  NestBuilder builder;
};

/// The index of each of `extents`, from the number of a step of them all. The first is not bounded.
std::vector<Affine> digits_of(const Affine& flat, const Dims& extents, ExprBuilder& builder);

/// The same stage without the expressions that nothing uses, and with no mapping.
Stage without_unused(const Stage& stage);

/// Joins the loops that every index walks as one, and drops those of one step and the expressions that nothing uses.
Stage merge_loops(const Stage& stage);

/// Makes two of loop `number`, of which the second has `minor` steps. Requires: that divides its extent.
Stage split_loop(const Stage& stage, int64_t number, int64_t minor);

/// Splits the loop along the result's rows where an index divides it, so that loads run along the minor part.
Stage split_at_quotients(Stage stage);

}  // namespace tessera::detail
