#include "runtime/comm/shard_copies.hpp"

#include "runtime/drivers/convert_floats.hpp"
#include "runtime/drivers/staging.hpp"

namespace tessera::detail {
namespace {

/// A shard's tile, and the boxes of it that lie in memory without gaps, its slabs.
class Tile {
public:
  explicit Tile(const ArraySpec& spec)
      : type_(spec.tile_type()),
        order_(spec.layout().minor_to_major()),
        strides_(spec.layout().strides(type_.shape())) {}

  Box whole() const { return Box::of(type_.shape()); }

  /// The slabs that fit the staging memory and meet `wanted`.
  std::vector<Box> slabs(const Box& wanted) const {
    if (wanted.volume() == 0) return {};
    Dims shape(type_.rank());
    int64_t room = Staging::part_bytes / element_bytes(type_.dtype());
    for (const int64_t dim : order_) {
      shape[dim] = std::min(room, type_.shape()[dim]);
      room = shape[dim] == type_.shape()[dim] ? room / shape[dim] : 1;
    }
    Dims counts(shape.size());
    std::transform(type_.shape().begin(), type_.shape().end(), shape.begin(), counts.begin(), ceil_div);
    std::vector<Box> found;
    for_each_index(counts, [&](Dims origin) {
      std::transform(origin.begin(), origin.end(), shape.begin(), origin.begin(), std::multiplies{});
      const Box slab = intersect(Box::at(origin, shape), whole());
      if (intersect(slab, wanted).volume() > 0) found.push_back(slab);
    });
    return found;
  }

  Interval bytes_of(const Box& slab) const {
    const int64_t start = distance(whole(), slab);
    return {start, start + slab.volume() * element_bytes(type_.dtype())};
  }

  /// Copies the part of `block` that lies in `slab` to `data`, which holds that slab.
  void write(const Box& slab, std::byte* data, const UserBlock& block) const {
    const Box common = intersect(slab, block.box);
    if (common.volume() == 0) return;
    const BlockMove move(type_.dtype(), common.shape(), strides_, block.strides);
    std::byte* to = data + distance(slab, common);
    if (block.data == nullptr) return move.fill(to, block.fill);
    const std::byte* from = start_of(common, block);
    if (block.dtype == type_.dtype()) move.copy(to, from);
    else convert_floats(common.shape(), {to, type_.dtype(), strides_}, {from, block.dtype, block.strides});
  }

  void read(const Box& slab, const std::byte* data, const UserBlock& block, std::optional<Reduction> reduction) const {
    const Box common = intersect(slab, block.box);
    if (common.volume() == 0) return;
    const BlockMove move(type_.dtype(), common.shape(), block.strides, strides_);
    std::byte* to = start_of(common, block);
    const std::byte* from = data + distance(slab, common);
    if (reduction) move.combine(to, from, *reduction);
    else if (block.dtype != type_.dtype())
      convert_floats(common.shape(), {to, block.dtype, block.strides}, {from, type_.dtype(), strides_});
    else if (to != from) move.copy(to, from);
  }

private:
  /// In elements, between their first ones.
  static int64_t steps_between(const Box& outer, const Box& inner, const Dims& strides) {
    return inner_product(inner.origin(), strides) - inner_product(outer.origin(), strides);
  }
  /// In bytes.
  int64_t distance(const Box& outer, const Box& inner) const {
    return steps_between(outer, inner, strides_) * element_bytes(type_.dtype());
  }
  static std::byte* start_of(const Box& part, const UserBlock& block) {
    return block.data + steps_between(block.box, part, block.strides) * element_bytes(block.dtype);
  }

  TensorType type_;
  Dims order_;
  Dims strides_;
};

/// Packed elements have no addresses, so they pass through a copy of the tile with a byte for each.
void write_packed(const Storage& storage, int64_t device, std::span<const UserBlock> blocks) {
  const Tile tile(unpacked_spec(*storage.spec));
  std::string elements(tile.whole().volume(), '\0');
  for (const UserBlock& block : blocks) tile.write(tile.whole(), reinterpret_cast<std::byte*>(elements.data()), block);
  const std::string packed = packed_bytes(elements);
  if (!packed.empty())
    storage.client->driver->copy(shard_of(storage, device), packed.data(), std::ssize(packed), device);
}

void read_packed(const Storage& storage, int64_t device, const UserBlock& block) {
  const TensorType type = storage.spec->tile_type();
  std::string packed(type.bytes(), '\0');
  if (!packed.empty())
    storage.client->driver->copy(packed.data(), shard_of(storage, device), std::ssize(packed), device);
  const std::string elements = unpacked_bytes(type.dtype(), packed.data(), type.elements());
  const Tile tile(unpacked_spec(*storage.spec));
  tile.read(tile.whole(), reinterpret_cast<const std::byte*>(elements.data()), block, std::nullopt);
}

}  // namespace

std::byte* shard_of(const Storage& storage, int64_t device) {
  if (!storage.client->local.contains(device))
    throw ProgramError("device {} belongs to process {}, so its shard of {} is not here; reshard the array first",
                       device, storage.client->process_of(device), storage.spec->type());
  return storage.shards[storage.spec->sharding().mesh().position(device).value_or(0)].get();
}

void write_shard(const Storage& storage, int64_t device, std::span<const UserBlock> blocks) {
  if (is_packed(storage.spec->type().dtype())) return write_packed(storage, device, blocks);
  std::byte* shard = shard_of(storage, device);
  const Tile tile(*storage.spec);
  Staging* staging = storage.client->driver->staging(device);
  if (staging == nullptr) {
    for (const UserBlock& block : blocks) tile.write(tile.whole(), shard, block);
    return;
  }
  const std::vector<Box> slabs = tile.slabs(tile.whole());
  const std::vector<Interval> parts = mapped(slabs, [&](const Box& slab) { return tile.bytes_of(slab); });
  staging->upload(shard, parts, [&](std::size_t n, std::byte* data) {
    const auto covers = [&](const UserBlock& block) { return intersect(block.box, slabs[n]) == slabs[n]; };
    if (std::none_of(blocks.begin(), blocks.end(), covers)) std::fill_n(data, parts[n].size(), std::byte{});
    for (const UserBlock& block : blocks) tile.write(slabs[n], data, block);
  });
}

void read_shard(const Storage& storage, int64_t device, const UserBlock& block, std::optional<Reduction> reduction) {
  if (is_packed(storage.spec->type().dtype())) return read_packed(storage, device, block);
  const std::byte* shard = shard_of(storage, device);
  const Tile tile(*storage.spec);
  Staging* staging = storage.client->driver->staging(device);
  if (staging == nullptr) return tile.read(tile.whole(), shard, block, reduction);
  const std::vector<Box> slabs = tile.slabs(block.box);
  const std::vector<Interval> parts = mapped(slabs, [&](const Box& slab) { return tile.bytes_of(slab); });
  staging->download(shard, parts, [&](std::size_t n, std::byte* data) { tile.read(slabs[n], data, block, reduction); });
}

}  // namespace tessera::detail
