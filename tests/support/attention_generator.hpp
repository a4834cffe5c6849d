#pragma once

#include "support/harness.hpp"

namespace tessera::test {

/// Compiles and runs the attention of `seed`, which has random shapes, spellings, masks, shardings and extreme scores,
/// and may have a gradient. Returns the fault and the choices if it disagrees with the interpreter, stores its scores
/// or does not read back from its text.
std::string check_attention(std::uint64_t seed, Machine& machine);

}  // namespace tessera::test
