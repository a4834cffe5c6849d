#pragma once

#include <cstdint>
#include <functional>

/// Marks what the shared libraries export.
#define TESSERA_API __attribute__((visibility("default")))

/// Marks what is in the `definitions/` folders. <tessera/core.hpp>, <tessera/ir.hpp> and <tessera/reshard.hpp> include
/// that inline, and so need no library. The other headers leave it to the libraries, which saves each includer seconds.
#ifndef TESSERA_INLINE
#define TESSERA_INLINE inline
#endif

namespace tessera {

/// A thread pool of the user's. It calls `task(0)` to `task(count - 1)`, at once where it can, and returns when all
/// have returned. The tasks do not throw and do not wait for each other.
using Executor = std::function<void(std::int64_t count, const std::function<void(std::int64_t)>& task)>;

}  // namespace tessera
