// The loops of a mapped product are its parallel ones, with the rows, the panel and the sides of a block last; then
// those of its sum; and then its lanes, unless those run along the sum.

#include <set>

#include "codegen/sums.hpp"
#include "cpu/emit/cpu_code.hpp"
#include "cpu/mapping.hpp"

namespace tessera::detail {
namespace {

using Form = StageLoop::Form;
using Scopes = std::vector<Scope>;

constexpr int64_t most_prefetched_rows = 3;  ///< At each step. More would take the place of loads.

/// Where a block is.
struct BlockPlace {
  Reg first_row;
  int64_t height = 1;
  Reg first_side;
  Reg last_side;  ///< If it may come before the block's end. The sides after it repeat it.
  Reg end;        ///< Of the panel, if it may be short.
  int64_t panel_loop = no_loop;
};

/// The micro-kernel: some rows by some vectors of the second operand, whose sums stay in registers.
class BlockEmitter {
public:
  BlockEmitter(const Scope& scope, CpuCode& code, const BlockPlace& place)
      : scope_(scope),
        code_(code),
        stage_(scope.stage()),
        mapping_(stage_.mapping),
        place_(place),
        dtype_(stage_.exprs[stage_.initial[0]].dtype),
        lanes_(std::min(mapping_.lanes, lanes_of(dtype_, code.traits()))),
        vectors_(mapping_.lanes / lanes_),
        in_row_(vectors_ * mapping_.width) {
    for (const int64_t loop : mapping_.order) {
      if (stage_.loops[loop].kind != StageLoop::Kind::reduced) continue;
      (stage_.loops[loop].form == Form::written_out ? written_out_ : summed_).push_back(loop);
    }
  }

  void emit() {
    Regs sums = sum_all();
    if (is_along_sum()) sums = mapped(sums, [](Reg lanes) { return across_lanes(Reduction::sum, lanes); });
    const Store& store = stage_.stores[0];
    const auto place_of = [&](int64_t sum) { return at_sum(scope_, sum, place_.end); };
    // Each chunk starts from zero, so that its sums are no longer than any other's.
    const auto resumed = [&] {
      return mapped(sequence(std::ssize(sums)),
                    [&](int64_t n) { return place_of(n).load(store.buffer, dtype_, store.address) + sums[n]; });
    };
    if (stage_.resumes)
      sums = *stage_.resumes == always ? resumed() : code_.branch(scope_.value(*stage_.resumes), sums, resumed);
    for (int64_t n = 0; n < std::ssize(sums); ++n) place_of(n).store(store, sums[n]);
  }

private:
  bool is_along_sum() const { return stage_.loops[mapping_.vector].kind == StageLoop::Kind::reduced; }
  /// Where the second operand must not be read any more.
  Reg end_of_second() const { return mapping_.has_padded_rows ? Reg{} : place_.end; }

  Scope at_row(const Scope& outer, int64_t row) const {
    return mapping_.rows == no_loop ? outer : outer.at(mapping_.rows, place_.first_row, row);
  }
  Scope at_side(const Scope& outer, int64_t side) const {
    if (mapping_.beside == no_loop) return outer;
    if (place_.last_side) return outer.at(mapping_.beside, lesser(place_.first_side + side, place_.last_side));
    return outer.at(mapping_.beside, place_.first_side, side);
  }
  /// The place of one of the vectors in a row.
  Scope at_vector(const Scope& outer, int64_t vector, Reg end) const {
    const Scope side = at_side(outer, vector / vectors_);
    return is_along_sum() ? side : side.vector_at(mapping_.vector, {}, vector % vectors_ * lanes_, lanes_, end);
  }
  Scope at_sum(const Scope& outer, int64_t sum, Reg end) const {
    return at_vector(at_row(outer, sum / in_row_), sum % in_row_, end);
  }

