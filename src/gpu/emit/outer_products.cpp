// Products in which a thread loads runs of each operand as it would any others, and combines each pair of them.

#include "gpu/emit/spread.hpp"

namespace tessera::detail {
namespace {

/// The sums of each of the thread's rows, in vectors of a run.
class SumVectors {
public:
  SumVectors(const Scope& scope, const Spread& spread)
      : lanes(std::gcd(spread.run(column_loop), longest_thread_run)),
        rows(spread.offsets(row_loop)),
        columns(spread.offsets(column_loop, lanes)),
        sums_(scope, spread) {}

  Regs start() const {
    Regs all;
    for (const int64_t row : rows) {
      for (const int64_t column : columns) all.push_back(sums_.start(row, column, lanes));
    }
    return all;
  }

  void store(const Regs& all) const {
    for (std::size_t n = 0; n < all.size(); ++n)
      sums_.store(rows[n / columns.size()], columns[n % columns.size()], all[n]);
  }

  const int64_t lanes;
  const Dims rows;
  const Dims columns;

private:
  ThreadSums sums_;
};

}  // namespace

void emit_multiply_adds(const Scope& scope, const Block& block) {
  Code& code = block.code;
  const Stage& stage = scope.stage();
  const Spread spread(scope, block);
  const SumVectors vectors(scope, spread);
  const int64_t height = std::gcd(spread.run(row_loop), longest_thread_run);
  const auto add_step = [&](const Scope& step, Regs sums) {
    const Regs across = mapped(vectors.columns, [&](int64_t column) {
      return spread.at(step, column_loop, column, vectors.lanes).value(stage.next[1]);
    });
    auto sum = sums.begin();
    for (const int64_t first : spread.offsets(row_loop, height)) {
      const Reg down = spread.at(step, row_loop, first, height).value(stage.next[0]);
      for (int64_t row = 0; row < height; ++row) {
        for (const Reg run : across) {
          *sum = code.multiply_add(code.lane(down, row), run, *sum);
          ++sum;
        }
      }
    }
    return sums;
  };
  vectors.store(emit_nest(scope, Dims{depth_loop}, vectors.start(), add_step));
}

/// A lane has one row or column of each fragment, and a quarter of its depth.
void emit_mfma(const Scope& scope, const Block& block) {
  GpuCode& code = block.code;
  const Stage& stage = scope.stage();
  const Spread spread(scope, block);
  const SumVectors vectors(scope, spread);
  const int64_t lanes = code.traits().warp_lanes;
  const int64_t depth = stage.exprs[matrix_operand(stage, 0)].dtype == i8 ? code.traits().mfma_i8_depth : fragment_side;
  const int64_t run = depth * fragment_side / lanes;
  const Reg lane = code.cast(block.thread, i64) & (lanes - 1);

  const auto fragment = [&](int64_t side, int64_t offset, int64_t first_step) {
    const Reg warps_first = spread.first_among(side, lanes);
    const Scope line = scope.at(side, warps_first + (lane & (fragment_side - 1)), offset);
    const Reg quarter = lane / fragment_side * run;
    const Ref operand = matrix_operand(stage, side);
    if (stage.stride(stage.exprs[operand].affine, depth_loop) <= 1)
      return line.vector_at(depth_loop, quarter, first_step, run).value(operand);
    const auto element = [&](int64_t n) { return line.at(depth_loop, quarter, first_step + n).value(operand); };
    return code.vector_of(mapped(sequence(run), element));
  };

  Regs sums = vectors.start();
  for (int64_t step = 0; step < stage.loops[depth_loop].extent; step += depth) {
    const Regs across = mapped(vectors.columns, [&](int64_t column) { return fragment(column_loop, column, step); });
    auto sum = sums.begin();
    for (const int64_t row : vectors.rows) {
      const Reg down = fragment(row_loop, row, step);
      for (const Reg columns : across) {
        *sum = code.multiply_fragments(columns, down, *sum);
        ++sum;
      }
    }
  }
  vectors.store(sums);
}

}  // namespace tessera::detail
