#pragma once

#include <tessera/compiler/target.hpp>

#include "image/script.hpp"
#include "kernel/expr.hpp"
#include "kernel/loop_set.hpp"

namespace tessera::detail {

struct StageLoop {
  enum class Kind : std::uint8_t {
    parallel,
    serial,   ///< Its steps must run in order, on one thread.
    reduced,  ///< The accumulators run along it.
  };
  /// How a product wants it to run. Such a loop is not merged with others.
  enum class Form : std::uint8_t { any, written_out, in_lanes };

  int64_t extent = 1;
  Kind kind = Kind::parallel;
  std::optional<Affine> limit;  ///< It stops here if that is sooner, as in the last tile.
  Form form = Form::any;

  /// The greatest number that divides every count of steps that it has.
  int64_t granule() const;
};

struct Store {
  int64_t buffer = 0;
  Affine address;
  Ref value = 0;
  Ref guard = always;
  std::optional<Reduction> atomic;  ///< How it is combined with what is there, which other threads may do too.
};

/// Elements that will be needed soon. Their address may be outside the buffer.
struct Prefetch {
  int64_t buffer = 0;
  DType dtype = f32;
  Affine address;
  int64_t elements = 1;
};

/// A digit of a thread's number, and how far a step of it moves the thread along a loop.
struct ThreadDigit {
  int64_t extent = 1;
  int64_t loop = no_loop;  ///< With none, the threads that differ only in it do the same.
  int64_t stride = 0;
};

/// How a stage uses the processor. A backend fills in the part that it has a use for.
struct Mapping {
  Dims order;                ///< Of the loops, from the outside in.
  int64_t vector = no_loop;  ///< The loop that runs in `lanes` at once.
  int64_t lanes = 1;
  int64_t across = no_loop;  ///< The loop along which some loads are contiguous, and are transposed in registers.
  int64_t rows = no_loop;    ///< Of a product: the loop of which `height` steps are kept in registers.
  int64_t height = 1;
  int64_t beside = no_loop;  ///< Likewise `width` steps of one along which the second operand changes.
  int64_t width = 1;
  int64_t sum_steps = 1;         ///< Of a product: how many steps of its sum are written out in a row.
  bool has_padded_rows = false;  ///< Of a product: its second operand may be read past the limit of `vector`.
  int64_t team = 1;              ///< How many threads share the steps of one result.
  /// What it stores is still there from the thread's last task, unless that was elsewhere along these of the grid.
  std::optional<Dims> renewed_along;
  std::vector<Prefetch> prefetches;  ///< At each step.

  /// The digits of a thread's number, from the least significant. If there are any, a thread has all places whose
  /// digits along the loops are its own, and its code is written out for each, so that they can be in registers.
  std::vector<ThreadDigit> spread;
  MatrixUnit unit = MatrixUnit::none;  ///< Of a product.
  bool is_ahead = false;               ///< It fills a slot for a later trip, and whoever reads that waits for it.
  bool is_async = false;               ///< It may go on after its statement, until an Await covers it.
};

/// The most terms that are added to a float one after another. The rounding error of a sum grows with that number, so
/// longer ones are sums of sums. A product has more sums than registers for a second level, and so pays more for it.
inline constexpr int64_t longest_reduction_run = 64;
inline constexpr int64_t longest_product_run = 512;

/// What each element of a product's operands holds. A step adds up the products of the parts.
enum class Packing : std::uint8_t {
  none,
  pairs,    ///< Two numbers of 16 bits.
  bytes,    ///< Four bytes. Those of the second operand are signed unless the processor has `ByteDot::vnni`.
  nibbles,  ///< Likewise, but those of the second operand are from 0 to 15.
};

/// A nest of loops over expressions: one op with all that is fused into it, for a whole array or for a tile.
struct Stage {
  enum class Kind : std::uint8_t {
    map,      ///< Stores at each step.
    reduce,   ///< Takes the accumulators from `initial` through `next` along the reduced loops, and then stores.
    scan,     ///< The same, but stores after each step.
    product,  ///< Sums `next[0]` times `next[1]`, and then stores. Only the second changes along the result's rows.
    sort,     ///< Stores the first `initial[0]` of the order in which `next[0]` puts the steps of its last two loops.
    pack,     ///< A map that copies an operand into the order in which the next stage reads it.
  };
  Kind kind = Kind::map;
  std::vector<StageLoop> loops;
  Exprs exprs;
  std::vector<Store> stores;
  std::vector<Ref> initial;
  std::vector<Ref> next;
  std::optional<Reduction> reduction;  ///< If the accumulator may be split into lanes.
  /// Of a product: the guard under which its sum goes on from what the place of its store holds.
  std::optional<Ref> resumes;
  Packing packing = Packing::none;
  /// Of a running sum of f32: its accumulators are the sums of the recent terms and of the earlier ones. After each run
  /// of terms, as much of the first moves into the second as that can hold.
  bool has_two_parts = false;
  /// Its f32 need not be exact: a product may cut its operands to TF32, and others may take the processor's own `exp`.
  bool is_rough = false;
  Mapping mapping;

