// Making arrays, and copying between them and the user's memory.

#include <tessera/reshard/route.hpp>

#include "runtime/drivers/host/block_move.hpp"
#include "runtime/drivers/host/memory.hpp"
#include "runtime/host.hpp"

namespace tessera {
namespace detail {
namespace {

void require_devices(const Host& host, const ArraySpec& spec) {
  for (const int64_t device : spec.sharding().mesh().devices()) {
    if (device >= host.topology.devices())
      throw ProgramError("the array {} needs device {}, but the client has {} devices", spec, device,
                         host.topology.devices());
  }
}

template <class Void>
Dims strides_of(const BasicHostView<Void>& view, const TensorType& expected) {
  if (view.type != expected) throw ProgramError("the host data is {}, but {} is needed", view.type, expected);
  if (view.data == nullptr && expected.bytes() > 0) throw ProgramError("the host data for {} is null", expected);
  if (!view.strides.empty() && std::ssize(view.strides) != expected.rank())
    throw ProgramError("the strides {} do not fit {}", list(view.strides), expected);
  return view.strides.empty() ? row_major_strides(expected.shape()) : view.strides;
}

/// One side of a copy: the buffer of each device, and their strides.
struct Side {
  std::function<std::byte*(int64_t device)> buffer;
  Dims strides;
};

Side side_of(const Storage& storage) {
  const ArraySpec& spec = *storage.spec;
  return {[&](int64_t device) { return storage.shards[spec.sharding().mesh().position(device).value_or(0)].get(); },
          spec.layout().strides(spec.tile_type().shape())};
}

/// Carries out an exchange on this thread.
void exchange_now(const Exchange& exchange, DType dtype, const Side& from, const Side& to) {
  for (const Transfer& transfer : transfers({.exchange = exchange})) {
    const Piece& piece = transfer.piece;
    const BlockMove move(dtype, piece.counts, to.strides, from.strides);
    std::byte* target =
        to.buffer(transfer.receiver) + inner_product(mapped(piece.to, &Run::start), to.strides) * element_bytes(dtype);
    if (piece.senders.empty()) move.fill(target, piece.fill);
    for (const int64_t& sender : piece.senders) {
      const std::byte* source =
          from.buffer(sender) + inner_product(mapped(piece.from, &Run::start), from.strides) * element_bytes(dtype);
      if (&sender != piece.senders.data()) move.combine(target, source, exchange.reduction);
      else if (source != target) move.copy(target, source);
    }
  }
}

Storage& usable(const std::shared_ptr<Storage>& storage) {
  if (!storage) throw ProgramError("an empty Array is used");
  if (storage->donated) throw ProgramError("an array of {} is used after it was donated", storage->spec->type());
  return *storage;
}

}  // namespace

std::shared_ptr<Storage> make_storage(const Host& host, std::shared_ptr<const ArraySpec> spec) {
  auto storage = std::make_shared<Storage>();
  const int64_t bytes = spec->tile_type().bytes();
  const Mesh& mesh = spec->sharding().mesh();
  for (int64_t position = 0; position < mesh.size(); ++position)
    storage->shards.push_back(allocate(host.allocator, bytes, mesh.device(position), spec->memory_kind()));
  storage->spec = std::move(spec);
  return storage;
}

}  // namespace detail

Array::operator bool() const { return storage_ && !storage_->donated; }

const ArraySpec& Array::spec() const { return *(storage_ ? *storage_ : detail::usable(storage_)).spec; }

Event Array::ready() const {
  const std::scoped_lock lock(detail::usable(storage_).mutex);
  return storage_->written;
}

void Array::copy_to(const MutableHostView& to) const {
  const Dims strides = detail::strides_of(to, type());
  ready().wait();
  const detail::Exchange exchange =
      detail::one_exchange(type(), spec().sharding(), Sharding::replicated({}, type().rank()), {.refresh_halos = true});
  detail::exchange_now(exchange, type().dtype(), detail::side_of(*storage_),
                       {[&](std::int64_t) { return static_cast<std::byte*>(to.data); }, strides});
}

void* Array::shard_data(std::int64_t device) const {
  static_cast<void>(spec().shard(device));
  ready().wait();
  return detail::side_of(*storage_).buffer(device);
}

void Array::copy_shard_to(std::int64_t device, const MutableHostView& to) const {
  const ShardSpec shard = spec().shard(device);
  const TensorType owned = type().with_shape(shard.box.shape());
  const detail::BlockMove move(owned.dtype(), owned.shape(), detail::strides_of(to, owned), shard.strides);
  const auto* data = static_cast<const std::byte*>(shard_data(device));
  if (owned.bytes() > 0)
    move.copy(static_cast<std::byte*>(to.data), data + shard.offset * detail::element_bytes(owned.dtype()));
}

Array Client::put(const HostView& data, const ArraySpec& spec) const {
  detail::require_devices(*host_, spec);
  const TensorType& type = spec.type();
  const Dims strides = detail::strides_of(data, type);
  const auto storage = make_storage(*host_, std::make_shared<const ArraySpec>(spec));
  auto* bytes = const_cast<std::byte*>(static_cast<const std::byte*>(data.data));  // It is only read.
  detail::exchange_now(detail::one_exchange(type, Sharding::replicated({}, type.rank()), spec.sharding(), {}),
                       type.dtype(), {[&](std::int64_t) { return bytes; }, strides}, detail::side_of(*storage));
  return Array(storage);
}

Array Client::make(const ArraySpec& spec, const FillShard& fill) const {
  detail::require_devices(*host_, spec);
  const TensorType& type = spec.type();
  const auto storage = make_storage(*host_, std::make_shared<const ArraySpec>(spec));
  const detail::Side side = detail::side_of(*storage);
  for (const std::int64_t device : spec.sharding().mesh().devices()) {
    const ShardSpec shard = spec.shard(device);
    if (shard.box.volume() > 0)
      fill(device, shard.box,
           {side.buffer(device) + shard.offset * detail::element_bytes(type.dtype()),
            type.with_shape(shard.box.shape()), shard.strides});
  }
  if (spec.sharding().has_halos())
    detail::exchange_now(detail::one_exchange(type, spec.sharding(), spec.sharding(), {.refresh_halos = true}),
                         type.dtype(), side, side);
  return Array(storage);
}

Array Client::zeros(const ArraySpec& spec) const {
  return make(spec, [](std::int64_t /*device*/, const Box& /*box*/, const MutableHostView& to) {
    detail::BlockMove(to.type.dtype(), to.type.shape(), to.strides, to.strides)
        .fill(static_cast<std::byte*>(to.data), 0);
  });
}

Array Client::wrap(const ArraySpec& spec, std::span<void* const> shards, std::function<void()> release) const {
  detail::require_devices(*host_, spec);
  const Mesh& mesh = spec.sharding().mesh();
  if (std::ssize(shards) != mesh.size())
    throw ProgramError("the array {} needs {} buffers, not {}", spec, mesh.size(), shards.size());
  for (std::int64_t n = 0; n < mesh.size(); ++n) {
    const ShardSpec shard = spec.shard(mesh.device(n));
    if (shard.bytes > 0 && (shards[n] == nullptr || reinterpret_cast<std::uintptr_t>(shards[n]) % shard.alignment != 0))
      throw ProgramError("the buffer for device {} is null or not aligned to {} bytes", mesh.device(n),
                         shard.alignment);
  }
  const auto storage = std::make_shared<detail::Storage>();
  storage->spec = std::make_shared<const ArraySpec>(spec);
  const std::shared_ptr<void> owner(nullptr, [release = std::move(release)](void* /*nothing*/) {
    if (release) release();
  });
  for (void* shard : shards) storage->shards.emplace_back(owner, static_cast<std::byte*>(shard));
  return Array(storage);
}

}  // namespace tessera
