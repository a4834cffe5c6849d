#pragma once

#include "emit/scope.hpp"
#include "passes/lower/lower.hpp"

namespace tessera::detail {

using ScopeBody = std::function<Regs(Scope, const Regs&)>;

/// Scalar loops, one inside the other, that carry `state`.
Regs emit_nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body);

/// Evaluates the stage's stores at one place.
Regs store_all(Scope scope);
/// One step of the accumulators. Masked lanes of a reduced loop keep what they had.
Regs advance(Scope scope, const Regs& state);
Reg across_lanes(Reduction kind, Reg x);
/// The reduced loops of one result, or of one vector of results, and its stores.
Regs emit_accumulation(Scope scope, std::span<const int64_t> loops);

/// The i64 digits of a task's number.
Regs place_in_grid(Reg task, const Dims& grid);

/// A map, a pack, a reduction or a scan.
void emit_loops(const Scope& scope, const std::vector<Prefetch>& ahead = {});
/// `pack` is null if the product has none.
void emit_product(const Scope& scope, const Stage* pack);
void emit_sort(const Scope& scope);

void emit_kernel(Code& code, const std::string& name, const Kernel& kernel);
void emit_gpu_kernel(Code& code, const std::string& name, const Kernel& kernel);

}  // namespace tessera::detail
