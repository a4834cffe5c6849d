// The table of entry points, and errors.

#include "pjrt/entry.hpp"

struct PJRT_ExecuteContext {};

namespace tessera::pjrt {
namespace {

/// JAX writes this version of StableHLO, or its own if that is older.
constexpr std::array<std::int64_t, 3> newest_stablehlo{1, 20, 0};
constexpr std::array<std::int64_t, 3> oldest_stablehlo{0, 9, 0};

template <class... Slots>
void refuse(Slots&... slots) {
  (serve(slots, [](auto& /*arguments*/) { throw Unsupported("Tessera has no streamed, raw or mapped transfers"); }),
   ...);
}

void serve_plugin(PJRT_Api& api) {
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* args) { delete args->error; };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    show(args->error->message, args->message, args->message_size);
  };
  serve(api.PJRT_Error_GetCode, [](auto& args) { args.code = args.error->code; });
  serve(api.PJRT_Plugin_Initialize, [](auto& /*args*/) {});
  serve(api.PJRT_Plugin_Attributes, [](auto& args) {
    static const std::array attributes{named("stablehlo_current_version", newest_stablehlo),
                                       named("stablehlo_minimum_version", oldest_stablehlo)};
    show(attributes, args.attributes, args.num_attributes);
  });
  serve(api.PJRT_ExecuteContext_Create, [](auto& args) { args.context = new PJRT_ExecuteContext; });
  serve(api.PJRT_ExecuteContext_Destroy, [](auto& args) { delete args.context; });
  refuse(api.PJRT_CopyToDeviceStream_Destroy, api.PJRT_CopyToDeviceStream_AddChunk,
         api.PJRT_CopyToDeviceStream_TotalBytes, api.PJRT_CopyToDeviceStream_GranuleSize,
         api.PJRT_CopyToDeviceStream_CurrentBytes, api.PJRT_Buffer_CopyRawToHost,
         api.PJRT_AsyncHostToDeviceTransferManager_Destroy, api.PJRT_AsyncHostToDeviceTransferManager_TransferData,
         api.PJRT_Client_CreateBuffersForAsyncHostToDevice, api.PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer,
         api.PJRT_AsyncHostToDeviceTransferManager_Device, api.PJRT_AsyncHostToDeviceTransferManager_BufferCount,
         api.PJRT_AsyncHostToDeviceTransferManager_BufferSize, api.PJRT_AsyncHostToDeviceTransferManager_SetBufferError,
         api.PJRT_AsyncHostToDeviceTransferManager_AddMetadata, api.PJRT_Client_DmaMap, api.PJRT_Client_DmaUnmap);
}

PJRT_Api make_api() {
  PJRT_Api api{.struct_size = PJRT_Api_STRUCT_SIZE,
               .pjrt_api_version = {.struct_size = PJRT_Api_Version_STRUCT_SIZE,
                                    .major_version = PJRT_API_MAJOR,
                                    .minor_version = PJRT_API_MINOR}};
  for (const auto serve_subject :
       {serve_plugin, serve_events, serve_topologies, serve_devices, serve_client, serve_buffers, serve_transfers,
        serve_layouts, serve_compilation, serve_executables, serve_calls})
    serve_subject(api);
  return api;
}

PJRT_NamedValue named(std::string_view name, PJRT_NamedValue_Type type, std::size_t size) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = type,
          .value_size = size};
}

std::string text_of(const PJRT_NamedValue& value) {
  switch (value.type) {
    case PJRT_NamedValue_kString: return {value.string_value, value.value_size};
    case PJRT_NamedValue_kInt64: return fmt::to_string(value.int64_value);
    case PJRT_NamedValue_kFloat: return fmt::to_string(value.float_value);
    case PJRT_NamedValue_kBool: return fmt::to_string(value.bool_value);
    case PJRT_NamedValue_kInt64List:
      return fmt::to_string(fmt::join(std::span(value.int64_array_value, value.value_size), ","));
  }
  throw Unsupported("the option {} has a kind of value that is not known", std::string(value.name, value.name_size));
}

}  // namespace

PJRT_Error* error_of(const std::exception_ptr& thrown) noexcept {
  if (!thrown) return nullptr;
  // NOLINTBEGIN(bugprone-unhandled-exception-at-new): without room for an error, nothing can be reported.
  try {
    std::rethrow_exception(thrown);
  } catch (const ProgramError& error) {
    return new PJRT_Error{PJRT_Error_Code_INVALID_ARGUMENT, error.what()};
  } catch (const Unsupported& error) {
    return new PJRT_Error{PJRT_Error_Code_UNIMPLEMENTED, error.what()};
  } catch (const DeviceError& error) {
    const bool is_full = std::string_view(error.what()).starts_with("out of memory");
    return new PJRT_Error{is_full ? PJRT_Error_Code_RESOURCE_EXHAUSTED : PJRT_Error_Code_UNAVAILABLE, error.what()};
  } catch (const std::bad_alloc&) {
    return new PJRT_Error{PJRT_Error_Code_RESOURCE_EXHAUSTED, "out of memory"};
  } catch (const std::exception& error) {
    return new PJRT_Error{PJRT_Error_Code_INTERNAL, error.what()};
  } catch (...) {
    return new PJRT_Error{PJRT_Error_Code_UNKNOWN, "an exception of an unknown type"};
  }
  // NOLINTEND(bugprone-unhandled-exception-at-new)
}

PJRT_NamedValue named(std::string_view name, float number) {
  PJRT_NamedValue value = named(name, PJRT_NamedValue_kFloat, 1);
  value.float_value = number;
  return value;
}

PJRT_NamedValue named(std::string_view name, std::span<const std::int64_t> numbers) {
  PJRT_NamedValue value = named(name, PJRT_NamedValue_kInt64List, numbers.size());
  value.int64_array_value = numbers.data();
  return value;
}

Settings settings_of(const PJRT_NamedValue* values, std::size_t count) {
  Settings settings;
  for (const PJRT_NamedValue& value : std::span(values, count))
    settings[std::string(value.name, value.name_size)] = text_of(value);
  return settings;
}

}  // namespace tessera::pjrt

extern "C" TESSERA_API const PJRT_Api* GetPjrtApi() {  // NOLINT(readability-identifier-naming)
  static const PJRT_Api api = tessera::pjrt::make_api();
  return &api;
}
