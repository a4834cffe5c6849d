#include "kernel/lower/op_stages.hpp"

namespace tessera::detail {
namespace {

/// A stage that loops over a scatter's updates.
class UpdateLoops : public StageBuilder {
public:
  /// It takes the first step only along `skipped`.
  UpdateLoops(const RootOp& root, const Scatter& op, const Dims& skipped = {}) : StageBuilder(root.sources) {
    const Addressing& addressing = op.addressing;
    const Dims& table = root.shape_of(0);
    const Dims& slices = root.shape_of(root.results.size() + 1);
    Dims serial = op.collisions == Collisions::in_order ? addressing.rivals(slices) : Dims{};
    if (!serial.empty()) serial = joined(serial, pick(addressing.along, addressing.indexed));
    Dims extents = slices;
    for (const int64_t dim : skipped) extents[dim] = 1;

    update = loops_with(*this, extents, serial, StageLoop::Kind::serial);
    target =
        look_up(addressing, table, root.node.operands[root.results.size()], slices, update, Starts::overhang, always);
    for (const int64_t d : addressing.indexed) {
      const Affine start = addressing.along[d] < 0 ? target[d] : target[d] - update[addressing.along[d]];
      const int64_t starts = table[d] - addressing.window(d, slices) + 1;
      applies = both(applies, op.overhangs ? within(target[d], table[d]) : within(start, starts));
    }
  }

  Index update;
  Index target;  ///< In the table.
  Ref applies = always;
};

Stage one_by_one(const RootOp& root, const Scatter& op) {
  UpdateLoops loops(root, op);
  const std::vector<Ref> old = mapped(
      root.results, [&](const StoredArray& table) { return loops.load_from(table, loops.target, loops.applies); });
  const std::vector<Ref> updates = root.elements(loops, std::ssize(root.results) + 1, loops.update);
  return root.finish(loops, loops.target, loops.call(root.node.regions[0], joined(old, updates)), loops.applies);
}

Stage atomically(const RootOp& root, const Scatter& op, Reduction kind) {
  UpdateLoops loops(root, op);
  loops.store(root.results[0], loops.target, loops.element(root.node.operands[2], loops.update), loops.applies);
  loops.stage.stores[0].atomic = kind;
  return loops.finish();
}

/// Sums into a table of f16 or bf16 in f32, in time that goes by the updates alone. Each row of updates has a row of
/// sums. Of those that meet in the table one is the owner, and all add to its sums.
class WideSums {
public:
  WideSums(const RootOp& root, const Scatter& op, const MakeBuffer& temporary)
      : root_(root), op_(op), table_(root.results[0]), slices_(root.shape_of(2)) {
    const Addressing& addressing = op.addressing;
    row_dims_ = addressing.batch;
    for (int64_t d = 0; d < table_.type.rank(); ++d) {
      const int64_t along = addressing.along[d];
      const bool indexed = contains(addressing.indexed, d);
      if (indexed || contains(addressing.batch, along)) key_dims_.push_back(d);
      if (indexed && along >= 0) row_dims_.push_back(along);
    }
    column_dims_ = other_dims(std::ssize(slices_), row_dims_);
    rows_ = product(pick(slices_, row_dims_));
    owners_ = temporary({rows_ <= INT32_MAX ? i32 : i64, pick(table_.type.shape(), key_dims_)});
    sums_ = temporary({f32, joined({rows_}, pick(slices_, column_dims_))});
  }

  std::vector<Stage> stages(Reduction kind) const { return {choose_owners(), start(), accumulate(kind), round()}; }

private:
  Affine own_row(const UpdateLoops& loops) const {
    Affine row;
    for (const int64_t dim : row_dims_) row = row * slices_[dim] + loops.update[dim];
    return row;
  }

  Index in_sums(const UpdateLoops& loops, const Affine& row) const {
    return joined({row}, pick(loops.update, column_dims_));
  }

  Index owner_sum(UpdateLoops& loops) const {
    const Ref owner = loops.load_from(owners_, pick(loops.target, key_dims_), loops.applies);
    const Ref first = loops.constant(owners_.type.dtype(), 0);
    const Ref row = loops.applies == always ? owner : loops.apply(Fn::select, {loops.applies, owner, first});
    return in_sums(loops, loops.data(row, {0, rows_}));
  }

  Stage choose_owners() const {
    UpdateLoops loops(root_, op_, column_dims_);
    const Ref row = loops.index(own_row(loops), owners_.type.dtype());
    loops.store(owners_, pick(loops.target, key_dims_), row, loops.applies);
    return loops.finish();
  }

  Stage start() const {
    UpdateLoops loops(root_, op_);
    const Ref old = loops.convert(loops.load_from(table_, loops.target, loops.applies), f32);
    loops.store(sums_, in_sums(loops, own_row(loops)), old, loops.applies);
    return loops.finish();
  }

  Stage accumulate(Reduction kind) const {
    UpdateLoops loops(root_, op_);
    const Index sum = owner_sum(loops);
    const Ref term = loops.convert(loops.element(root_.node.operands[2], loops.update), f32);
    loops.store(sums_, sum, loops.apply(combiner(kind), {loops.load_from(sums_, sum, loops.applies), term}),
                loops.applies);
    return loops.finish();
  }

  Stage round() const {
    UpdateLoops loops(root_, op_);
    const Ref total = loops.load_from(sums_, owner_sum(loops), loops.applies);
    return root_.finish(loops, loops.target, {loops.convert(total, table_.type.dtype())}, loops.applies);
  }

  const RootOp& root_;
  const Scatter& op_;
  const StoredArray& table_;
  const Dims& slices_;
  Dims key_dims_;     ///< Of the table: those that an update's row decides.
  Dims row_dims_;     ///< Of the updates.
  Dims column_dims_;  ///< Of the updates: those along which they never meet.
  int64_t rows_ = 0;
  StoredArray owners_;
  StoredArray sums_;
};

}  // namespace

std::vector<Stage> scatter_stages(const RootOp& root, const Scatter& op, const MakeBuffer& temporary) {
  const std::optional<Reduction> kind = root.sources.graph.reduction_of(root.node.regions[0]);
  if (op.collisions == Collisions::atomic) return {atomically(root, op, kind.value())};
  const bool may_collide =
      op.collisions == Collisions::in_order && !op.addressing.rivals(root.shape_of(root.results.size() + 1)).empty();
  if (kind && may_collide && rounds_each_step(kind, root.results[0].type.dtype()))
    return WideSums(root, op, temporary).stages(*kind);
  return {one_by_one(root, op)};
}

}  // namespace tessera::detail
