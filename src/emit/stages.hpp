#pragma once

#include "emit/scope.hpp"
#include "passes/lower/lower.hpp"

namespace tessera::detail {

using ScopeBody = std::function<Regs(Scope, const Regs&)>;

/// Scalar loops, one inside the other, that carry `state`.
Regs emit_nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body);

/// A map, a pack, a reduction or a scan.
void emit_loops(const Scope& scope);
/// `pack` is null if the product has none.
void emit_product(const Scope& scope, const Stage* pack);
void emit_sort(const Scope& scope);

void emit_kernel(Code& code, const std::string& name, const Kernel& kernel);

}  // namespace tessera::detail
