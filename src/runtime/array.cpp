// Making arrays, and copying between them and the user's memory.

#include <tessera/reshard/planner.hpp>

#include "runtime/comm/shard_copies.hpp"
#include "runtime/drivers/convert_floats.hpp"
#include "runtime/memory.hpp"

namespace tessera {
namespace detail {
namespace {

/// The devices of the spec's mesh that belong to this process.
Dims local_devices(const ClientState& client, const ArraySpec& spec) {
  Dims devices = spec.sharding().mesh().devices();
  for (const int64_t device : devices) {
    if (device >= client.topology.devices())
      throw ProgramError("the array {} needs device {}, but the client has {} devices", spec, device,
                         client.topology.devices());
  }
  std::erase_if(devices, [&](int64_t device) { return !client.local.contains(device); });
  return devices;
}

template <class Void>
Dims strides_of(const BasicHostView<Void>& view, const TensorType& expected) {
  if (!stands_for(view.type, expected))
    throw ProgramError("the host data is {}, but {} is needed", view.type, expected);
  if (view.data == nullptr && expected.bytes() > 0) throw ProgramError("the host data for {} is null", expected);
  if (!view.strides.empty() && std::ssize(view.strides) != expected.rank())
    throw ProgramError("the strides {} do not fit {}", list(view.strides), expected);
  if (is_packed(view.type.dtype()) && !view.strides.empty() && view.strides != row_major_strides(expected.shape()))
    throw ProgramError("host data of {} must be row-major; give it as {} instead", view.type,
                       unpacked_type(view.type.dtype()));
  return view.strides.empty() ? row_major_strides(expected.shape()) : view.strides;
}

/// Has `read` fill a byte for each element of a packed view.
void read_packed(const MutableHostView& to, const std::function<void(const MutableHostView&)>& read) {
  std::string elements(to.type.elements(), '\0');
  read({elements.data(), to.type.with_dtype(unpacked_type(to.type.dtype()))});
  std::ranges::copy(packed_bytes(elements), static_cast<char*>(to.data));
}

Dims starts(const std::vector<Run>& runs) { return mapped(runs, &Run::start); }

/// Where the elements that a device owns lie in its tile.
Box owned_box(const ArraySpec& spec, int64_t device) {
  const Dims origin = mapped(spec.sharding().dims(), [](const DimSharding& dim) { return dim.halo.low; });
  return Box::at(origin, spec.shard(device).box.shape());
}

/// Fills the halos of `array`, which has just been made.
Array with_fresh_halos(const Client& client, const Array& array) {
  const ArraySpec& spec = array.spec();
  if (!spec.sharding().has_halos()) return array;
  if (is_packed(spec.type().dtype())) return client.reshard(array, spec);
  Array refreshed;
  client.prepare(strategies::direct({spec, spec, {.refresh_halos = true}}, {})).execute(array, refreshed).wait();
  return refreshed;
}

Storage& usable(const std::shared_ptr<Storage>& storage) {
  if (!storage) throw ProgramError("an empty Array is used");
  if (storage->donated) throw ProgramError("an array of {} is used after it was donated", storage->spec->type());
  return *storage;
}

}  // namespace

std::shared_ptr<Storage> make_storage(std::shared_ptr<const ClientState> client,
                                      std::shared_ptr<const ArraySpec> spec) {
  auto storage = std::make_shared<Storage>();
  const int64_t bytes = spec->tile_type().bytes();
  const Mesh& mesh = spec->sharding().mesh();
  storage->shards.resize(mesh.size());
  for (int64_t position = 0; position < mesh.size(); ++position) {
    if (client->local.contains(mesh.device(position)))
      storage->shards[position] = allocate(client->allocator, bytes, mesh.device(position), spec->memory_kind());
  }
  storage->client = std::move(client);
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
  const DType dtype = to.type.dtype();
  if (detail::is_packed(dtype))
    return detail::read_packed(to, [this](const MutableHostView& bytes) { copy_to(bytes); });
  if (dtype != type().dtype() && !spec().sharding().unreduced().empty()) {
    // Its parts are combined in its own type.
    std::vector<std::byte> whole(type().bytes());
    copy_to({whole.data(), type()});
    return detail::convert_floats(type().shape(), {static_cast<std::byte*>(to.data), dtype, strides},
                                  {whole.data(), type().dtype(), detail::row_major_strides(type().shape())});
  }
  ready().wait();
  const Interval local = storage_->client->local;
  const Sharding here = Sharding::replicated({{{"here", 1}}, {local.begin}}, type().rank());
  const detail::Exchange exchange = detail::one_exchange(type(), spec().sharding(), here, {.refresh_halos = true});
  for (const detail::Piece& piece : expand(exchange, local.begin, {local.size()})) {
    const std::int64_t offset = detail::inner_product(detail::starts(piece.to), strides);
    const detail::UserBlock block{Box::at(detail::starts(piece.from), piece.counts),
                                  static_cast<std::byte*>(to.data) + offset * detail::element_bytes(dtype), dtype,
                                  strides};
    for (std::size_t n = 0; n < piece.senders.size(); ++n)
      read_shard(*storage_, piece.senders[n], block, n > 0 ? std::optional(exchange.reduction) : std::nullopt);
  }
}

void* Array::shard_data(std::int64_t device) const {
  static_cast<void>(spec().shard(device));
  ready().wait();
  return detail::shard_of(*storage_, device);
}

Array Array::shard(std::int64_t device) const {
  const ArraySpec& whole = *detail::usable(storage_).spec;
  static_cast<void>(whole.shard(device));
  static_cast<void>(detail::shard_of(*storage_, device));
  const Mesh& mesh = whole.sharding().mesh();
  const auto part = std::make_shared<detail::Storage>();
  part->client = storage_->client;
  part->spec = std::make_shared<const ArraySpec>(whole.tile_type(),
                                                 Sharding::replicated({{{"device", 1}}, {device}}, whole.type().rank()),
                                                 whole.layout(), whole.memory_kind());
  part->shards = {storage_->shards[mesh.position(device).value_or(0)]};
  part->is_wrapped = true;
  part->is_read_only = storage_->is_read_only;
  part->written = ready();
  return Array(part);
}

std::shared_ptr<void> Array::lend() const {
  ++detail::usable(storage_).loans;
  return {storage_.get(), [storage = storage_](void* /*lent*/) { --storage->loans; }};
}

bool Array::is_read_only() const { return detail::usable(storage_).is_read_only; }

void Array::copy_shard_to(std::int64_t device, const MutableHostView& to) const {
  const Box owned = detail::owned_box(spec(), device);
  const Dims strides = detail::strides_of(to, type().with_shape(owned.shape()));
  if (detail::is_packed(to.type.dtype()))
    return detail::read_packed(to, [&](const MutableHostView& bytes) { copy_shard_to(device, bytes); });
  ready().wait();
  read_shard(*storage_, device, {owned, static_cast<std::byte*>(to.data), to.type.dtype(), strides});
}

Array Client::put(const HostView& data, const ArraySpec& spec) const {
  const Dims devices = detail::local_devices(*state_, spec);
  const TensorType& type = spec.type();
  auto* bytes = const_cast<std::byte*>(static_cast<const std::byte*>(data.data));  // It is only read.
  const Dims strides = detail::strides_of(data, type);
  if (detail::is_packed(data.type.dtype())) {
    const std::string elements = detail::unpacked_bytes(type.dtype(), data.data, type.elements());
    return put({elements.data(), type.with_dtype(detail::unpacked_type(type.dtype()))}, spec);
  }
  const auto block_of = [&](const detail::Piece& piece) {
    detail::UserBlock block{Box::at(detail::starts(piece.to), piece.counts), nullptr, data.type.dtype(), strides,
                            piece.fill};
    if (!piece.senders.empty())
      block.data =
          bytes + detail::inner_product(detail::starts(piece.from), strides) * detail::element_bytes(block.dtype);
    return block;
  };
  const auto storage = make_storage(state_, std::make_shared<const ArraySpec>(spec));
  const detail::Exchange exchange =
      detail::one_exchange(type, Sharding::replicated({}, type.rank()), spec.sharding(), {});
  for (const std::int64_t device : devices)
    write_shard(*storage, device, detail::mapped(expand(exchange, device, {}), block_of));
  return Array(storage);
}

Array Client::make(const ArraySpec& spec, const FillShard& fill) const {
  const Dims devices = detail::local_devices(*state_, spec);
  const auto storage = make_storage(state_, std::make_shared<const ArraySpec>(spec));
  // `fill` writes a whole shard at once, so for a GPU or a packed type it gets a copy.
  const DType dtype = detail::unpacked_type(spec.type().dtype());
  const bool needs_copy = state_->driver->gpu_of(state_->local.begin) || dtype != spec.type().dtype();
  std::vector<std::byte> copy(needs_copy ? spec.tile_type().with_dtype(dtype).bytes() : 0);
  for (const std::int64_t device : devices) {
    const ShardSpec shard = spec.shard(device);
    const TensorType type(dtype, shard.box.shape());
    std::byte* tile = copy.empty() ? shard_of(*storage, device) : copy.data();
    std::byte* owned = tile + shard.offset * detail::element_bytes(type.dtype());
    if (shard.box.volume() > 0) fill(device, shard.box, {owned, type, shard.strides});
    const detail::UserBlock block{detail::owned_box(spec, device), owned, type.dtype(), shard.strides};
    if (!copy.empty()) write_shard(*storage, device, {&block, 1});
  }
  return detail::with_fresh_halos(*this, Array(storage));
}

Array Client::zeros(const ArraySpec& spec) const {
  const Dims devices = detail::local_devices(*state_, spec);
  const auto storage = make_storage(state_, std::make_shared<const ArraySpec>(spec));
  for (const std::int64_t device : devices)
    state_->driver->clear(shard_of(*storage, device), spec.tile_type().bytes(), device);
  return detail::with_fresh_halos(*this, Array(storage));
}

Array Client::wrap(const ArraySpec& spec, std::span<void* const> shards, std::function<void()> release) const {
  const Dims devices = detail::local_devices(*state_, spec);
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
  storage->client = state_;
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

Array Client::assemble(const ArraySpec& spec, std::span<const Array> shards) const {
  const Dims devices = detail::local_devices(*state_, spec);
  if (shards.size() != devices.size())
    throw ProgramError("the array {} needs {} shards, not {}", spec, devices.size(), shards.size());
  const Mesh& mesh = spec.sharding().mesh();
  const TensorType tile = spec.tile_type();
  const auto whole = std::make_shared<detail::Storage>();
  whole->client = state_;
  whole->spec = std::make_shared<const ArraySpec>(spec);
  whole->is_wrapped = true;
  whole->shards.resize(mesh.size());
  for (std::size_t n = 0; n < devices.size(); ++n) {
    const detail::Storage& part = detail::usable(shards[n].storage());
    const ArraySpec& given = *part.spec;
    const bool is_there =
        part.client == state_ && part.shards.size() == 1 && given.sharding().mesh().device(0) == devices[n];
    const bool has_order = given.layout() == spec.layout() || tile.elements() == 0;
    if (!is_there || given.tile_type() != tile || !has_order || given.memory_kind() != spec.memory_kind())
      throw ProgramError("{} is not the shard of {} on device {} of this client", given, spec, devices[n]);
    whole->shards[mesh.position(devices[n]).value_or(0)] = part.shards[0];
    whole->is_read_only = whole->is_read_only || part.is_read_only || part.loans > 0;

    // An array has one event, which also tells whether it failed.
    const Event written = shards[n].ready();
    if (written == whole->written || written == Event()) continue;
    std::exchange(whole->written, written).wait();
  }
  return Array(whole);
}

}  // namespace tessera