  Regs sum_all() const {
    const int64_t inner = summed_.back();
    const int64_t steps = place_.height == mapping_.height ? mapping_.sum_steps : 1;
    const int64_t stride = is_along_sum() ? lanes_ : steps;
    const int64_t trips = stage_.loops[inner].extent / stride;
    const int64_t run = stage_.has_groups() ? 1 : steps * stage_.steps(written_out_);
    const Accumulation accumulation(stage_);
    const auto inner_loop = [&](Scope outer, const Regs& state) {
      const auto trip = [&](Reg index, Regs sums) {
        if (is_along_sum()) return step(outer.vector_at(inner, index, 0, lanes_), sums);
        if (steps > 1) prefetch_next_block(outer.at(inner, index));
        for (int64_t n = 0; n < steps; ++n) sums = step(outer.at(inner, index, n), sums);
        return sums;
      };
      const Reg end = is_along_sum() ? code_.index(trips * stride) : outer.end_of(inner);
      const Regs sums = accumulation.loop({code_.index(0), end, stride, trips}, state, trip, run);
      const bool has_tail = is_along_sum() && stage_.loops[inner].extent % stride != 0;
      return has_tail ? last_step(outer.vector_at(inner, end, 0, lanes_, outer.end_of(inner)), sums) : sums;
    };
    const Regs zeros(place_.height * in_row_, code_.constant(dtype_, 0, lanes_));
    return accumulation.nest(scope_, std::span(summed_).first(summed_.size() - 1), zeros, inner_loop,
                             accumulation.run_of(trips, run));
  }

  /// The masked lanes keep what they had.
  Regs last_step(const Scope& at, const Regs& before) const {
    const Regs after = step(at, before);
    return mapped(sequence(std::ssize(after)), [&](int64_t n) { return choose(at.mask(), after[n], before[n]); });
  }

  Regs step(const Scope& at, Regs sums) const {
    for (const Prefetch& ahead : mapping_.prefetches) prefetch(at, ahead);
    const Scopes rows = mapped(sequence(place_.height), [&](int64_t row) { return at_row(at, row); });
    const Scopes vectors = mapped(sequence(in_row_), [&](int64_t n) { return at_vector(at, n, end_of_second()); });
    if (!stage_.has_groups()) return add_terms(rows, vectors, written_out_, std::move(sums));

    const Reg nothing = code_.empty_sum(stage_.packing, stage_.exprs[stage_.initial[1]].dtype, lanes_);
    const Regs groups = add_terms(rows, vectors, written_out_, Regs(sums.size(), nothing));
    for (int64_t n = 0; n < std::ssize(sums); ++n) {
      Scope after = at_sum(at, n, end_of_second());
      after.set_state({sums[n], code_.finished_sum(groups[n])});
      sums[n] = after.value(stage_.next[2]);
    }
    return sums;
  }

  /// For all steps of the `loops`, which are written out.
  Regs add_terms(Scopes rows, Scopes vectors, std::span<const int64_t> loops, Regs sums) const {
    for (Scope& vector : vectors) vector.hoist({stage_.next[1]});
    if (loops.empty()) {
      for (std::size_t n = 0; n < sums.size(); ++n) {
        const Reg first = code_.splat(rows[n / vectors.size()].value(stage_.next[0]), lanes_);
        sums[n] = code_.add_product(stage_.packing, first, vectors[n % vectors.size()].value(stage_.next[1]), sums[n]);
      }
      return sums;
    }
    for (int64_t n = 0; n < stage_.loops[loops[0]].extent; ++n) {
      const auto at_step = [&](const Scope& outer) { return outer.at(loops[0], {}, n); };
      sums = add_terms(mapped(rows, at_step), mapped(vectors, at_step), loops.subspan(1), std::move(sums));
    }
    return sums;
  }

  /// Once for each address that the step has.
  void prefetch(const Scope& at, const Prefetch& ahead) const {
    Dims moving = written_out_;
    std::erase_if(moving, [&](int64_t loop) { return stage_.stride(ahead.address, loop) == 0; });
    const int64_t sides = is_along_sum() ? mapping_.width : 1;
    for_each_index(joined(mapped(pick(stage_.loops, moving), &StageLoop::extent), {sides}), [&](const Dims& steps) {
      Scope place = at_vector(at, steps.back(), {});
      for (std::size_t n = 0; n < moving.size(); ++n) place = place.at(moving[n], {}, steps[n]);
      place.prefetch(ahead);
    });
  }

  /// Each panel fetches its share of the next block's rows of the first operand, so that they never wait for memory.
  void prefetch_next_block(const Scope& at) const {
    const Expr* load = plain_load(stage_, stage_.next[0]);
    if (load == nullptr || mapping_.rows == no_loop) return;
    if (!is_far(at.kernel().kernel.buffers[load->number], code_.traits())) return;
    const int64_t height = place_.height;
    const int64_t share = ceil_div(height, stage_.loops[place_.panel_loop].extent);
    const Reg panel = at.index_of(place_.panel_loop);
    const Reg row = panel ? place_.first_row + lesser(panel * share, height - share) : place_.first_row;
    for (int64_t n = 0; n < std::min(share, most_prefetched_rows); ++n)
      at.at(mapping_.rows, row, height + n).prefetch({load->number, load->dtype, load->affine});
  }

