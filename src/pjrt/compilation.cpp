// From a program or from saved bytes to an executable.

#include "pjrt/build_options.hpp"
#include "pjrt/executables.hpp"

namespace tessera::pjrt {
namespace {

/// A port without a sharding is replicated, unless the framework lets the compiler choose.
void replicate_others(const std::vector<Port>& ports, const std::vector<bool>& may_shard, const Mesh& mesh,
                      CompileOptions& options) {
  for (std::size_t n = 0; n < ports.size(); ++n) {
    const bool is_free = may_shard.size() == 1 ? may_shard[0] : n < may_shard.size() && may_shard[n];
    if (!is_free && !ports[n].placement.sharding)
      options.shardings.try_emplace(ports[n].name, Sharding::replicated(mesh, ports[n].type.rank()));
  }
}

Executable compile(const PJRT_Program& program, std::string_view message, const Topology& topology, Settings settings) {
  const std::string_view format(program.format, program.format_size);
  if (format != "mlir") throw Unsupported("programs in the format '{}' are not supported; pass StableHLO", format);
  BuildOptions build(message);
  if (build.replicas != 1)
    throw Unsupported("{} replicas are not supported; use one mesh, with shard_map", build.replicas);
  const Computation computation =
      import_stablehlo({program.code, program.code_size}, "<program>", {.tokens_are_arrays = true});

  CompileOptions options{.even_ports = true, .device_assignment = build.devices};
  build.overrides.merge(settings);
  for (const auto& [key, value] : build.overrides) {
    const bool tunes_xla = key.starts_with("xla_");
    if (!tunes_xla) options.set(fmt::format("{}={}", key, value));
  }
  if (build.partitions > 1) {
    const Mesh mesh{{"devices", build.partitions}};
    replicate_others(computation.parameters(), build.may_shard_parameters, mesh, options);
    replicate_others(computation.results(), build.may_shard_results, mesh, options);
  }
  return compiler().compile(computation, topology, options);
}

}  // namespace

void serve_compilation(PJRT_Api& api) {
  serve(api.PJRT_Client_Compile, [](auto& args) {
    PJRT_Client& client = *args.client;
    args.executable =
        new PJRT_LoadedExecutable(client, compile(*args.program, {args.compile_options, args.compile_options_size},
                                                  client.client.topology(), client.compile_options));
  });
  serve(api.PJRT_Compile, [](auto& args) {
    const Settings settings = args.client != nullptr ? args.client->compile_options : Settings{};
    args.executable = new PJRT_Executable(
        compile(*args.program, {args.compile_options, args.compile_options_size}, args.topology->topology, settings));
  });
  serve(api.PJRT_Executable_DeserializeAndLoad, [](auto& args) {
    args.loaded_executable = new PJRT_LoadedExecutable(
        *args.client, Executable::deserialize({args.serialized_executable, args.serialized_executable_size}));
  });
}

}  // namespace tessera::pjrt
