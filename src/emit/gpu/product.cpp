// A block computes a tile of the result. It brings slices of both operands into shared memory, wherever their elements
// come from, so a convolution is a product like any other. Each thread keeps its part of the tile in registers.

#include "emit/gpu/block.hpp"
#include "emit/sums.hpp"

namespace tessera::detail {
namespace {

class BlockProduct {
public:
  BlockProduct(const Scope& scope, const Block& block)
      : code_(scope.code()),
        stage_(scope.stage()),
        block_(block),
        loops_(product_loops(stage_)),
        dtype_(stage_.exprs[stage_.next[0]].dtype),
        scope_(spot_at(scope, loops_.batch, scope.kernel().tile[0]).scope),
        sides_{side(0, loops_.rows, stage_.mapping.height, block.thread / product_side),
               side(1, loops_.columns, stage_.mapping.lanes, block.thread & (product_side - 1))} {}

  void emit() const {
    const auto& [rows, columns] = sides_;
    const int64_t depth = stage_.steps(loops_.summed);
    const Reg zero = widened(code_.constant(i32, 0), depth);
    const Accumulation::Range slices{zero, code_.constant(zero.dtype, depth), product_side,
                                     ceil_div(depth, product_side)};
    const auto add_slice = [&](Reg first, const Regs& now) {
      for (const Side& operand : sides_) fetch(operand, first, depth);
      code_.barrier();
      Regs next = multiply(now);
      code_.barrier();
      return next;
    };
    const Regs nothing(rows.width, code_.constant(dtype_, 0, columns.width));
    const Regs sums = Accumulation(stage_).loop(slices, nothing, add_slice, product_side);

    for (int64_t r = 0; r < rows.width; ++r) {
      const Reg row = rows.first + code_.cast(rows.own, rows.first.dtype) + r;
      only_if(is_inside(rows, row), [&] {
        const Scope in_row = spot_at(scope_, rows.loops, row).scope;
        for (int64_t c = 0; c < columns.width; ++c) {
          const Reg column = columns.first + code_.cast(columns.own, columns.first.dtype) + c;
          only_if(is_inside(columns, column), [&] {
            spot_at(in_row, columns.loops, column).scope.store(stage_.stores[0], code_.lane(sums[r], c));
          });
        }
      });
    }
  }

private:
  /// One operand, and the dimension of the tile that goes with it.
  struct Side {
    Ref value;
    Dims loops;
    int64_t extent;
    int64_t width;  ///< Of each thread's part.
    Reg first;      ///< Of the block's tile.
    Reg own;        ///< Where the thread's part starts in the tile.
    Pointer slice;  ///< A row for each step of the sum, with `width` elements of padding against bank conflicts.
    bool runs_along_sum;
  };

  Side side(std::size_t number, const Dims& loops, int64_t width, Reg place) const {
    const KernelValues& kernel = scope_.kernel();
    const std::vector<std::uint64_t>& masks = scope_.dependencies();
    const bool along_sum = std::any_of(stage_.exprs.begin(), stage_.exprs.end(), [&](const Expr& expr) {
      return expr.kind == Expr::Kind::load && masks[&expr - stage_.exprs.data()] == masks[stage_.next[number]] &&
             stage_.stride(expr.affine, loops_.summed.back()) == 1;
    });
    const int64_t extent = stage_.steps(loops);
    return {stage_.next[number],
            loops,
            extent,
            width,
            widened(kernel.tile[number + 1], extent) * (product_side * width),
            place * width,
            kernel.buffers[kernel.buffers.size() - 2 + number],
            along_sum};
  }

  static Reg is_inside(const Side& side, Reg index) {
    return side.extent % (product_side * side.width) == 0 ? Reg{} : index < side.extent;
  }

  Pointer in_slice(const Side& side, Reg step, Reg place) const {
    return code_.offset(side.slice, dtype_, step * ((product_side + 1) * side.width) + place);
  }

  /// Steps past the end of the sum are zero. Places past the end of the tile repeat the last one, and are never stored.
  void fetch(const Side& side, Reg first_step, int64_t depth) const {
    const int64_t length = product_side * side.width;
    code_.loop(code_.constant(i32, 0), code_.constant(i32, product_side * length), block_threads, {},
               [&](Reg first, const Regs& none) {
                 const Reg element = code_.bitcast(first + block_.thread, u32);
                 const Reg step = code_.bitcast(side.runs_along_sum ? element % product_side : element / length, i32);
                 const Reg place = code_.bitcast(side.runs_along_sum ? element / product_side : element % length, i32);
                 const Reg index = side.first + code_.cast(place, side.first.dtype);
                 const Reg summed = first_step + code_.cast(step, first_step.dtype);
                 const bool ragged = depth % product_side != 0;
                 const Scope at =
                     spot_at(scope_, side.loops, is_inside(side, index) ? lesser(index, side.extent - 1) : index).scope;
                 const Reg value =
                     spot_at(at, loops_.summed, ragged ? lesser(summed, depth - 1) : summed).scope.value(side.value);
                 code_.store(in_slice(side, step, place), ragged ? choose(summed >= depth, 0, value) : value);
                 return none;
               });
  }

  Regs multiply(const Regs& sums) const {
    return code_.loop(code_.constant(i32, 0), code_.constant(i32, product_side), 1, sums, [&](Reg step, Regs now) {
      const auto own = [&](const Side& side) { return code_.load(in_slice(side, step, side.own), dtype_, side.width); };
      const Reg down = own(sides_[0]);
      const Reg across = own(sides_[1]);
      for (int64_t r = 0; r < sides_[0].width; ++r) now[r] = code_.multiply_add(code_.lane(down, r), across, now[r]);
      return now;
    });
  }

  Code& code_;
  const Stage& stage_;
  const Block& block_;
  ProductLoops loops_;
  DType dtype_;
  Scope scope_;
  std::array<Side, 2> sides_;
};

}  // namespace

void emit_block_product(const Scope& scope, const Block& block) { BlockProduct(scope, block).emit(); }

}  // namespace tessera::detail
