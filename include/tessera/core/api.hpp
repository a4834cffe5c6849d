#pragma once

#include <cstdint>
#include <functional>

/// Marks what the shared libraries export.
#define TESSERA_API __attribute__((visibility("default")))

namespace tessera {

/// A thread pool of the user's. It calls `task(0)` to `task(count - 1)`, at once where it can, and returns when all
/// have returned. The tasks do not throw and do not wait for each other.
using Executor = std::function<void(std::int64_t count, const std::function<void(std::int64_t)>& task)>;

}  // namespace tessera
