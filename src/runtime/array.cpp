// Making arrays, and copying between them and the user's memory.

#include <tessera/reshard/planner.hpp>

#include "runtime/fleet.hpp"
#include "runtime/memory.hpp"

namespace tessera {
namespace detail {
namespace {

/// The devices of the spec's mesh that belong to this process.
Dims local_devices(const Fleet& fleet, const ArraySpec& spec) {
  Dims devices = spec.sharding().mesh().devices();
  for (const int64_t device : devices) {
    if (device >= fleet.topology.devices())
      throw ProgramError("the array {} needs device {}, but the client has {} devices", spec, device,
                         fleet.topology.devices());
  }
  std::erase_if(devices, [&](int64_t device) { return !fleet.local.contains(device); });
  return devices;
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

std::byte* shard_of(const Storage& storage, int64_t device) {
  if (!storage.fleet->local.contains(device))
    throw ProgramError("device {} belongs to process {}, so its shard of {} is not here; reshard the array first",
                       device, storage.fleet->process_of(device), storage.spec->type());
  return storage.shards[storage.spec->sharding().mesh().position(device).value_or(0)].get();
}

/// The local shards of an array where this thread can use them: in place, or for a GPU as copies.
class HostShards {
public:
  enum class Use : std::uint8_t { read, write };
  HostShards(const Storage& storage, Use use)
      : storage_(storage), use_(use), bytes_(storage.spec->tile_type().bytes()) {}

  std::byte* buffer(int64_t device) {
    std::byte* shard = shard_of(storage_, device);
    Driver& driver = *storage_.fleet->driver;
    if (!driver.gpu_of(device)) return shard;
    const auto [copy, added] = copies_.try_emplace(device, bytes_);
    if (added && use_ == Use::read) driver.copy(copy->second.data(), shard, bytes_, device);
    return copy->second.data();
  }

  Side side() {
    const ArraySpec& spec = *storage_.spec;
    return {[this](int64_t device) { return buffer(device); }, spec.layout().strides(spec.tile_type().shape())};
  }

  /// Sends what has been written to the devices.
  void flush() {
    for (const auto& [device, copy] : std::exchange(copies_, {}))
      storage_.fleet->driver->copy(shard_of(storage_, device), copy.data(), bytes_, device);
  }

private:
  const Storage& storage_;
  Use use_;
  int64_t bytes_;
  std::map<int64_t, std::vector<std::byte>> copies_;
};

/// Carries out the part of an exchange that `receiver` gets, on this thread.
void receive_now(const Exchange& exchange, int64_t receiver, DType dtype, const Side& from, const Side& to,
                 Hosts hosts = {}) {
  for (const Piece& piece : expand(exchange, receiver, hosts)) {
    const BlockMove move(dtype, piece.counts, to.strides, from.strides);
    std::byte* target =
        to.buffer(receiver) + inner_product(mapped(piece.to, &Run::start), to.strides) * element_bytes(dtype);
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

std::shared_ptr<Storage> make_storage(std::shared_ptr<const Fleet> fleet, std::shared_ptr<const ArraySpec> spec) {
  auto storage = std::make_shared<Storage>();
  const int64_t bytes = spec->tile_type().bytes();
  const Mesh& mesh = spec->sharding().mesh();
  storage->shards.resize(mesh.size());
  for (int64_t position = 0; position < mesh.size(); ++position) {
    if (fleet->local.contains(mesh.device(position)))
      storage->shards[position] = allocate(fleet->allocator, bytes, mesh.device(position), spec->memory_kind());
  }
  storage->fleet = std::move(fleet);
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
  const Interval local = storage_->fleet->local;
  const Sharding here = Sharding::replicated({{{"here", 1}}, {local.begin}}, type().rank());
  detail::HostShards shards(*storage_, detail::HostShards::Use::read);
  detail::receive_now(detail::one_exchange(type(), spec().sharding(), here, {.refresh_halos = true}), local.begin,
                      type().dtype(), shards.side(),
                      {[&](std::int64_t) { return static_cast<std::byte*>(to.data); }, strides}, {local.size()});
}

void* Array::shard_data(std::int64_t device) const {
  static_cast<void>(spec().shard(device));
  ready().wait();
  return detail::shard_of(*storage_, device);
}

std::shared_ptr<void> Array::lend() const {
  ++detail::usable(storage_).loans;
  return {storage_.get(), [storage = storage_](void* /*lent*/) { --storage->loans; }};
}

bool Array::is_read_only() const { return detail::usable(storage_).is_read_only; }

void Array::copy_shard_to(std::int64_t device, const MutableHostView& to) const {
  const ShardSpec shard = spec().shard(device);
  const TensorType owned = type().with_shape(shard.box.shape());
  const detail::BlockMove move(owned.dtype(), owned.shape(), detail::strides_of(to, owned), shard.strides);
  ready().wait();
  detail::HostShards shards(*storage_, detail::HostShards::Use::read);
  const std::byte* data = shards.buffer(device);
  if (owned.bytes() > 0)
    move.copy(static_cast<std::byte*>(to.data), data + shard.offset * detail::element_bytes(owned.dtype()));
}

Array Client::put(const HostView& data, const ArraySpec& spec) const {
  const Dims devices = detail::local_devices(*fleet_, spec);
  const TensorType& type = spec.type();
  auto* bytes = const_cast<std::byte*>(static_cast<const std::byte*>(data.data));  // It is only read.
  const detail::Side source{[bytes](std::int64_t) { return bytes; }, detail::strides_of(data, type)};
  const auto storage = make_storage(fleet_, std::make_shared<const ArraySpec>(spec));
  const detail::Exchange exchange =
      detail::one_exchange(type, Sharding::replicated({}, type.rank()), spec.sharding(), {});
  detail::HostShards shards(*storage, detail::HostShards::Use::write);
  for (const std::int64_t device : devices) {
    detail::receive_now(exchange, device, type.dtype(), source, shards.side());
    shards.flush();
  }
  return Array(storage);
}

Array Client::make(const ArraySpec& spec, const FillShard& fill) const {
  const Dims devices = detail::local_devices(*fleet_, spec);
  const TensorType& type = spec.type();
  const auto storage = make_storage(fleet_, std::make_shared<const ArraySpec>(spec));
  detail::HostShards shards(*storage, detail::HostShards::Use::write);
  for (const std::int64_t device : devices) {
    const ShardSpec shard = spec.shard(device);
    if (shard.box.volume() == 0) continue;
    fill(device, shard.box,
         {shards.buffer(device) + shard.offset * detail::element_bytes(type.dtype()),
          type.with_shape(shard.box.shape()), shard.strides});
    shards.flush();
  }
  if (!spec.sharding().has_halos()) return Array(storage);
  Array refreshed;
  prepare(strategies::direct({spec, spec, {.refresh_halos = true}}, {})).execute(Array(storage), refreshed).wait();
  return refreshed;
}

Array Client::zeros(const ArraySpec& spec) const {
  return make(spec, [](std::int64_t /*device*/, const Box& /*box*/, const MutableHostView& to) {
    detail::BlockMove(to.type.dtype(), to.type.shape(), to.strides, to.strides)
        .fill(static_cast<std::byte*>(to.data), 0);
  });
}

Array Client::wrap(const ArraySpec& spec, std::span<void* const> shards, std::function<void()> release) const {
  const Dims devices = detail::local_devices(*fleet_, spec);
  if (shards.size() != devices.size())
    throw ProgramError("the array {} needs {} buffers, not {}", spec, devices.size(), shards.size());
  constexpr std::int64_t widest_gpu_load = 16;
  for (std::size_t n = 0; n < devices.size(); ++n) {
    const std::int64_t alignment = gpu_of(devices[n]) ? widest_gpu_load : detail::element_bytes(spec.type().dtype());
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(shards[n]) % alignment == 0;
    if (spec.shard(devices[n]).bytes > 0 && (shards[n] == nullptr || !is_aligned))
      throw ProgramError("the buffer for device {} is null or not aligned to {} bytes", devices[n], alignment);
  }
  const Mesh& mesh = spec.sharding().mesh();
  const auto storage = std::make_shared<detail::Storage>();
  storage->fleet = fleet_;
  storage->spec = std::make_shared<const ArraySpec>(spec);
  storage->is_wrapped = true;
  storage->shards.resize(mesh.size());
  const std::shared_ptr<void> owner(nullptr, [release = std::move(release)](void* /*nothing*/) {
    if (release) release();
  });
  for (std::size_t n = 0; n < devices.size(); ++n)
    storage->shards[mesh.position(devices[n]).value_or(0)] = {owner, static_cast<std::byte*>(shards[n])};
  return Array(storage);
}

Array Client::wrap_read_only(const ArraySpec& spec, std::span<const void* const> shards,
                             std::function<void()> release) const {
  std::vector<void*> addresses;
  for (const void* shard : shards) addresses.push_back(const_cast<void*>(shard));
  Array array = wrap(spec, addresses, std::move(release));
  array.storage()->is_read_only = true;
  return array;
}

}  // namespace tessera
