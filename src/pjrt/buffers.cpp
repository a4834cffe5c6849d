#include "pjrt/buffers.hpp"

#include "pjrt/events.hpp"
#include "pjrt/types.hpp"

tessera::Array PJRT_Buffer::array() const {
  const std::scoped_lock lock(mutex_);
  if (!array_) throw tessera::ProgramError("Buffer has been deleted or donated.");
  return array_;
}

bool PJRT_Buffer::is_deleted() const {
  const std::scoped_lock lock(mutex_);
  return !array_;
}

void PJRT_Buffer::drop() {
  tessera::Array dropped;  // Its end may call back into the framework, which must not happen under the lock.
  const std::scoped_lock lock(mutex_);
  std::swap(dropped, array_);
}

void PJRT_Buffer::lend() {
  std::shared_ptr<void> loan = array().lend();
  const std::scoped_lock lock(mutex_);
  loans_.push_back(std::move(loan));
}

void PJRT_Buffer::take_back() {
  std::shared_ptr<void> loan;
  const std::scoped_lock lock(mutex_);
  if (loans_.empty()) throw tessera::ProgramError("the buffer has no external reference to give up");
  loan = std::move(loans_.back());
  loans_.pop_back();
}

namespace tessera::pjrt {

void serve_buffers(PJRT_Api& api) {
  serve(api.PJRT_Buffer_Destroy, [](auto& args) { delete args.buffer; });
  serve(api.PJRT_Buffer_Delete, [](auto& args) { args.buffer->drop(); });
  serve(api.PJRT_Buffer_IsDeleted, [](auto& args) { args.is_deleted = args.buffer->is_deleted(); });
  serve(api.PJRT_Buffer_ReadyEvent, [](auto& args) {
    if (!args.buffer->is_deleted()) {
      args.event = new PJRT_Event{args.buffer->array().ready()};
      return;
    }
    args.event = new PJRT_Event{.signal = std::make_shared<Signal>()};
    args.event->signal->end(std::make_exception_ptr(ProgramError("Buffer has been deleted or donated.")));
  });

  serve(api.PJRT_Buffer_ElementType, [](auto& args) { args.type = element_of(args.buffer->type().dtype()); });
  serve(api.PJRT_Buffer_Dimensions, [](auto& args) { show(args.buffer->type().shape(), args.dims, args.num_dims); });
  serve(api.PJRT_Buffer_UnpaddedDimensions,
        [](auto& args) { show(args.buffer->type().shape(), args.unpadded_dims, args.num_dims); });
  serve(api.PJRT_Buffer_DynamicDimensionIndices, [](auto& args) { args.num_dynamic_dims = 0; });
  serve(api.PJRT_Buffer_OnDeviceSizeInBytes,
        [](auto& args) { args.on_device_size_in_bytes = args.buffer->type().bytes(); });
  serve(api.PJRT_Buffer_Device, [](auto& args) { args.device = args.buffer->memory->device; });
  serve(api.PJRT_Buffer_Memory, [](auto& args) { args.memory = args.buffer->memory; });
  serve(api.PJRT_Buffer_IsOnCpu,
        [](auto& args) { args.is_on_cpu = !args.buffer->client().gpu_of(args.buffer->device()); });

  serve(api.PJRT_Buffer_IncreaseExternalReferenceCount, [](auto& args) { args.buffer->lend(); });
  serve(api.PJRT_Buffer_DecreaseExternalReferenceCount, [](auto& args) { args.buffer->take_back(); });
  serve(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer,
        [](auto& args) { args.device_memory_ptr = args.buffer->array().shard_data(args.buffer->device()); });
  serve(api.PJRT_Buffer_UnsafePointer, [](auto& args) {
    args.buffer_pointer = reinterpret_cast<std::uintptr_t>(args.buffer->array().shard_data(args.buffer->device()));
  });
}

}  // namespace tessera::pjrt
