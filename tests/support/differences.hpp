#pragma once

#include "support/harness.hpp"

namespace tessera::test {

/// Compiles and runs the gradient of a scalar in f64, for all its parameters in f64. Returns where that disagrees with
/// the interpreter's finite differences along a random direction, is sharded otherwise than its parameter, or
/// changes in less memory or through its text.
std::string gradient_fault(const Computation& loss, std::uint64_t seed = 1, const Setup& setup = {});

/// The same for the random program of `seed`.
std::string check_generated_gradient(std::uint64_t seed, Machine& machine);

}  // namespace tessera::test
