#pragma once

#include "codegen/nests.hpp"

namespace tessera::detail {

/// A module of KernelFunctions.
class CpuCode final : public Code {
public:
  explicit CpuCode(const ProcessorTraits& traits) : Code(traits) {}

  bool has_quick_f64() const override { return true; }
  void add_kernel(const std::string& name, const Kernel& kernel) override;

  /// Adds to `c` the products of the two halves of each lane of `a` with those of `b`: bf16 in f32, or i16 in i32.
  Reg multiply_add_pairs(Reg a, Reg b, Reg c);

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

  int64_t alignment_of(DType dtype, int64_t /*lanes*/) const override { return element_bytes(dtype); }
};

/// A map, a pack, a reduction or a scan.
void emit_loops(Scope scope, Pointer workspace);
void emit_product(const Scope& scope, CpuCode& code);
void emit_sort(const Scope& scope, Pointer workspace);

}  // namespace tessera::detail
