#pragma once

// Stages whose mapping has a spread.

#include "gpu/emit/gpu_code.hpp"
#include "gpu/products/layout.hpp"

namespace tessera::detail {

/// The places of a stage that one thread has. Along each loop they are its first place plus some constant offsets.
class Spread {
public:
  Spread(const Scope& scope, const Block& block);

  /// Of each vector of `lanes`.
  Dims offsets(int64_t loop, int64_t lanes = 1) const;
  /// How many of its places along a loop lie side by side.
  int64_t run(int64_t loop) const;

  /// An i64. It is empty if all threads start at 0.
  Reg first(int64_t loop) const { return first_among(loop, 1); }
  /// That of the first of so many neighbouring threads, such as a warp.
  Reg first_among(int64_t loop, int64_t neighbours) const;
  /// That of the thread with the given u32 number.
  Reg first_of(int64_t loop, Reg thread) const;

  Scope at(const Scope& scope, int64_t loop, int64_t offset, int64_t lanes = 1) const {
    return lanes == 1 ? scope.at(loop, firsts_[loop], offset) : scope.vector_at(loop, firsts_[loop], offset, lanes);
  }

  /// Whether it is the first of the threads that have the same places. Empty if there are no others.
  Reg is_original() const;
  /// The bits of a thread's number by which it moves along a loop.
  Dims distances(int64_t loop) const;

private:
  /// Visits each digit with the number of threads below it.
  void for_each_digit(const std::function<void(const ThreadDigit&, int64_t below)>& visit) const;

  const Stage& stage_;
  Reg thread_;
  Regs firsts_;
};

/// A map, a pack, or a reduction of the rows of a tile within warps.
void emit_spread(Scope scope, const Block& block);

/// The sums of a thread's places in a product, which it keeps in registers.
class ThreadSums {
public:
  ThreadSums(const Scope& scope, const Spread& spread) : scope_(scope), spread_(spread) {}

  /// Of `lanes` neighbours: what they start as. With `may_be_empty`, a Reg with no value stands for zeros.
  Reg start(int64_t row, int64_t column, int64_t lanes = 1, bool may_be_empty = false) const;
  void store(int64_t row, int64_t column, Reg sums) const;

private:
  Scope place(int64_t row, int64_t column, int64_t lanes) const {
    return spread_.at(spread_.at(scope_, row_loop, row), column_loop, column, lanes);
  }

  const Scope& scope_;
  const Spread& spread_;
};

/// The operand of a product as a matrix unit takes it, before it is widened.
Ref matrix_operand(const Stage& product, int64_t side);

// Products, by the unit of their mapping.
void emit_multiply_adds(const Scope& scope, const Block& block);
void emit_mma(const Scope& scope, const Block& block);
void emit_wgmma(const Scope& scope, const Block& block);
void emit_mfma(const Scope& scope, const Block& block);

void await_products(const Await& await, KernelValues& values, const Block& block);

}  // namespace tessera::detail
