#pragma once

// Copies between one shard, on the host or on a GPU, and the user's memory.

#include "runtime/client_state.hpp"

namespace tessera::detail {

/// Throws if the device is another process's.
std::byte* shard_of(const Storage& storage, int64_t device);

/// A box of a shard's tile, and the same elements in the user's memory.
struct UserBlock {
  Box box;
  std::byte* data = nullptr;  ///< Of the first element. If it is null, all are `fill`.
  DType dtype = f32;          ///< Not a packed one.
  Dims strides;
  Bits fill = 0;  ///< In the type of the array.
};

/// On a GPU, what the blocks leave out becomes zero.
void write_shard(const Storage& storage, int64_t device, std::span<const UserBlock> blocks);

/// With a `reduction`, the block is combined with what the user's memory holds, which must have its type.
void read_shard(const Storage& storage, int64_t device, const UserBlock& block,
                std::optional<Reduction> reduction = {});

}  // namespace tessera::detail
