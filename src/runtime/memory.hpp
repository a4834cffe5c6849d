#pragma once

#include <mutex>

#include <tessera/runtime/client.hpp>

namespace tessera::detail {

/// How much a pool keeps of what has been freed.
enum class Keeping : std::uint8_t {
  /// 1 GiB, or else the last block.
  little,
  /// For memory whose freeing may wait for a GPU. Only a new block makes it free any: if there is no room, or if it
  /// keeps more than 1 GiB and several times the most that was ever in use.
  working_set
};

/// Keeps the blocks of `source` for reuse, so that repeated calls cause no page faults and no calls of a driver.
/// Devices for which `home` is the same share their blocks.
std::shared_ptr<Allocator> pooled(std::unique_ptr<Allocator> source, Keeping keeping,
                                  std::function<int64_t(int64_t, MemoryKind)> home);

/// Frees what `allocator` keeps, if it is a pool.
void release_kept(Allocator& allocator);

/// Nothing unless `allocator` is a pool.
std::optional<MemoryUse> memory_use(Allocator& allocator, int64_t device);

/// All memory kinds are the same here.
std::shared_ptr<Allocator> make_host_allocator();

/// A block that returns to `allocator` with its last copy. Throws DeviceError if there is no memory.
std::shared_ptr<std::byte> allocate(const std::shared_ptr<Allocator>& allocator, int64_t bytes, int64_t device,
                                    MemoryKind kind);

}  // namespace tessera::detail
