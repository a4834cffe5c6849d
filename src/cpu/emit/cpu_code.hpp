#pragma once

#include "codegen/nests.hpp"

namespace tessera::detail {

/// A module of KernelFunctions.
class CpuCode final : public Code {
public:
  explicit CpuCode(const ProcessorTraits& traits) : Code(traits) {}

  bool has_quick_f64() const override { return true; }
  bool has_quick_gathers() const override { return has_mask_registers(); }
  bool has_quick_masked_stores() const override { return has_mask_registers(); }
  bool guesses_branches() const override { return true; }
  void add_kernel(const std::string& name, const Kernel& kernel) override;

  /// A zero for `add_product` to start from. It may have narrower lanes, in which up to 8 steps of nibbles fit.
  Reg empty_sum(Packing packing, DType dtype, int64_t lanes);
  /// Adds to each lane of `sum` the products of the parts of `first` with those of `second`.
  Reg add_product(Packing packing, Reg first, Reg second, Reg sum);
  /// With the lanes of the operands again.
  Reg finished_sum(Reg sum);

private:
  /// The parameters of a KernelFunction.
  struct Entry {
    Pointer table;
    Pointer buffers;
    Reg partition;
    Reg task;
    Reg previous;
    Pointer scratch;
  };
  void add_function(const std::string& name, const std::function<void(const Entry&)>& body);
  KernelValues values_of(const Kernel& kernel, const Entry& entry, const Dims& scratch_offsets);

  bool has_mask_registers() const {
    constexpr int64_t avx512_bytes = 64;
    return traits().vector_bytes >= avx512_bytes;
  }

  /// The same bits in other lanes.
  Reg as_lanes_of(DType dtype, Reg x);
  /// `name` is what follows `llvm.`, and the result is like `model`.
  Reg intrinsic(const std::string& name, Reg model, const Regs& operands);
  Reg add_pairs(Reg a, Reg b);
  Reg add_pairs_of_bytes(Reg without_sign, Reg with_sign);
  Reg add_bytes(Reg first, Reg second, Reg sum);

  int64_t alignment_of(DType dtype, int64_t /*lanes*/) const override { return element_bytes(dtype); }
};

/// A map, a pack, a reduction or a scan.
void emit_loops(Scope scope, Pointer workspace);
void emit_product(const Scope& scope, CpuCode& code);
void emit_sort(const Scope& scope, Pointer workspace);

}  // namespace tessera::detail
