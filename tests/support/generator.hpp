#pragma once

#include "support/harness.hpp"

namespace tessera::test {

/// A random program with random shardings, of the first `ops` ops that `seed` gives. All its arithmetic is exact, or
/// overflows in any order, also if its arguments have infinities and NaNs.
Computation generate_program(std::uint64_t seed, int ops);

/// Compiles and runs the program of `seed`. If it disagrees with the interpreter or does not read back from its text,
/// returns the fault and the shortest start of the program that shows one.
std::string check_generated(std::uint64_t seed, Machine& machine);

}  // namespace tessera::test
