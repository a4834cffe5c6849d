#pragma once

#include <tessera/runtime/client.hpp>

namespace tessera::detail {

/// Keeps freed blocks for reuse, so that repeated calls cause no page faults. All memory kinds are the same here.
std::shared_ptr<Allocator> make_pooled_allocator();

/// A block that returns to `allocator` with its last copy. Throws DeviceError if there is no memory.
std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind);

}  // namespace tessera::detail