  Scope scope_;
  CpuCode& code_;
  const Stage& stage_;
  const Mapping& mapping_;
  BlockPlace place_;
  DType dtype_;
  int64_t lanes_;
  int64_t vectors_;  ///< Of one side.
  int64_t in_row_;   ///< Vectors.
  Dims summed_;      ///< But for those that are written out.
  Dims written_out_;
};

using EmitBlocks = std::function<void(const BlockPlace&)>;

/// Whole blocks of rows, and each number of rows that may be left over.
void for_each_block_of_rows(Scope scope, BlockPlace place, const EmitBlocks& emit) {
  const Stage& stage = scope.stage();
  const StageLoop& rows = stage.loops[stage.mapping.rows];
  const int64_t height = stage.mapping.height;
  std::set<int64_t> remainders{rows.extent % height};
  if (rows.limit) remainders.insert(floor_mod(range_of(*rows.limit, stage.exprs).begin, height));
  remainders.erase(0);
  const auto emit_rows = [&](Reg first, int64_t count) {
    place.first_row = first;
    place.height = count;
    emit(place);
  };

  const Reg end = scope.end_of(stage.mapping.rows);
  const Reg whole = remainders.empty() ? end : end - end % height;
  for_range(scope.code().index(0), whole, height, [&](Reg first) { emit_rows(first, height); });
  for (const int64_t remainder : remainders)
    only_if(same(end - whole, remainder), [&] { emit_rows(whole, remainder); });
}

void for_each_block_of_sides(Scope scope, BlockPlace place, const EmitBlocks& emit) {
  const Mapping& mapping = scope.stage().mapping;
  const StageLoop& sides = scope.stage().loops[mapping.beside];
  if (sides.form == Form::written_out) return emit(place);
  const Reg end = scope.end_of(mapping.beside);
  if (sides.granule() % mapping.width != 0) place.last_side = end - 1;
  for_range(scope.code().index(0), end, mapping.width, [&](Reg first) {
    place.first_side = first;
    emit(place);
  });
}

/// Masked loads of narrow elements are slow, so a whole panel of those has code of its own.
void emit_block(Scope scope, CpuCode& code, BlockPlace place) {
  const Stage& stage = scope.stage();
  const auto emit = [&] { BlockEmitter(scope, code, place).emit(); };
  if (!stage.loops[stage.mapping.vector].limit) return emit();
  const Reg end = scope.end_of(stage.mapping.vector);
  const bool is_computed = stage.exprs[stage.next[1]].kind != Expr::Kind::load || stage.has_groups();
  const bool has_two_versions =
      is_computed && !stage.mapping.has_padded_rows && stage.loops[place.panel_loop].extent > 1;
  if (has_two_versions) only_if(end >= stage.mapping.lanes, emit);
  place.end = end;
  only_if(has_two_versions ? end < stage.mapping.lanes : Reg{}, emit);
}

void emit_blocks(const Scope& scope, CpuCode& code, std::span<const int64_t> loops, BlockPlace place) {
  if (loops.empty()) return emit_block(scope, code, place);
  const Mapping& mapping = scope.stage().mapping;
  const auto inside = [&](const BlockPlace& block) { emit_blocks(scope, code, loops.subspan(1), block); };
  if (loops[0] == mapping.rows) return for_each_block_of_rows(scope, place, inside);
  if (loops[0] == mapping.beside) return for_each_block_of_sides(scope, place, inside);
  place.panel_loop = loops[0];
  for_each_place(scope, loops.first(1), [&](const Scope& at) { emit_blocks(at, code, loops.subspan(1), place); });
}

}  // namespace

void emit_product(const Scope& scope, CpuCode& code) {
  const Stage& stage = scope.stage();
  const Dims outer =
      without(stage.mapping.order, joined(stage.loops_of(StageLoop::Kind::reduced), {stage.mapping.vector}));
  Scope start = scope;
  start.hoist(stage.next);
  emit_blocks(start, code, outer, {});
}

}  // namespace tessera::detail
