// NVIDIA's `mma.sync` and `wgmma`. A fragment is 16 rows or columns by 32 bytes of the sum, in four registers of each
// lane: the upper and the lower 8 for the first 16 bytes, and then for the others.

#include "codegen/swizzle.hpp"
#include "gpu/emit/spread.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t half_side = fragment_side / 2;

/// `{$first, ...}`.
std::string operand_list(int64_t first, int64_t count) {
  const auto name = [](int64_t number) { return formatted("${}", number); };
  return "{" + separated(mapped(sequence(count, first), name), ", ") + "}";
}

class TensorProduct {
public:
  TensorProduct(const Scope& scope, const Block& block)
      : scope_(scope),
        stage_(scope.stage()),
        code_(block.code),
        spread_(scope, block),
        sums_(scope, spread_),
        group_(block.first_of_group),
        lane_(code_.cast(block.thread, i64) & (code_.traits().warp_lanes - 1)),
        dtype_(operand(row_loop).dtype),
        step_(elements_in(dtype_, fragment_depth_bytes)),
        depth_(stage_.loops[depth_loop].extent),
        rows_(spread_.offsets(row_loop, fragment_side)) {}

  void by_warps() const {
    const Dims columns = spread_.offsets(column_loop, half_side);
    std::vector<Regs> sums = mapped(rows_, [&](int64_t row) { return start(row, /*may_be_empty=*/false); });
    const std::string text =
        formatted("mma.sync.aligned.m16n8k{}.row.col.{}.{} {}, {}, {}, {};", step_, types(), sum_type(),
                  operand_list(0, 4), operand_list(4, 4), operand_list(8, 2), operand_list(10, 4));
    const Regs results(4, {&code_, nullptr, sums[0][0].dtype});
    for (int64_t step = 0; step < depth_; step += step_) {
      const std::vector<Regs> down = mapped(rows_, [&](int64_t row) { return fragment(row_loop, row, step); });
      Regs across;
      for (std::size_t n = 0; n < columns.size(); ++n) {
        const std::size_t half = n % 2;
        if (half == 0) across = fragment(column_loop, columns[n], step);
        for (std::size_t m = 0; m < rows_.size(); ++m) {
          const std::span own = std::span(sums[m]).subspan(4 * n, 4);
          const Regs inputs = joined(down[m], {across[half], across[half + 2], own[0], own[1], own[2], own[3]});
          std::ranges::copy(code_.assembly(text, results, inputs), own.begin());
        }
      }
    }
    for (std::size_t m = 0; m < rows_.size(); ++m) store(rows_[m], sums[m]);
  }

  /// It is all one piece of assembly, so that nothing comes between the fence and the commit.
  void by_warp_groups() const {
    Regs sums;
    for (const int64_t row : rows_) sums = joined(std::move(sums), start(row, /*may_be_empty=*/true));
    const int64_t sums_of_row = std::ssize(sums) / std::ssize(rows_);
    Regs inputs;
    const auto input = [&](const Regs& regs) {
      const int64_t first = std::ssize(sums) + std::ssize(inputs);
      inputs = joined(std::move(inputs), regs);
      return regs.size() == 1 ? formatted("${}", first) : operand_list(first, std::ssize(regs));
    };

    std::string text = "wgmma.fence.sync.aligned;\n";
    for (int64_t step = 0; step < depth_; step += step_) {
      const std::string second = input({descriptor(column_loop, 0, step)});
      for (int64_t m = 0; m < std::ssize(rows_); ++m) {
        const Regs first =
            is_in_registers(row_loop) ? fragment(row_loop, rows_[m], step) : Regs{descriptor(row_loop, rows_[m], step)};
        text += formatted("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {}, {}, {}, {}{};\n",
                          stage_.loops[column_loop].extent, step_, types(), operand_list(m * sums_of_row, sums_of_row),
                          input(first), second, stage_.resumes || step > 0 ? 1 : 0, group_flags());
      }
    }
    text += "wgmma.commit_group.sync.aligned;";
    if (!stage_.mapping.is_async) text += "\nwgmma.wait_group.sync.aligned 0;";
    sums = code_.assembly(text, sums, inputs);
    for (int64_t m = 0; m < std::ssize(rows_); ++m)
      store(rows_[m], std::span(sums).subspan(m * sums_of_row, sums_of_row));
  }

private:
  const Expr& operand(int64_t side) const { return stage_.exprs[matrix_operand(stage_, side)]; }
  const KernelBuffer& buffer_of(int64_t side) const { return scope_.kernel().kernel.buffers[operand(side).number]; }
  bool is_in_registers(int64_t side) const { return operand(side).kind != Expr::Kind::load; }
  bool runs_across(int64_t side) const { return stage_.stride(operand(side).affine, side) == 1; }

  std::string_view sum_type() const { return dtype_ == i8 ? "s32" : "f32"; }

  std::string types() const {
    const std::string_view name = dtype_ == i8 ? "s8" : dtype_ == f32 ? "tf32" : to_string(dtype_);
    return formatted("{}.{}.{}", sum_type(), name, name);
  }

