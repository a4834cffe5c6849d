#pragma once

#include <cstdint>
#include <functional>

/// Marks what the shared libraries export.
#define TESSERA_API __attribute__((visibility("default")))

/// Marks a function that is defined in a `definitions/` folder. It is a template in name only, since templates alone
/// may be both defined in a header and left to a library. <tessera/core.hpp>, <tessera/ir.hpp> and
/// <tessera/reshard.hpp> include the definitions, and so need no library. The other headers save each includer seconds
/// by leaving them to the explicit instantiations in the libraries.
#define TESSERA_DEFERRED \
  template <int = 0>     \
  TESSERA_API

namespace tessera {

/// A thread pool of the user's. It calls `task(0)` to `task(count - 1)`, at once where it can, and returns when all
/// have returned. The tasks do not throw and do not wait for each other.
using Executor = std::function<void(std::int64_t count, const std::function<void(std::int64_t)>& task)>;

}  // namespace tessera
