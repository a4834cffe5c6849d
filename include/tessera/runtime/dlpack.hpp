#pragma once

// Shards to and from DLPack. Only this header needs <dlpack/dlpack.h>. `Managed` is `DLManagedTensor`, or
// `DLManagedTensorVersioned` if yours has that.

#include <dlpack/dlpack.h>

#include <tessera/runtime/client.hpp>

namespace tessera {
namespace detail {

template <class Managed>
concept VersionedTensor = requires(Managed tensor) { tensor.flags; };

inline constexpr std::uint32_t dlpack_major_version = 1;
inline constexpr std::uint64_t dlpack_read_only = 1;

inline DLDataType dlpack_type(DType dtype) {
  if (is_packed(dtype)) throw Unsupported("{} cannot be passed through DLPack; convert it to 8 bits", dtype);
  // Older headers lack kDLBool, kDLFloat8_e4m3fn and kDLFloat8_e5m2.
  const std::map<DType, std::uint8_t> special{{bf16, kDLBfloat}, {i1, 6}, {f8E4M3FN, 10}, {f8E5M2, 12}};
  const std::uint8_t number = is_complex(dtype)  ? kDLComplex
                              : is_float(dtype)  ? kDLFloat
                              : is_signed(dtype) ? kDLInt
                                                 : kDLUInt;
  return {special.contains(dtype) ? special.at(dtype) : number, static_cast<std::uint8_t>(8 * element_bytes(dtype)), 1};
}

inline DLDevice dlpack_device(const Client& client, std::int64_t device, MemoryKind kind) {
  const std::string& platform = client.topology().target().platform;
  const auto gpu = static_cast<int>(client.gpu_of(device).value_or(0));
  if (platform == "host") return {kDLCPU, 0};
  if (platform == "opencl") throw Unsupported("DLPack has no kind of device for OpenCL's shared virtual memory");
  if (kind == MemoryKind::pinned_host) return {platform == "cuda" ? kDLCUDAHost : kDLROCMHost, 0};
  return {platform == "cuda" ? kDLCUDA : kDLROCM, gpu};
}

/// What `to_dlpack` gives out.
template <class Managed>
struct Loan {
  Managed tensor{};
  ShardSpec shard;
  Dims shape;
  std::byte* buffer = nullptr;
  std::shared_ptr<void> memory;

