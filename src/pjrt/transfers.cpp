// Buffers from the host, to the host, and from other buffers.

#include "pjrt/buffers.hpp"
#include "pjrt/events.hpp"
#include "pjrt/types.hpp"

namespace tessera::pjrt {
namespace {

ArraySpec spec_in(const PJRT_Memory& memory, const TensorType& type, const Layout& layout) {
  return {type, Sharding::replicated(memory.device->alone, type.rank()), layout, memory.kind};
}

template <class Arguments>
PJRT_Memory* memory_of(const Arguments& args) {
  if (args.memory == nullptr && args.device == nullptr) throw ProgramError("a buffer needs a device or a memory");
  return args.memory != nullptr ? args.memory : args.device->memory();
}

/// The bytes of the elements in row-major order.
void append_elements(std::string& to, const char* from, std::span<const std::int64_t> shape,
                     std::span<const std::int64_t> byte_strides, std::int64_t element_bytes) {
  if (shape.empty()) to.append(from, element_bytes);
  for (std::int64_t n = 0; !shape.empty() && n < shape[0]; ++n)
    append_elements(to, from + n * byte_strides[0], shape.subspan(1), byte_strides.subspan(1), element_bytes);
}

/// The host's array. If its strides are no whole numbers of elements, or go backwards, it is a copy in `room`.
HostView view_of(const PJRT_Client_BufferFromHostBuffer_Args& args, const TensorType& type, std::string& room) {
  const std::span byte_strides(args.byte_strides, args.byte_strides != nullptr ? args.num_byte_strides : 0);
  if (byte_strides.empty() || type.elements() == 0) return {args.data, type};
  if (std::ssize(byte_strides) != type.rank()) throw ProgramError("{} has {} strides", type, byte_strides.size());
  const std::int64_t element_bytes = TensorType(type.dtype()).bytes();
  Dims strides;
  for (const std::int64_t bytes : byte_strides) {
    if (bytes < 0 || bytes % element_bytes != 0) {
      append_elements(room, static_cast<const char*>(args.data), type.shape(), byte_strides, element_bytes);
      return {room.data(), type};
    }
    strides.push_back(bytes / element_bytes);
  }
  return {args.data, type, strides};
}

/// Whether the memory of `view` can be that of an array of `spec` on the host.
bool can_stand_for(const HostView& view, const ArraySpec& spec) {
  const TensorType& type = spec.type();
  const Dims own = view.strides.empty() ? Layout::row_major(type.rank()).strides(type.shape()) : view.strides;
  const Dims needed = spec.layout().strides(type.shape());
  for (std::int64_t dim = 0; dim < type.rank(); ++dim) {
    if (type.extent(dim) > 1 && own[dim] != needed[dim]) return false;
  }
  return view.type == type && type.elements() > 0 &&
         reinterpret_cast<std::uintptr_t>(view.data) % ShardSpec{}.alignment == 0;
}

void from_host(PJRT_Client_BufferFromHostBuffer_Args& args) {
  PJRT_Memory* memory = memory_of(args);
  const Client& client = args.client->client;
  const TensorType type = type_of(args.type, args.dims, args.num_dims);
  const ArraySpec spec = spec_in(*memory, type, layout_of(args.device_layout, type));
  std::string room;
  const HostView view = view_of(args, host_type(type), room);
  const bool may_keep = args.host_buffer_semantics >= PJRT_HostBufferSemantics_kImmutableZeroCopy && room.empty() &&
                        !client.gpu_of(memory->device->id());
  PJRT_Event done;
  Array array;
  if (may_keep && can_stand_for(view, spec)) {
    done.signal = std::make_shared<Signal>();
    array = client.wrap_read_only(spec, {&view.data, 1}, [signal = done.signal] { signal->end(); });
  } else {
    array = client.put(view, spec);
  }
  args.buffer = new PJRT_Buffer(std::move(array), memory);
  args.done_with_host_buffer = new PJRT_Event(std::move(done));
}

void copy_out(const Array& array, const MutableHostView& to) {
  array.copy_to(to);
  if (array.type().dtype() != i4) return;
  constexpr std::byte low_bits{0x0F};  // NumPy's int4 has zeros above them, whatever its sign.
  for (std::byte& element : std::span(static_cast<std::byte*>(to.data), to.type.bytes())) element &= low_bits;
}

void to_host(PJRT_Buffer_ToHostBuffer_Args& args) {
  const TensorType type = host_type(args.src->type());
  args.event = nullptr;
  if (args.dst == nullptr && type.bytes() > 0) {
    args.dst_size = type.bytes();
    return;
  }
  if (std::cmp_less(args.dst_size, type.bytes()))
    throw ProgramError("{} needs {} bytes, but the host's buffer has {}", type, type.bytes(), args.dst_size);
  const Layout layout = args.host_layout != nullptr ? layout_of(args.host_layout, type) : args.src->spec().layout();
  const MutableHostView to{args.dst, type, layout.strides(type.shape())};
  const Array array = args.src->array();
  const auto signal = std::make_shared<Signal>();
  // The view and the loan keep the elements, even if the buffer is donated before the copy starts.
  array.ready().on_ready(
      [to, signal, view = array.shard(args.src->device()), loan = array.lend()](std::exception_ptr failure) mutable {
        try {
          if (!failure) copy_out(view, to);
        } catch (...) {
          failure = std::current_exception();
        }
        loan.reset();
        signal->end(failure);
      });
  args.event = new PJRT_Event{.signal = signal};
}

PJRT_Buffer* copied(const PJRT_Buffer& from, PJRT_Memory* to) {
  if (to->device->client != from.memory->device->client)
    throw ProgramError("a buffer cannot be copied to a device of another client");
  return new PJRT_Buffer(from.client().reshard(from.array(), spec_in(*to, from.type(), from.spec().layout())), to);
}

void view_memory(PJRT_Client_CreateViewOfDeviceBuffer_Args& args) {
  PJRT_Memory* memory = memory_of(args);
  if (args.stream != 0) throw Unsupported("a view of a buffer cannot wait for a stream; synchronise that first");
  const TensorType type = type_of(args.element_type, args.dims, args.num_dims);
  const auto release = [data = args.device_buffer_ptr, done = args.on_delete_callback,
                        user = args.on_delete_callback_arg] {
    if (done != nullptr) done(data, user);
  };
  const void* data = args.device_buffer_ptr;
  const ArraySpec spec = spec_in(*memory, type, layout_of(args.layout, type));
  args.buffer = new PJRT_Buffer(args.client->client.wrap_read_only(spec, {&data, 1}, release), memory);
}

}  // namespace

void serve_transfers(PJRT_Api& api) {
  serve(api.PJRT_Client_BufferFromHostBuffer, [](auto& args) { from_host(args); });
  serve(api.PJRT_Client_CreateViewOfDeviceBuffer, [](auto& args) { view_memory(args); });
  serve(api.PJRT_Buffer_ToHostBuffer, [](auto& args) { to_host(args); });
  serve(api.PJRT_Buffer_CopyToDevice,
        [](auto& args) { args.dst_buffer = copied(*args.buffer, args.dst_device->memory()); });
  serve(api.PJRT_Buffer_CopyToMemory, [](auto& args) { args.dst_buffer = copied(*args.buffer, args.dst_memory); });
}

}  // namespace tessera::pjrt
