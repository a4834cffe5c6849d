#pragma once

#include "passes/lower/expr.hpp"

namespace tessera::detail {

struct StageLoop {
  enum class Kind : std::uint8_t {
    parallel,
    serial,   ///< Its steps must run in order, on one thread.
    reduced,  ///< The accumulators run along it.
    outer,    ///< Of a pack: the product that it serves runs this loop.
  };
  int64_t extent = 1;
  Kind kind = Kind::parallel;
  std::optional<Affine> limit;  ///< It stops here if that is sooner, as in the last tile.

  /// The greatest number that divides every count of steps that it has.
  int64_t granule() const;
};

struct Store {
  int64_t buffer = 0;
  Affine address;
  Ref value = 0;
  Ref guard = always;
};

/// How a stage uses the processor.
struct Mapping {
  Dims order;           ///< Of the loops, from the outside in.
  int64_t vector = -1;  ///< The loop that runs in `lanes` at once.
  int64_t lanes = 1;
  int64_t across = -1;  ///< The loop along which some loads are contiguous, and are transposed in registers.
  int64_t rows = -1;    ///< Of a product: the loop of which `height` steps are kept in registers.
  int64_t height = 1;
  int64_t chunk = -1;      ///< Of a product: the loop over parts of the sum, between which the result is stored.
  int64_t pack_depth = 0;  ///< Of a product: how many loops of `order` are around its pack.
  Dims pack_key;           ///< Of a product: the dimensions of the grid along which its pack changes.
  int64_t team = 1;        ///< On a GPU: how many threads share the steps of one result.
};

/// A nest of loops over expressions: one op with all that is fused into it.
struct Stage {
  enum class Kind : std::uint8_t {
    map,      ///< Stores at each step.
    reduce,   ///< Takes the accumulators from `initial` through `next` along the reduced loops, and then stores.
    scan,     ///< The same, but stores after each step.
    product,  ///< Sums `next[0]` times `next[1]`. Only the second changes along the result's rows.
    sort,     ///< Stores the order in which `next[0]` puts the values of its last two loops, before each other.
    pack,     ///< A map that copies the second operand of the product after it into the order in which it is read.
  };
  Kind kind = Kind::map;
  std::vector<StageLoop> loops;
  Exprs exprs;
  std::vector<Store> stores;
  std::vector<Ref> initial;
  std::vector<Ref> next;
  std::optional<Reduction> reduction;  ///< If the accumulator may be split into lanes.
  bool pairs = false;                  ///< Of a product: each element of its operands holds two of 16 bits.
  /// Of a running sum of f32: its accumulators are the sums of the recent terms and of the earlier ones. After each run
  /// of terms, as much of the first moves into the second as that can hold.
  bool has_two_parts = false;
  Mapping mapping;

  /// The atom of a loop, or `always` if nothing uses it.
  Ref atom_of(int64_t loop) const;
  int64_t stride(const Affine& address, int64_t loop) const { return address.scale_of(atom_of(loop)); }
  int64_t volume() const { return product(mapped(loops, &StageLoop::extent)); }
  int64_t steps(const Dims& some) const { return product(mapped(pick(loops, some), &StageLoop::extent)); }
  Dims loops_of(StageLoop::Kind wanted) const;
  /// For each expression, a bit for each loop that it changes along.
  std::vector<std::uint64_t> dependencies() const;
  /// Roughly the vector instructions of one step.
  int64_t cost() const;
};

/// A load or a store.
struct Access {
  int64_t buffer;
  DType dtype;
  const Affine* address;
  bool writes;
};
std::vector<Access> accesses(const Stage& stage);

/// Copies expressions into a new stage, with other indices for the loops.
class StageRewriter {
public:
  explicit StageRewriter(const Stage& source)
      : indices(source.loops.size()),
        source_(source),
        refs_(source.exprs.size(), always),
        atoms_(source.exprs.size()) {}

  Affine add_loop(StageLoop loop);
  Ref copy(Ref ref);
  Affine copy(const Affine& affine);
  /// Has `copy` give `value` for `ref`.
  void replace(Ref ref, Ref value) { refs_[ref] = value; }
  /// The source with the new loops.
  Stage finish();
  /// A stage of other stores.
  Stage finish(Stage::Kind kind, std::vector<Store> stores);

  ExprBuilder builder;
  std::vector<StageLoop> loops;
  std::vector<Affine> indices;                                      ///< For each loop of the source.
  std::function<void(int64_t& buffer, Affine& address)> readdress;  ///< Sees each new address.

private:
  const Stage& source_;
  std::vector<Ref> refs_;
  std::vector<std::optional<Affine>> atoms_;
};

/// Joins the loops that every index walks as one, and drops those of one step and the expressions that nothing uses.
Stage merge_loops(const Stage& stage);

/// Joins the rows of a map if several fit in `lanes`, also where it loads one value for each, by a quotient.
Stage join_short_rows(const Stage& stage, int64_t lanes);

/// Splits the loop along the result's rows where an index divides it, so that loads run along the minor part.
Stage split_at_quotients(Stage stage);

}  // namespace tessera::detail
