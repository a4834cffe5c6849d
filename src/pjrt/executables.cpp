// What a framework asks about an executable.

#include "pjrt/executables.hpp"

#include "pjrt/signature.hpp"
#include "pjrt/types.hpp"

struct PJRT_SerializedExecutable {
  std::string bytes;
};

PJRT_Executable::PJRT_Executable(tessera::Executable compiled) : executable(std::move(compiled)) {
  using tessera::pjrt::named;
  for (const tessera::NamedSpec& result : executable.results()) {
    const tessera::TensorType tile = result.spec.tile_type();
    const std::string_view memory = to_string(result.spec.memory_kind());
    result_types.push_back(tessera::pjrt::element_of(tile.dtype()));
    result_extents.insert(result_extents.end(), tile.shape().begin(), tile.shape().end());
    result_ranks.push_back(tile.rank());
    result_memories.push_back(memory.data());
    result_memory_lengths.push_back(memory.size());
  }
  std::int64_t accessed = 0;
  for (const tessera::KernelInfo& kernel : executable.kernels()) accessed += kernel.bytes;
  costs = {named("flops", static_cast<float>(executable.figures().flops)),
           named("bytes accessed", static_cast<float>(accessed)),
           named("bytes moved", static_cast<float>(executable.figures().bytes_moved))};
}

namespace tessera::pjrt {
namespace {

void describe_memory(PJRT_Executable_GetCompiledMemoryStats_Args& args) {
  const Executable& executable = args.executable->executable;
  args = {.struct_size = args.struct_size,
          .executable = args.executable,
          .generated_code_size_in_bytes = executable.code_bytes() + executable.figures().constant_bytes,
          .temp_size_in_bytes = executable.figures().temp_bytes};
  const auto add = [](const NamedSpec& port, std::int64_t& on_device, std::int64_t& on_host) {
    (port.spec.memory_kind() == MemoryKind::device ? on_device : on_host) += port.spec.tile_type().bytes();
  };
  for (const NamedSpec& parameter : executable.parameters()) {
    add(parameter, args.argument_size_in_bytes, args.host_argument_size_in_bytes);
    if (parameter.aliases) add(parameter, args.alias_size_in_bytes, args.host_alias_size_in_bytes);
  }
  for (const NamedSpec& result : executable.results())
    add(result, args.output_size_in_bytes, args.host_output_size_in_bytes);
}

/// The first call has no room, and learns how much it needs.
void write_signature(PJRT_Executable& of, PJRT_Program& program) {
  std::call_once(of.has_signature, [&] { of.signature = signature_of(of.executable); });
  const std::string& text = of.signature;
  show(std::string_view("hlo_with_config"), program.format, program.format_size);
  if (program.code != nullptr && program.code_size < text.size())
    throw ProgramError("the program needs {} bytes, not {}", text.size(), program.code_size);
  if (program.code != nullptr) std::ranges::copy(text, program.code);
  program.code_size = text.size();
}

}  // namespace

void serve_executables(PJRT_Api& api) {
  serve(api.PJRT_Executable_Destroy, [](auto& args) { delete args.executable; });
  serve(api.PJRT_Executable_Name,
        [](auto& args) { show(args.executable->executable.name(), args.executable_name, args.executable_name_size); });
  serve(api.PJRT_Executable_Fingerprint, [](auto& args) {
    show(args.executable->executable.fingerprint(), args.executable_fingerprint, args.executable_fingerprint_size);
  });
  serve(api.PJRT_Executable_NumReplicas, [](auto& args) { args.num_replicas = 1; });
  serve(api.PJRT_Executable_NumPartitions,
        [](auto& args) { args.num_partitions = args.executable->executable.devices().size(); });
  serve(api.PJRT_Executable_NumOutputs, [](auto& args) { args.num_outputs = args.executable->result_types.size(); });
  serve(api.PJRT_Executable_OutputElementTypes, [](auto& args) {
    args.output_types = args.executable->result_types.data();
    args.num_output_types = args.executable->result_types.size();
  });
  serve(api.PJRT_Executable_OutputDimensions, [](auto& args) {
    show(args.executable->result_ranks, args.dim_sizes, args.num_outputs);
    args.dims = args.executable->result_extents.data();
  });
  serve(api.PJRT_Executable_OutputMemoryKinds, [](auto& args) {
    show(args.executable->result_memories, args.memory_kinds, args.num_outputs);
    args.memory_kind_sizes = args.executable->result_memory_lengths.data();
  });
  serve(api.PJRT_Executable_SizeOfGeneratedCodeInBytes,
        [](auto& args) { args.size_in_bytes = args.executable->executable.code_bytes(); });
  serve(api.PJRT_Executable_GetCostAnalysis,
        [](auto& args) { show(args.executable->costs, args.properties, args.num_properties); });
  serve(api.PJRT_Executable_GetCompiledMemoryStats, [](auto& args) { describe_memory(args); });
  serve(api.PJRT_Executable_OptimizedProgram, [](auto& args) { write_signature(*args.executable, *args.program); });
  serve(api.PJRT_Executable_Serialize, [](auto& args) {
    args.serialized_executable = new PJRT_SerializedExecutable{args.executable->executable.serialize()};
    args.serialized_executable_deleter = [](PJRT_SerializedExecutable* serialized) { delete serialized; };
    show(args.serialized_executable->bytes, args.serialized_bytes, args.serialized_bytes_size);
  });

  serve(api.PJRT_LoadedExecutable_Destroy, [](auto& args) { delete args.executable; });
  serve(api.PJRT_LoadedExecutable_Delete, [](auto& args) { args.executable->is_deleted = true; });
  serve(api.PJRT_LoadedExecutable_IsDeleted, [](auto& args) { args.is_deleted = args.executable->is_deleted; });
  serve(api.PJRT_LoadedExecutable_GetExecutable,
        [](auto& args) { args.executable = new PJRT_Executable(args.loaded_executable->loaded.executable()); });
  serve(api.PJRT_LoadedExecutable_AddressableDevices,
        [](auto& args) { show(args.executable->devices, args.addressable_devices, args.num_addressable_devices); });
  serve(api.PJRT_LoadedExecutable_Fingerprint, [](auto& args) {
    show(args.executable->loaded.executable().fingerprint(), args.executable_fingerprint,
         args.executable_fingerprint_size);
  });
}

}  // namespace tessera::pjrt
