#pragma once

// The code that all backends write alike: a kernel's statements, and the parts of a stage that one thread runs.

#include "codegen/scope.hpp"

namespace tessera::detail {

/// The i64 digits of a task's number.
Regs place_in_grid(Reg task, const Dims& grid);

/// How a backend writes the statements that are not loops.
struct LeafEmitters {
  std::function<void(const Scope&)> stage;
  std::function<void()> sync;
  std::function<void(const Await&)> await;
  std::function<void(Cue)> cue;
};
void emit_statements(const Statements& statements, KernelValues& values, const LeafEmitters& leaves);

using ScopeBody = std::function<Regs(Scope, const Regs&)>;

/// Scalar loops, one inside the other, that carry `state`.
Regs emit_nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body);
/// The same with no state.
void for_each_place(const Scope& scope, std::span<const int64_t> loops, const std::function<void(Scope)>& body);

/// Evaluates the stage's stores at one place.
void store_all(Scope scope);
/// One step of the accumulators. Masked lanes of a reduced loop keep what they had.
Regs advance(Scope scope, const Regs& state);
Reg across_lanes(Reduction kind, Reg x);
/// The reduced loops of one result, or of one vector of results, step by step. Returns the place with their state.
Scope accumulated(Scope scope, std::span<const int64_t> loops);
/// And its stores.
void accumulate_and_store(const Scope& scope, std::span<const int64_t> loops);

}  // namespace tessera::detail