  /// Of a product: its operands are summed into accumulator 1 along the loops that are written out, and after each such
  /// group, accumulator 0 becomes `next[2]`.
  bool has_groups() const { return kind == Kind::product && initial.size() > 1; }

  /// The atom of a loop, or `always` if nothing uses it.
  Ref atom_of(int64_t loop) const;
  int64_t stride(const Affine& address, int64_t loop) const { return address.scale_of(atom_of(loop)); }
  int64_t volume() const { return product(mapped(loops, &StageLoop::extent)); }
  int64_t steps(const Dims& some) const { return product(mapped(pick(loops, some), &StageLoop::extent)); }
  Dims loops_of(StageLoop::Kind wanted) const;
  Dims loops_of(StageLoop::Form wanted) const;
  /// Those that an expression with such dependencies changes along.
  Dims loops_in(LoopSet set) const;
  /// For each expression, the loops that it changes along.
  std::vector<LoopSet> dependencies() const;
  /// Roughly the vector instructions of one step.
  int64_t cost() const;
  /// Roughly how many steps it takes. Those of a sort are comparisons.
  int64_t work() const;
};

int64_t flops_of(const Stage& stage);

/// A load or a store.
struct MemoryAccess {
  int64_t buffer;
  DType dtype;
  const Affine* address;
  bool writes;
  Ref guard = always;
};
/// The loads, and then the stores. An atomic store is both.
std::vector<MemoryAccess> accesses(const Stage& stage);
/// Adds what a stage does with its buffers.
void add_uses(const Stage& stage, BufferUses& uses);

/// The step of `address` along `loop`, unless the loop also reaches it through a quotient or through data.
std::optional<int64_t> linear_stride(const Stage& stage, const std::vector<LoopSet>& dependencies,
                                     const Affine& address, int64_t loop);
/// The stride of `loop` in `address`, if the loop is one whole digit of it: the other terms never carry into it.
std::optional<int64_t> digit_stride(const Stage& stage, const Affine& address, int64_t loop);
/// The length of the aligned runs of steps of `loop` in which an expression is known to stay the same. 0 stands for
/// any length.
int64_t constant_run(const Stage& stage, const std::vector<LoopSet>& dependencies, Ref ref, int64_t loop);

/// Likewise the runs that start with `affine` at a multiple of their length, and in which only the loop's own term
/// changes. If it has no such term, those in which it stays the same.
int64_t aligned_run(const Stage& stage, const std::vector<LoopSet>& dependencies, const Affine& affine, int64_t loop);

/// Whether a load is contiguous along `across` and not along `along`, so that blocks of it are best transposed.
bool is_transposed_load(const Stage& stage, const std::vector<LoopSet>& dependencies, const Expr& expr, int64_t along,
                        int64_t across);

/// Whether store `n` and the next fill each other's gaps along `loop`, as the parts of complex numbers do.
bool is_first_of_pair(const Stage& stage, const std::vector<LoopSet>& dependencies, std::size_t n, int64_t loop);

/// The load that an operand of a product is, apart from conversions, or null.
const Expr* plain_load(const Stage& stage, Ref ref);
/// The expressions that `root` is made of, itself too, in their order.
std::vector<Ref> parts_of(const Stage& stage, Ref root);
/// The load among them that spans the most steps, or `always`.
Ref leading_load(const Stage& stage, Ref root);
/// Whether an operand of a product has a load that is contiguous along `loop`, and changes wherever the operand does.
bool runs_along(const Stage& stage, Ref operand, int64_t loop);
/// The summed loops, with those along which the operands are most nearly contiguous last.
Dims summed_in_order(const Stage& stage);

/// The results of a product that could share their operands in registers.
struct ProductBlock {
  int64_t width = 0;   ///< Of the result's rows, if only the second operand changes along them.
  int64_t height = 1;  ///< How many results use each element of the second operand.
};
ProductBlock block_of(const Stage& product);

/// By rising keys, and otherwise as they are.
Dims sorted_by(Dims numbers, const std::function<int64_t(int64_t)>& key);

}  // namespace tessera::detail
