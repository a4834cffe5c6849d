// What is known of devices that need not be here.

#include "pjrt/topologies.hpp"

struct PJRT_SerializedTopology {
  std::string text;
};

namespace {

/// A fingerprint covers the build of the compiler and the topology.
std::string fingerprint_on(const tessera::Topology& topology) {
  const tessera::Builder builder{"nothing"};
  const tessera::CompileOptions no_code{.stop_after = tessera::CompileOptions::StopAfter::layouts};
  return tessera::pjrt::compiler()
      .compile(builder.build({{"zero", builder.full(tessera::i32, 0)}}), topology, no_code)
      .fingerprint();
}

}  // namespace

PJRT_TopologyDescription::PJRT_TopologyDescription(tessera::Topology described)
    : topology(std::move(described)),
      version(fmt::format("Tessera {} on {} ({})", TESSERA_VERSION, topology, fingerprint_on(topology))) {
  for (int id = 0; id < topology.devices(); ++id) {
    const auto host = static_cast<int>(id / topology.devices_per_host());
    devices.push_back({id, host, topology.target().processor, fmt::format("TesseraDevice(id={})", id)});
    addresses.push_back(&devices.back());
  }
}

namespace tessera::pjrt {

const Compiler& compiler() {
  static const Compiler* const only = new Compiler;  // Other threads may still compile while the process ends.
  return *only;
}

void serve_topologies(PJRT_Api& api) {
  serve(api.PJRT_DeviceDescription_Id, [](auto& args) { args.id = args.device_description->id; });
  serve(api.PJRT_DeviceDescription_ProcessIndex,
        [](auto& args) { args.process_index = args.device_description->host; });
  serve(api.PJRT_DeviceDescription_Attributes, [](auto& args) { args.num_attributes = 0; });
  serve(api.PJRT_DeviceDescription_Kind,
        [](auto& args) { show(args.device_description->kind, args.device_kind, args.device_kind_size); });
  serve(api.PJRT_DeviceDescription_DebugString,
        [](auto& args) { show(args.device_description->name, args.debug_string, args.debug_string_size); });
  serve(api.PJRT_DeviceDescription_ToString,
        [](auto& args) { show(args.device_description->name, args.to_string, args.to_string_size); });

  serve(api.PJRT_TopologyDescription_Create, [](auto& args) {
    if (args.topology_name_size == 0)
      throw Unsupported("topology_name is not specified; give one such as cuda:sm_90:2x8");
    if (args.num_options > 0) throw ProgramError("a topology takes only its name, and no options");
    args.topology = new PJRT_TopologyDescription(Topology::parse({args.topology_name, args.topology_name_size}));
  });
  serve(api.PJRT_TopologyDescription_Destroy, [](auto& args) { delete args.topology; });
  serve(api.PJRT_TopologyDescription_PlatformName,
        [](auto& args) { show(platform_name, args.platform_name, args.platform_name_size); });
  serve(api.PJRT_TopologyDescription_PlatformVersion,
        [](auto& args) { show(args.topology->version, args.platform_version, args.platform_version_size); });
  serve(api.PJRT_TopologyDescription_GetDeviceDescriptions,
        [](auto& args) { show(args.topology->addresses, args.descriptions, args.num_descriptions); });
  serve(api.PJRT_TopologyDescription_Attributes, [](auto& args) { args.num_attributes = 0; });
  serve(api.PJRT_TopologyDescription_Serialize, [](auto& args) {
    args.serialized_topology = new PJRT_SerializedTopology{args.topology->topology.to_string()};
    args.serialized_topology_deleter = [](PJRT_SerializedTopology* serialized) { delete serialized; };
    show(args.serialized_topology->text, args.serialized_bytes, args.serialized_bytes_size);
  });
}

}  // namespace tessera::pjrt
