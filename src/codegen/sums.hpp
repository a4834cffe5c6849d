#pragma once

#include "codegen/nests.hpp"

namespace tessera::detail {

/// Writes the loops along which a stage accumulates. Where floats are summed, no accumulator takes a long run of terms:
/// a long loop is cut into blocks that start from zero, and the blocks' sums are summed in the same way. So the
/// rounding error grows with the logarithm of the length, as that of a pairwise sum does.
class Accumulation {
public:
  using LoopBody = std::function<Regs(Reg, const Regs&)>;

  struct Range {
    Reg first;
    Reg end;
    int64_t step;
    int64_t most_trips;
  };

  explicit Accumulation(const Stage& stage);

  /// The terms that a loop adds to its accumulators, if its body adds `run`.
  int64_t run_of(int64_t trips, int64_t run = 1) const;
  Regs loop(const Range& range, const Regs& state, const LoopBody& body, int64_t run = 1) const;
  /// As `emit_nest`.
  Regs nest(Scope scope, std::span<const int64_t> loops, const Regs& state, const ScopeBody& body,
            int64_t run = 1) const;

private:
  Regs loop_in_two_parts(const Range& range, const Regs& state, const LoopBody& body) const;

  int64_t longest_run_ = INT64_MAX;
  bool has_two_parts_;
};

}  // namespace tessera::detail
