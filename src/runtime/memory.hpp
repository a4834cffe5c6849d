#pragma once

#include <mutex>

#include <tessera/runtime/client.hpp>

namespace tessera::detail {

/// Keeps the blocks of `source` for reuse, so that repeated calls cause no page faults and no calls of a driver.
/// Devices for which `home` is the same share their blocks.
std::shared_ptr<Allocator> pooled(std::unique_ptr<Allocator> source, std::function<int64_t(int64_t, MemoryKind)> home);

/// All memory kinds are the same here.
std::shared_ptr<Allocator> make_host_allocator();

/// A block that returns to `allocator` with its last copy. Throws DeviceError if there is no memory.
std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind);

}  // namespace tessera::detail
