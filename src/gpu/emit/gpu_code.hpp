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
  Reg rough_exp(Reg x) override;
  Reg rough_quotient(Reg a, Reg b) override;
  bool has_quick_extrema(DType dtype) const override {
    return traits().family == ProcessorTraits::Family::nvvm && dtype == f32;
  }
  bool has_narrow_indices() const override { return true; }
  /// See `hide_trip_counts`.
  bool can_sync_in_branches() const override { return traits().family != ProcessorTraits::Family::spirv; }
  bool rounds_to_bf16() const override { return traits().family == ProcessorTraits::Family::nvvm; }

  /// Memory that the threads of a block share.
  Pointer shared(DType dtype, int64_t count);
  /// The same for buffers that have offsets. On NVIDIA's GPUs the launch must ask for it.
  Pointer placed_shared(int64_t bytes);
  /// All threads of a block must reach it. They then see each other's stores.
  void barrier();
  /// The scalar `x` of the thread whose number differs in the bits of `distance`. The whole warp must reach it.
  Reg exchange_in_warp(Reg x, int64_t distance);

  /// Like `for_range`, but no later compiler unrolls it.
  void rolled_loop(Reg first, Reg end, int64_t step, const std::function<void(Reg)>& body);

  /// The bits of a vector as one u32 or u64.
  Reg as_word(Reg x);
  /// The u32 address of shared memory.
  Reg shared_address(Pointer pointer);

  // NVIDIA's own:

  /// Inline PTX, in which `$0` and on are the `outputs` and then the `inputs`. An output that has a value starts with
  /// it.
  Regs assembly(const std::string& text, const Regs& outputs = {}, const Regs& inputs = {});
  /// Starts a copy to shared memory. Unless `is_wanted` holds or is empty, it writes zeros and reads nothing.
  void copy_async(Pointer to, Pointer from, int64_t bytes, Reg is_wanted);
  void await_copies(int64_t pending);
  /// For a block of so many `threads`.
  void emit_cue(Cue cue, Reg thread, int64_t threads);
  /// It reads shared memory by another way than stores take.
  void fence_for_wgmma();
  /// The thread's number, read so that nothing that follows from it can move out of a loop.
  Reg fresh_thread_number(int64_t threads);
  /// The u32 number of the first of the threads that issue `wgmma` together.
  Reg first_of_warp_group(Reg thread, int64_t threads);
  /// `ldmatrix`: four u32, each of a matrix of 8 lines of 16 bytes. Each lane gives the address of one line.
  Regs load_matrices(Pointer line, bool transposes);

  /// AMD's MFMA of 16 by 16 sums.
  Reg multiply_fragments(Reg a, Reg b, Reg sums);

private:
  /// What a thread starts with. The numbers are i32.
  struct Entry {
    std::vector<Pointer> buffers;
    Reg partition;
    Reg block;  ///< In its row of the grid.
    Reg row;    ///< Empty if there is only one.
    Reg thread;
  };
  void add_function(const std::string& name, const Kernel& kernel, const std::function<void(const Entry&)>& body);
  /// With no elements, it is what the launch gives.
  Pointer declare_shared(DType dtype, int64_t count, int64_t alignment);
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
  Reg thread;  ///< An i32.
  int64_t threads;
  bool uses_matrix_unit = false;
  std::map<DType, Pointer> partials;  ///< A place for each thread, for reductions across warps.
  Reg first_of_group;                 ///< Only with `wgmma`.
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
void emit_block_sort(const Scope& scope, const Block& block);

}  // namespace tessera::detail
