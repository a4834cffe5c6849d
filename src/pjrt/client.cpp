#include "pjrt/client.hpp"

#include <charconv>

PJRT_Client::PJRT_Client(tessera::Client opened, tessera::pjrt::Settings options)
    : client(std::move(opened)), compile_options(std::move(options)), topology(client.topology()) {
  using enum tessera::MemoryKind;
  for (PJRT_DeviceDescription* description : topology.addresses) {
    const int id = description->id;
    PJRT_Device& owner = owned_devices_.emplace_back(PJRT_Device{this, description, {{{"device", 1}}, {id}}});
    devices.push_back(&owner);
    for (const tessera::MemoryKind kind : {tessera::MemoryKind::device, pinned_host, unpinned_host}) {
      const std::string name = fmt::format("TesseraMemory(device={}, kind={})", id, kind);
      memories.push_back(
          &owned_memories_.emplace_back(PJRT_Memory{static_cast<int>(memories.size()), &owner, kind, name}));
      owner.memories.push_back(memories.back());
    }
  }
}

PJRT_Device* PJRT_Client::device(std::int64_t id) const {
  if (id < 0 || id >= std::ssize(devices))
    throw tessera::ProgramError("there is no device {}; the client has {}", id, devices.size());
  return devices[id];
}

namespace tessera::pjrt {
namespace {

std::optional<std::string> take(Settings& settings, const std::string& key) {
  auto found = settings.extract(key);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

std::optional<std::int64_t> take_number(Settings& settings, const std::string& key) {
  const std::optional<std::string> text = take(settings, key);
  if (!text) return std::nullopt;
  std::int64_t number = 0;
  const char* end = text->data() + text->size();
  if (text->empty() || std::from_chars(text->data(), end, number).ptr != end)
    throw ProgramError("the client option {} must be a number, not '{}'", key, *text);
  return number;
}

/// What is no option of the client's own is one of the compiler.
PJRT_Client* make_client(Settings settings) {
  take(settings, "node_id");
  take(settings, "partition_index");
  if (take_number(settings, "num_nodes").value_or(1) > 1)
    throw Unsupported("the plugin runs in one process, so it cannot follow jax.distributed.initialize");
  const std::string platform = take(settings, "platform").value_or("host");
  const std::int64_t host_devices = take_number(settings, "host_devices").value_or(1);
  std::optional<std::int64_t> devices = take_number(settings, "devices");
  if (!devices) devices = platform == "host" ? host_devices : Client::count_gpus(platform);
  const ClientOptions options{.devices = *devices, .threads = take_number(settings, "threads").value_or(0)};
  for (const auto& [key, value] : settings) CompileOptions().set(fmt::format("{}={}", key, value));
  return new PJRT_Client(Client::on(platform, options), std::move(settings));
}

}  // namespace

void serve_client(PJRT_Api& api) {
  serve(api.PJRT_Client_Create,
        [](auto& args) { args.client = make_client(settings_of(args.create_options, args.num_options)); });
  serve(api.PJRT_Client_Destroy, [](auto& args) { delete args.client; });
  serve(api.PJRT_Client_PlatformName,
        [](auto& args) { show(platform_name, args.platform_name, args.platform_name_size); });
  serve(api.PJRT_Client_PlatformVersion,
        [](auto& args) { show(args.client->topology.version, args.platform_version, args.platform_version_size); });
  serve(api.PJRT_Client_ProcessIndex, [](auto& args) { args.process_index = 0; });
  serve(api.PJRT_Client_TopologyDescription, [](auto& args) { args.topology = &args.client->topology; });
  serve(api.PJRT_Client_Devices, [](auto& args) { show(args.client->devices, args.devices, args.num_devices); });
  serve(api.PJRT_Client_AddressableDevices,
        [](auto& args) { show(args.client->devices, args.addressable_devices, args.num_addressable_devices); });
  serve(api.PJRT_Client_AddressableMemories,
        [](auto& args) { show(args.client->memories, args.addressable_memories, args.num_addressable_memories); });
  serve(api.PJRT_Client_LookupDevice, [](auto& args) { args.device = args.client->device(args.id); });
  serve(api.PJRT_Client_LookupAddressableDevice,
        [](auto& args) { args.addressable_device = args.client->device(args.local_hardware_id); });
  serve(api.PJRT_Client_DefaultDeviceAssignment, [](auto& args) {
    const std::int64_t count = std::int64_t{args.num_replicas} * args.num_partitions;
    if (count < 1 || count > std::ssize(args.client->devices) || std::cmp_greater(count, args.default_assignment_size))
      throw ProgramError("{} devices cannot be assigned; the client has {}", count, args.client->devices.size());
    std::iota(args.default_assignment, args.default_assignment + count, 0);
  });
}

void serve_devices(PJRT_Api& api) {
  serve(api.PJRT_Device_GetDescription, [](auto& args) { args.device_description = args.device->description; });
  serve(api.PJRT_Device_IsAddressable, [](auto& args) { args.is_addressable = true; });
  serve(api.PJRT_Device_LocalHardwareId, [](auto& args) { args.local_hardware_id = args.device->id(); });
  serve(api.PJRT_Device_AddressableMemories,
        [](auto& args) { show(args.device->memories, args.memories, args.num_memories); });
  serve(api.PJRT_Device_DefaultMemory, [](auto& args) { args.memory = args.device->memory(); });
  serve(api.PJRT_Device_MemoryStats, [](auto& args) {
    const MemoryUse use = args.device->client->client.memory_use(args.device->id()).value_or(MemoryUse{});
    args = {.struct_size = args.struct_size,
            .device = args.device,
            .bytes_in_use = use.bytes,
            .peak_bytes_in_use = use.peak_bytes,
            .peak_bytes_in_use_is_set = true};
  });

  serve(api.PJRT_Memory_Id, [](auto& args) { args.id = args.memory->id; });
  serve(api.PJRT_Memory_Kind, [](auto& args) { show(to_string(args.memory->kind), args.kind, args.kind_size); });
  serve(api.PJRT_Memory_Kind_Id, [](auto& args) { args.kind_id = static_cast<int>(args.memory->kind); });
  serve(api.PJRT_Memory_DebugString,
        [](auto& args) { show(args.memory->name, args.debug_string, args.debug_string_size); });
  serve(api.PJRT_Memory_ToString, [](auto& args) { show(args.memory->name, args.to_string, args.to_string_size); });
  serve(api.PJRT_Memory_AddressableByDevices,
        [](auto& args) { show(std::span(&args.memory->device, 1), args.devices, args.num_devices); });
}

}  // namespace tessera::pjrt
