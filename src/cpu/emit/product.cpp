// The loops of a mapped product are its rows, its panel, its sum and its lanes, in that order.

#include <set>

#include "codegen/sums.hpp"
#include "cpu/emit/cpu_code.hpp"
#include "cpu/mapping.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_prefetched_rows = 3;  ///< At each step. More would take the place of loads.

/// The micro-kernel: `height` rows by one panel, whose sums stay in registers.
class BlockEmitter {
public:
  BlockEmitter(const Scope& scope, CpuCode& code, Reg first_row, int64_t height)
      : scope_(scope),
        code_(code),
        stage_(scope.stage()),
        mapping_(stage_.mapping),
        dtype_(stage_.exprs[stage_.next[1]].dtype),
        lanes_(std::min(mapping_.lanes, lanes_of(dtype_, code.traits()))),
        vectors_(mapping_.lanes / lanes_),
        first_row_(first_row),
        height_(height),
        end_(stage_.loops[mapping_.vector].limit ? scope_.end_of(mapping_.vector) : Reg{}) {}

  void emit(int64_t panel, std::span<const int64_t> summed) {
    Regs sums = sum_all(panel, summed);
    const Store& store = stage_.stores[0];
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
  Scope in_row(const Scope& outer, int64_t row) const {
    return mapping_.rows == no_loop ? outer : outer.at(mapping_.rows, first_row_, row);
  }
  Scope in_vector(const Scope& outer, int64_t vector, Reg end) const {
    return outer.vector_at(mapping_.vector, {}, vector * lanes_, lanes_, end);
  }
  Scope place_of(int64_t sum) const { return in_vector(in_row(scope_, sum / vectors_), sum % vectors_, end_); }

  Regs sum_all(int64_t panel, std::span<const int64_t> summed) const {
    const int64_t inner = summed.back();
    const int64_t steps = height_ == mapping_.height ? mapping_.sum_steps : 1;
    const int64_t trips = stage_.loops[inner].extent / steps;
    const Accumulation accumulation(stage_);
    const auto inner_loop = [&](Scope outer, const Regs& state) {
      const auto trip = [&](Reg index, Regs sums) {
        if (steps > 1) prefetch_next_block(outer.at(inner, index), panel);
        for (int64_t n = 0; n < steps; ++n) sums = step(outer.at(inner, index, n), sums);
        return sums;
      };
      return accumulation.loop({code_.index(0), outer.end_of(inner), steps, trips}, state, trip, steps);
    };
    const Regs zeros(height_ * vectors_, code_.constant(dtype_, 0, lanes_));
    return accumulation.nest(scope_, summed.first(summed.size() - 1), zeros, inner_loop,
                             accumulation.run_of(trips, steps));
  }

  Regs step(const Scope& at, Regs sums) const {
    const Reg end = mapping_.has_padded_rows ? Reg{} : end_;
    const Regs second =
        mapped(sequence(vectors_), [&](int64_t n) { return in_vector(at, n, end).value(stage_.next[1]); });
    for (const Prefetch& ahead : mapping_.prefetches) in_vector(at, 0, {}).prefetch(ahead);
    for (int64_t row = 0; row < height_; ++row) {
      const Reg first = code_.splat(in_row(at, row).value(stage_.next[0]), lanes_);
      for (int64_t n = 0; n < vectors_; ++n) {
        Reg& sum = sums[row * vectors_ + n];
        sum =
            stage_.pairs ? code_.multiply_add_pairs(first, second[n], sum) : code_.multiply_add(first, second[n], sum);
      }
    }
    return sums;
  }

  /// Each panel fetches its share of the next block's rows of the first operand, so that they never wait for memory.
  void prefetch_next_block(const Scope& at, int64_t panel_loop) const {
    const Expr* load = plain_load(stage_, stage_.next[0]);
    if (load == nullptr || mapping_.rows == no_loop) return;
    if (!is_far(at.kernel().kernel.buffers[load->number], code_.traits())) return;
    const int64_t share = ceil_div(height_, stage_.loops[panel_loop].extent);
    const Reg panel = at.index_of(panel_loop);
    const Reg row = panel ? first_row_ + lesser(panel * share, height_ - share) : first_row_;
    for (int64_t n = 0; n < std::min(share, most_prefetched_rows); ++n)
      at.at(mapping_.rows, row, height_ + n).prefetch({load->number, load->dtype, load->affine});
  }

  Scope scope_;
  CpuCode& code_;
  const Stage& stage_;
  const Mapping& mapping_;
  DType dtype_;
  int64_t lanes_;
  int64_t vectors_;  ///< In a row.
  Reg first_row_;
  int64_t height_;
  Reg end_;  ///< Of the panel, if it may be short.
};

/// Calls `emit_blocks` for whole blocks of rows, and for each number of rows that may be left over.
void for_each_block_of_rows(Scope scope, const std::function<void(Reg first, int64_t height)>& emit_blocks) {
  const Stage& stage = scope.stage();
  if (stage.mapping.rows == no_loop) return emit_blocks({}, 1);
  const StageLoop& rows = stage.loops[stage.mapping.rows];
  const int64_t height = stage.mapping.height;
  std::set<int64_t> remainders{rows.extent % height};
  if (rows.limit) remainders.insert(range_of(*rows.limit, stage.exprs).begin % height);
  remainders.erase(0);

  const Reg end = scope.end_of(stage.mapping.rows);
  const Reg whole = remainders.empty() ? end : end - end % height;
  for_range(scope.code().index(0), whole, height, [&](Reg first) { emit_blocks(first, height); });
  for (const int64_t remainder : remainders)
    only_if(same(end - whole, remainder), [&] { emit_blocks(whole, remainder); });
}

}  // namespace

void emit_product(const Scope& scope, CpuCode& code) {
  const Stage& stage = scope.stage();
  const std::span order(stage.mapping.order);
  const std::size_t summed_loops = stage.loops_of(StageLoop::Kind::reduced).size();
  const std::size_t row_loops = order.size() - summed_loops - 2;
  const std::span outer_rows = order.first(row_loops - (stage.mapping.rows == no_loop ? 0 : 1));
  const std::span panel = order.subspan(row_loops, 1);
  const std::span summed = order.subspan(row_loops + 1, summed_loops);

  Scope start = scope;
  start.hoist(stage.next);
  for_each_place(start, outer_rows, [&](const Scope& in_rows) {
    for_each_block_of_rows(in_rows, [&](Reg first_row, int64_t height) {
      for_each_place(in_rows, panel, [&](const Scope& in_panel) {
        BlockEmitter(in_panel, code, first_row, height).emit(panel[0], summed);
      });
    });
  });
}

}  // namespace tessera::detail
