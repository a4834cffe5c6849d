#pragma once

#include "codegen/nests.hpp"
#include "gpu/mapping.hpp"

namespace tessera::detail {

/// A module of GPU kernels. It adds MLIR's gpu dialect.
class GpuCode final : public Code {
public:
  explicit GpuCode(const ProcessorTraits& traits);

  void add_kernel(const std::string& name, const Kernel& kernel) override;
  Reg extremum(Fn fn, Reg a, Reg b) override;

  /// Memory that the threads of a block share.
  Pointer shared(DType dtype, int64_t count);
  /// All threads of a block must reach it. They then see each other's stores.
  void barrier();
  /// The scalar `x` of the thread whose number differs in the bits of `distance`. The whole warp must reach it.
  Reg exchange_in_warp(Reg x, int64_t distance);

private:
  /// What a thread starts with. The numbers are i32.
  struct Entry {
    std::vector<Pointer> buffers;
    Reg partition;
    Reg block;  ///< In its row of the grid.
    Reg row;    ///< Empty if there is only one.
    Reg thread;
  };
  void add_function(const std::string& name, int64_t buffers, int64_t grid_rows,
                    const std::function<void(const Entry&)>& body);
  void emit_block(const Kernel& kernel, const Entry& entry, Reg number);

  int64_t alignment_of(DType dtype, int64_t lanes) const override {
    return std::min(bytes_of(dtype, lanes), traits().vector_bytes);
  }
  bool lower_own_ops() override;

  int64_t shared_arrays_ = 0;
};

/// What the threads of a block see, beside the kernel's values.
struct Block {
  GpuCode& code;
  Reg thread;                         ///< An i32.
  std::map<DType, Pointer> partials;  ///< A place for each thread, for reductions across warps.
};

/// A place in some loops of a stage.
struct ThreadPlace {
  Scope scope;
  Reg inside;  ///< Whether it is before the loops' limits. Empty if they have none.
};

/// The place at step number `flat` of `loops`, the last of which takes `lanes` at a time.
ThreadPlace place_at(Scope scope, std::span<const int64_t> loops, Reg flat, int64_t lanes = 1);

/// `number`, in a type that can count to `end`.
Reg widened(Reg number, int64_t end);

/// Shares the numbers below `count` among the threads.
void for_each_step(const Block& block, int64_t count, const std::function<void(Reg)>& body);

/// A map, a pack, a reduction or a scan.
void emit_thread_loops(const Scope& scope, Block& block);
/// A map or a product in which each thread has one step of the loops that are not unrolled or summed.
void emit_unrolled(const Scope& scope, const Block& block);
void emit_block_sort(const Scope& scope, const Block& block);

}  // namespace tessera::detail
