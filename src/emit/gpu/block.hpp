#pragma once

#include "emit/stages.hpp"
#include "passes/lower/gpu/threads.hpp"

namespace tessera::detail {

/// What the threads of a block see, beside the kernel's values.
struct Block {
  Reg thread;                         ///< An i32.
  std::map<DType, Pointer> partials;  ///< A place for each thread, for reductions across warps.
};

/// A place in some loops of a stage.
struct Spot {
  Scope scope;
  Reg inside;  ///< Whether it is before the loops' limits. Empty if they have none.
};

/// The place at step number `flat` of `loops`, the last of which takes `lanes` at a time.
Spot spot_at(Scope scope, std::span<const int64_t> loops, Reg flat, int64_t lanes = 1);

/// `number`, in a type that can count to `end`.
Reg widened(Reg number, int64_t end);

/// Shares the numbers below `count` among the threads.
void for_each_step(const Block& block, int64_t count, const std::function<void(Reg)>& body);

/// Runs `body` if `condition` holds or is empty.
void only_if(Reg condition, const std::function<void()>& body);

/// A map, a pack, a reduction or a scan.
void emit_thread_loops(const Scope& scope, Block& block);
void emit_block_product(const Scope& scope, const Block& block);
void emit_block_sort(const Scope& scope, const Block& block);

}  // namespace tessera::detail
