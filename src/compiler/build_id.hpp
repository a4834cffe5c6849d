#pragma once

#include <string>

namespace tessera::detail {

/// Bytes that change whenever the compiler's code does: the linker's IDs of this library, the runtime and LLVM.
std::string build_id();

}  // namespace tessera::detail
