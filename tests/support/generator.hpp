#pragma once

#include "support/harness.hpp"

namespace tessera::test {

enum class Arithmetic : std::uint8_t {
  exact,   ///< Or it overflows in any order, also if the arguments have infinities and NaNs.
  smooth,  ///< In f64, apart from kinks and steps that random arguments do not hit. The one result is a scalar.
};

/// A random program with random shardings, of the first `ops` ops that `seed` gives.
Computation generate_program(std::uint64_t seed, int ops, Arithmetic arithmetic = Arithmetic::exact);

/// Nothing if the program of `seed` has no fault, and otherwise that of its shortest start that has one.
std::string shortest_fault(std::uint64_t seed, const std::function<std::string(int ops)>& fault_with);

/// Compiles and runs the program of `seed`. If it disagrees with the interpreter or does not read back from its text,
/// returns the fault and the shortest start of the program that shows one.
std::string check_generated(std::uint64_t seed, Machine& machine);

}  // namespace tessera::test
