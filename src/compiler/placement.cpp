// What the options say about ports and devices.

#include "compiler/pipeline.hpp"
#include "passes/passes.hpp"

namespace tessera::detail {
namespace {

Port& find_port(Program& program, const std::string& name) {
  std::vector<std::string> names;
  for (const bool by_number : {false, true}) {
    for (const auto& [ports, stem] :
         {std::pair(&program.parameters, "parameter"), std::pair(&program.results, "result")}) {
      for (std::size_t n = 0; n < ports->size(); ++n) {
        if (name == (by_number ? fmt::format("{}{}", stem, n) : (*ports)[n].name)) return (*ports)[n];
        if (!by_number) names.push_back((*ports)[n].name);
      }
    }
  }
  throw ProgramError("an option names '{}', which is no parameter or result; valid: {}", name, fmt::join(names, ", "));
}

/// The spec on the client's devices. With several replicas it has a first dimension for them.
ArraySpec assigned(const ArraySpec& spec, const Crew& crew, const std::unordered_map<int64_t, int64_t>& members) {
  const Sharding& sharding = spec.sharding();
  const Mesh& mesh = sharding.mesh();
  Dims devices;
  for (int64_t replica = 0; replica < crew.replicas; ++replica) {
    for (const int64_t partition : mesh.devices())
      devices.push_back(crew.devices[replica * std::ssize(crew.partitions) + members.at(partition)]);
  }
  const auto on = [&](const std::vector<MeshAxis>& axes, const std::vector<DimSharding>& dims) {
    return Sharding({axes, devices}, dims, sharding.unreduced(), sharding.reduction(), sharding.fill());
  };
  if (crew.replicas == 1) return {spec.type(), on(mesh.axes(), sharding.dims()), spec.layout(), spec.memory_kind()};
  std::string name = "replica";
  while (contains(mapped(mesh.axes(), &MeshAxis::name), name)) name += '_';
  const Layout layout(joined(mapped(spec.layout().minor_to_major(), [](int64_t dim) { return dim + 1; }), {0}));
  return {spec.type().with_shape(joined({crew.replicas}, spec.type().shape())),
          on(joined({{name, crew.replicas}}, mesh.axes()),
             joined({DimSharding{{{mesh.size(), crew.replicas}}}}, sharding.dims())),
          layout, spec.memory_kind()};
}

}  // namespace

void override_placements(Program& program, const CompileOptions& options) {
  for (const auto& [name, layout] : options.layouts) {
    Port& port = find_port(program, name);
    port.placement.layout = layout;
    port.placement.auto_layout = !layout;
    port = checked_port(port);
  }
  for (const auto& [name, kind] : options.memory_kinds) find_port(program, name).placement.memory_kind = kind;
}

void assign_devices(Image& image, const Program& program, const CompileOptions& options) {
  Crew& crew = image.crew = {program.mesh.devices(), options.replicas, options.device_assignment};
  std::sort(crew.partitions.begin(), crew.partitions.end());
  require(crew.replicas >= 1 && crew.replicas <= limits::devices / program.mesh.size(),
          "{} replicas of {} devices are not 1 to {} devices", crew.replicas, program.mesh.size(), limits::devices);
  const int64_t count = crew.replicas * program.mesh.size();
  for (int64_t n = 0; options.device_assignment.empty() && n < count; ++n)
    crew.devices.push_back(n / program.mesh.size() * (crew.partitions.back() + 1) +
                           crew.partitions[n % program.mesh.size()]);
  require(std::ssize(crew.devices) == count,
          "device_assignment lists {} devices, but {} replicas of {} partitions need {}", crew.devices.size(),
          crew.replicas, program.mesh.size(), count);
  static_cast<void>(Mesh({{"devices", count}}, crew.devices));  // Refuses a device that is listed twice.
  const int64_t needed = *std::max_element(crew.devices.begin(), crew.devices.end()) + 1;
  require(needed <= image.topology.devices(), "'{}' needs {} devices, but the topology {} has {}", program.name, needed,
          image.topology, image.topology.devices());

  std::unordered_map<int64_t, int64_t> members;
  for (const int64_t partition : crew.partitions) members.emplace(partition, members.size());
  const bool as_written = crew.devices == crew.partitions;
  const auto named = [&](const Port& port) {
    return NamedSpec{port.name, as_written ? spec_of(port) : assigned(spec_of(port), crew, members),
                     port.placement.donated, port.placement.aliases};
  };
  image.parameters = mapped(program.parameters, named);
  image.results = mapped(program.results, named);
}

}  // namespace tessera::detail