  /// The signs of the operands, and whether those in shared memory run across the sum.
  std::string group_flags() const {
    if (dtype_ == i8) return "";
    std::string flags = ", 1, 1";
    for (const int64_t side : {row_loop, column_loop}) {
      if (is_narrow_float(dtype_) && !is_in_registers(side)) flags += runs_across(side) ? ", 1" : ", 0";
    }
    return flags;
  }

  /// Visits a lane's sums in 16 rows, in the order of the instructions.
  void for_each_sum(int64_t first_row, const std::function<void(int64_t row, int64_t column)>& visit) const {
    for (const int64_t column : spread_.offsets(column_loop, half_side)) {
      for (const int64_t row : {first_row, first_row + half_side}) {
        visit(row, column);
        visit(row, column + 1);
      }
    }
  }

  Regs start(int64_t first_row, bool may_be_empty) const {
    Regs all;
    for_each_sum(first_row,
                 [&](int64_t row, int64_t column) { all.push_back(sums_.start(row, column, 1, may_be_empty)); });
    return all;
  }

  void store(int64_t first_row, std::span<const Reg> all) const {
    auto next = all.begin();
    for_each_sum(first_row, [&](int64_t row, int64_t column) { sums_.store(row, column, *next++); });
  }

  /// The sums of one product lie in the lanes as the first operand of the next must.
  Regs fragment(int64_t side, int64_t offset, int64_t step) const {
    const int64_t half_step = step_ / 2;
    if (is_in_registers(side)) {
      return mapped(sequence(4), [&](int64_t n) {
        Scope pair = spread_.at(scope_, row_loop, offset + n % 2 * half_side)
                         .vector_at(depth_loop, spread_.first(column_loop), step + n / 2 * half_step, 2);
        return code_.as_word(pair.value(matrix_operand(stage_, side)));
      });
    }
    const Reg line = lane_ & (half_side - 1);
    Reg place = spread_.first_among(side, code_.traits().warp_lanes) + (lane_ & half_side);
    Reg depth = lane_ / fragment_side * half_step;
    if (runs_across(side)) depth = depth + line;
    else place = place + line;
    Scope own = scope_.at(side, place, offset).at(depth_loop, depth, step);
    return code_.load_matrices(own.address(operand(side).number, dtype_, operand(side).affine), runs_across(side));
  }

  /// Of the group's part of a matrix in shared memory, from a row or column and a step on.
  Reg descriptor(int64_t side, int64_t offset, int64_t step) const {
    constexpr int panel_shift = 16;
    constexpr int period_shift = 32;
    constexpr int swizzle_shift = 62;
    const Expr& load = operand(side);
    const Swizzle swizzle(buffer_of(side));
    const auto words = [&](int64_t elements) { return static_cast<std::uint64_t>(elements / swizzle.word); };
    const std::uint64_t mode = 4 - std::countr_zero(words(swizzle.span));  // 1, 2 and 3 are 128, 64 and 32 bytes.
    const std::uint64_t shape = (runs_across(side) ? words(swizzle.panel) : 1) << panel_shift |
                                words(Swizzle::period * swizzle.span) << period_shift | mode << swizzle_shift;

    const Reg groups_first = spread_.first_of(side, group_);
    const Pointer start = scope_.at(side, groups_first).at(depth_loop, {}).address(load.number, dtype_, load.affine);
    const int64_t distance = offset * stage_.stride(load.affine, side) + step * stage_.stride(load.affine, depth_loop);
    const std::uint64_t rest = shape + words(swizzle.in_panels(distance));
    // Nothing carries into the high half.
    const Reg low = code_.shared_address(start) / word_bytes + (rest & UINT32_MAX);
    return code_.assembly(formatted("mov.b64 $0, {{$1, {}}};", rest >> bit_width(u32)), {{&code_, nullptr, u64}},
                          {low})[0];
  }

  const Scope& scope_;
  const Stage& stage_;
  GpuCode& code_;
  Spread spread_;
  ThreadSums sums_;
  Reg group_;
  Reg lane_;
  DType dtype_;
  int64_t step_;  ///< The depth of a fragment.
  int64_t depth_;
  Dims rows_;  ///< The offset of each fragment of the warp.
};

}  // namespace

void emit_mma(const Scope& scope, const Block& block) { TensorProduct(scope, block).by_warps(); }

void emit_wgmma(const Scope& scope, const Block& block) { TensorProduct(scope, block).by_warp_groups(); }

/// The sums pass through the wait, so that no use of them can come before it.
void await_products(const Await& await, KernelValues& values, const Block& block) {
  std::vector<Reg*> sums;
  for (const int64_t buffer : await.sums) {
    for (auto& [number, sum] : values.registers.at(buffer)) sums.push_back(&sum);
  }
  const Regs after = block.code.assembly(formatted("wgmma.wait_group.sync.aligned {};", await.pending),
                                         mapped(sums, [](const Reg* sum) { return *sum; }));
  for (std::size_t n = 0; n < sums.size(); ++n) *sums[n] = after[n];
}

}  // namespace tessera::detail
