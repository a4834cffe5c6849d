#pragma once

// Shards to and from DLPack, with no copy. Only this header needs <dlpack/dlpack.h>.

#include <dlpack/dlpack.h>

#include <tessera/runtime/client.hpp>

namespace tessera {
namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  constexpr std::uint8_t boolean = 6;  // kDLBool, which older headers lack.
  const std::uint8_t number = dtype == bf16      ? kDLBfloat
                              : is_float(dtype)  ? kDLFloat
                              : is_signed(dtype) ? kDLInt
                                                 : kDLUInt;
  return {dtype == i1 ? boolean : number, static_cast<std::uint8_t>(8 * element_bytes(dtype)), 1};
}

inline DLDevice dlpack_device(const Client& client, std::int64_t device, MemoryKind kind) {
  const std::string& platform = client.topology().target().platform;
  const auto gpu = static_cast<int>(client.gpu_of(device).value_or(0));
  if (platform == "host") return {kDLCPU, 0};
  if (platform == "opencl") throw Unsupported("DLPack has no kind of device for OpenCL's shared virtual memory");
  if (kind == MemoryKind::pinned_host) return {platform == "cuda" ? kDLCUDAHost : kDLROCMHost, 0};
  return {platform == "cuda" ? kDLCUDA : kDLROCM, gpu};
}

}  // namespace detail

/// Waits for `array`, and lends the box that `device` owns. The array's memory lives until the deleter is called.
inline DLManagedTensor* to_dlpack(const Client& client, const Array& array, std::int64_t device) {
  struct Loan {
    DLManagedTensor tensor;
    Array array;
    Dims shape;
    Dims strides;
  };
  const ShardSpec shard = array.spec().shard(device);
  const DType dtype = array.type().dtype();
  auto loan = std::make_unique<Loan>(Loan{{}, array, shard.box.shape(), shard.strides});
  loan->tensor = {{array.shard_data(device), detail::dlpack_device(client, device, array.spec().memory_kind()),
                   static_cast<int>(array.type().rank()), detail::dlpack_type(dtype), loan->shape.data(),
                   loan->strides.data(), static_cast<std::uint64_t>(shard.offset * detail::element_bytes(dtype))},
                  loan.get(),
                  [](DLManagedTensor* tensor) { delete static_cast<Loan*>(tensor->manager_ctx); }};
  return &loan.release()->tensor;
}

/// An array over `shards`, one for each local device in the order of the mesh. Each has the type and the strides of
/// `spec.tile_type()` in the spec's layout. It calls their deleters when it is gone; if it throws, they stay yours.
inline Array from_dlpack(const Client& client, const ArraySpec& spec, const std::vector<DLManagedTensor*>& shards) {
  const TensorType tile = spec.tile_type();
  const Dims strides = spec.layout().strides(tile.shape());
  const DLDataType type = detail::dlpack_type(tile.dtype());
  Dims devices = spec.sharding().mesh().devices();
  std::erase_if(devices, [&](std::int64_t device) { return !client.local_devices().contains(device); });
  if (devices.size() != shards.size() || detail::contains(shards, nullptr))
    throw ProgramError("the array {} needs {} DLPack tensors, none of them null", spec, devices.size());

  std::vector<void*> addresses;
  for (const std::int64_t device : devices) {
    const DLTensor& given = shards[addresses.size()]->dl_tensor;
    const DLDevice home = detail::dlpack_device(client, device, spec.memory_kind());
    if (given.device.device_type != home.device_type || given.device.device_id != home.device_id)
      throw ProgramError("the DLPack tensor for device {} is in another device's memory", device);
    if (given.ndim != tile.rank() || Dims(given.shape, given.shape + given.ndim) != tile.shape() ||
        given.dtype.code != type.code || given.dtype.bits != type.bits || given.dtype.lanes != 1)
      throw ProgramError("the DLPack tensor for device {} is not {}", device, tile);
    const Dims dense = detail::row_major_strides(tile.shape());
    for (std::int64_t d = 0; d < tile.rank(); ++d) {
      if (tile.extent(d) > 1 && (given.strides != nullptr ? given.strides[d] : dense[d]) != strides[d])
        throw ProgramError("the DLPack tensor for device {} does not have the strides {} of the layout {}", device,
                           detail::list(strides), spec.layout());
    }
    addresses.push_back(static_cast<std::byte*>(given.data) + given.byte_offset);
  }
  return client.wrap(spec, addresses, [shards] {
    for (DLManagedTensor* shard : shards) {
      if (shard->deleter != nullptr) shard->deleter(shard);
    }
  });
}

}  // namespace tessera