  static void end(Managed* lent) { delete static_cast<Loan*>(lent->manager_ctx); }
};

/// One device's tensor, as `from_dlpack` finds it.
struct BorrowedShard {
  HostView box;
  std::optional<void*> buffer;  ///< If the box lies in one that is laid out as the spec says.
};

template <class Managed>
BorrowedShard borrow_shard(const Client& client, const ArraySpec& spec, std::int64_t device, const Managed& managed) {
  if constexpr (VersionedTensor<Managed>) {
    if (managed.version.major != dlpack_major_version)
      throw Unsupported("the DLPack tensor for device {} has version {}, not {}", device, managed.version.major,
                        dlpack_major_version);
  }
  const DLTensor& given = managed.dl_tensor;
  const DLDevice home = dlpack_device(client, device, spec.memory_kind());
  if (given.device.device_type != home.device_type || given.device.device_id != home.device_id)
    throw ProgramError("the DLPack tensor for device {} is in another device's memory", device);

  const ShardSpec shard = spec.shard(device);
  const TensorType tile = spec.tile_type();
  const TensorType box = tile.with_shape(shard.box.shape());
  const DLDataType type = dlpack_type(tile.dtype());
  const Dims shape = given.ndim == tile.rank() ? Dims(given.shape, given.shape + given.ndim) : Dims{-1};
  const bool has_type = given.dtype.code == type.code && given.dtype.bits == type.bits && given.dtype.lanes == 1;
  if (!has_type || (shape != tile.shape() && shape != box.shape()))
    throw ProgramError("the DLPack tensor for device {} is not {}", device, box);

  std::byte* data = static_cast<std::byte*>(given.data) + given.byte_offset;
  const Dims strides =
      given.strides != nullptr ? Dims(given.strides, given.strides + given.ndim) : row_major_strides(shape);
  if (shape != tile.shape()) {
    const auto* loan =
        managed.deleter == &Loan<Managed>::end ? static_cast<const Loan<Managed>*>(managed.manager_ctx) : nullptr;
    const bool has_room = loan != nullptr && std::tie(loan->shard.strides, loan->shard.offset, loan->shard.bytes) ==
                                                 std::tie(shard.strides, shard.offset, shard.bytes);
    return {{data, box, strides}, has_room ? std::optional<void*>(loan->buffer) : std::nullopt};
  }
  for (std::int64_t d = 0; d < tile.rank(); ++d) {
    if (tile.extent(d) > 1 && tile.elements() > 0 && strides[d] != shard.strides[d])
      throw ProgramError("the DLPack tensor for device {} does not have the strides {} of the layout {}", device,
                         list(shard.strides), spec.layout());
  }
  return {{data + shard.offset * element_bytes(tile.dtype()), box, shard.strides}, data};
}

/// An array with copies of the boxes of `shards`.
inline Array copy_shards(const Client& client, const ArraySpec& spec,
                         const std::map<std::int64_t, BorrowedShard>& shards) {
  if (client.topology().target().platform != "host")
    throw Unsupported("on a GPU, a DLPack tensor that Tessera did not lend must be a whole tile, {}", spec.tile_type());
  return client.make(spec, [&](std::int64_t device, const Box& /*box*/, const MutableHostView& to) {
    const Sharding here = Sharding::replicated({{{"here", 1}}, {device}}, to.type.rank());
    client.put(shards.at(device).box, {to.type, here}).copy_to(to);
  });
}

}  // namespace detail

/// Waits for `array`, and lends the box that `device` owns, as `Array::lend` does, until the deleter is called.
template <class Managed = DLManagedTensor>
Managed* to_dlpack(const Client& client, const Array& array, std::int64_t device) {
  auto loan = std::make_unique<detail::Loan<Managed>>();
  loan->shard = array.spec().shard(device);
  loan->shape = loan->shard.box.shape();
  loan->buffer = static_cast<std::byte*>(array.shard_data(device));
  loan->memory = array.lend();

  Managed& tensor = loan->tensor;
  const DType dtype = array.type().dtype();
  // Some consumers ignore `byte_offset`.
  tensor.dl_tensor = {.data = loan->buffer + loan->shard.offset * detail::element_bytes(dtype),
                      .device = detail::dlpack_device(client, device, array.spec().memory_kind()),
                      .ndim = static_cast<int>(array.type().rank()),
                      .dtype = detail::dlpack_type(dtype),
                      .shape = loan->shape.data(),
                      .strides = loan->shard.strides.data(),
                      .byte_offset = 0};
  tensor.manager_ctx = loan.get();
  tensor.deleter = &detail::Loan<Managed>::end;
  if constexpr (detail::VersionedTensor<Managed>) {
    tensor.version = {detail::dlpack_major_version, 0};
    tensor.flags = array.is_read_only() ? detail::dlpack_read_only : 0;
  } else if (array.is_read_only()) {
    throw Unsupported("only a DLManagedTensorVersioned can lend a read-only array");
  }
  return &loan.release()->tensor;
}

/// An array over `shards`, one for each local device in the order of the mesh. Each is what `to_dlpack` made, or is
/// `spec.tile_type()` in the spec's layout. On the host it may also be only the box that the device owns, without halos
/// and padding; then all are copied. Their deleters are called when they are no longer needed; if it throws, they stay
/// yours.
template <class Managed = DLManagedTensor>
Array from_dlpack(const Client& client, const ArraySpec& spec, const std::vector<Managed*>& shards) {
  Dims devices = spec.sharding().mesh().devices();
  std::erase_if(devices, [&](std::int64_t device) { return !client.local_devices().contains(device); });
  if (devices.size() != shards.size() || detail::contains(shards, nullptr))
    throw ProgramError("the array {} needs {} DLPack tensors, none of them null", spec, devices.size());

  std::map<std::int64_t, detail::BorrowedShard> borrowed;
  std::vector<void*> buffers;
  bool is_read_only = false;
  for (std::size_t n = 0; n < shards.size(); ++n) {
    const detail::BorrowedShard shard = detail::borrow_shard(client, spec, devices[n], *shards[n]);
    borrowed.emplace(devices[n], shard);
    if (shard.buffer) buffers.push_back(*shard.buffer);
    if constexpr (detail::VersionedTensor<Managed>) is_read_only |= (shards[n]->flags & detail::dlpack_read_only) != 0;
  }
  const auto release = [shards] {
    for (Managed* shard : shards) {
      if (shard->deleter != nullptr) shard->deleter(shard);
    }
  };
  if (buffers.size() < shards.size()) {
    Array copy = detail::copy_shards(client, spec, borrowed);
    release();
    return copy;
  }
  if (!is_read_only) return client.wrap(spec, buffers, release);
  return client.wrap_read_only(spec, std::vector<const void*>(buffers.begin(), buffers.end()), release);
}

}  // namespace tessera
