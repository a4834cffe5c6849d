#pragma once

#include "codegen/code.hpp"
#include "kernel/kernel.hpp"

namespace tessera::detail {

/// Up to this stride, a vector is loaded as whole ones and shuffled.
inline constexpr int64_t longest_shuffled_step = 4;

/// What all stages of a kernel see.
struct KernelValues {
  Code& code;
  const Kernel& kernel;
  std::vector<Pointer> buffers;  ///< Empty for those in registers.
  Regs tile;                     ///< The task's place in the grid.
  Reg partition;
  /// Buffers of which a load that is not wanted may touch nothing, since other threads are writing them.
  Dims contested;
  Regs trips;  ///< Of the loops around the statement that is being written.
  /// What the thread holds there of each buffer in registers: scalars, by how far they are from its first element.
  std::map<int64_t, std::map<int64_t, Reg>> registers;
};

/// One place in the loops of a stage, where it evaluates expressions, each once. A nested place is a copy.
class Scope {
public:
  Scope(KernelValues& kernel, const Stage& stage);

  Code& code() const { return kernel_->code; }
  KernelValues& kernel() const { return *kernel_; }
  const Stage& stage() const { return *stage_; }
  bool changes(Ref ref, int64_t loop) const { return dependencies()[ref].has(loop); }
  bool is_fixed(Ref ref) const { return dependencies()[ref] == LoopSet{}; }
  const std::vector<LoopSet>& dependencies() const { return *dependencies_; }

  /// The place where `loop` is at `index + offset`. An empty `index` is 0.
  Scope at(int64_t loop, Reg index, int64_t offset = 0) const;
  /// The same with `lanes` steps of the loop at once, of which those past `end` are masked if it is given.
  /// Requires: `index` is a multiple of `lanes`.
  Scope vector_at(int64_t loop, Reg index, int64_t offset, int64_t lanes, Reg end = {}) const;
  Reg index_of(int64_t loop) const { return indices_[loop]; }

  /// Where a loop stops.
  Reg end_of(int64_t loop);
  /// An i64 scalar, or a vector of `index_type`.
  Reg index_value(const Affine& affine);

  Reg value(Ref ref);
  Regs values(const std::vector<Ref>& refs) {
    return mapped(refs, [&](Ref ref) { return value(ref); });
  }
  void define(Ref ref, Reg value) { values_[ref] = value; }
  void set_state(Regs state);
  /// Evaluates now what `roots` need and no loop that is yet to be entered changes.
  void hoist(const std::vector<Ref>& roots);

  /// The condition that the stage's guards hold their usual values in all lanes, or nothing if it has none.
  Reg guards_are_usual();
  void assume_usual_guards() { assuming_ = true; }

  /// The first lane's element.
  Pointer address(int64_t buffer, DType dtype, const Affine& index);
  Reg load(int64_t buffer, DType dtype, const Affine& index, Reg guard = {});
  void store(const Store& store, Reg value);
  /// Does store `n` of the stage and the next as one, if they interleave. There is a value for each of its stores.
  bool store_pair(std::size_t n, const Regs& values);
  void prefetch(const Prefetch& ahead);
  Reg mask() const { return mask_; }
  int64_t lanes() const { return lanes_; }

private:
  /// An index in parts: `base + constant + step * lane + spread`.
  struct Linear {
    Reg base;
    int64_t constant = 0;
    int64_t step = 0;
    Reg spread;
  };

  Linear split(const Affine& affine);
  Reg first_lane(const Linear& linear) const;
  DType index_type(const Affine& affine) const;
  DType scalar_index_type(const Affine& affine) const;
  int64_t equal_lanes(Ref ref) const;
  Scope at_first_lane() const { return at(vector_, indices_[vector_], offsets_[vector_]); }
  std::vector<Affine::Term> spreading_terms(const Affine& index);
  bool is_inexact(Ref ref) const;
  Reg compute(Ref ref);
  Reg load_one(int64_t buffer, DType dtype, const Affine& index, Reg guard);
  std::vector<Pointer> addresses_of_lanes(int64_t buffer, DType dtype, const Affine& index);
  Reg load_every(int64_t step, int64_t buffer, DType dtype, const Affine& index);
  bool is_unforeseeable(Reg guard, const Affine& index) const;
  int64_t register_of(const Affine& index, int64_t lane) const;
  Pointer swizzled_address(int64_t buffer, const Affine& index);
  std::optional<bool> usual_value(Ref ref) const;
  std::optional<bool> known(Ref ref) const;
  /// Empty if it is known to hold.
  Reg guard_value(Ref ref) { return ref == always || known(ref) == true ? Reg{} : value(ref); }
  void forget(int64_t loop);

  KernelValues* kernel_;
  const Stage* stage_;
  std::shared_ptr<const std::vector<LoopSet>> dependencies_;
  Regs values_;
  Regs indices_;
  Dims offsets_;
  LoopSet entered_;
  Regs state_;
  int64_t vector_ = no_loop;
  int64_t lanes_ = 1;
  Reg mask_;
  bool assuming_ = false;
};

}  // namespace tessera::detail
