#pragma once

#include <set>

#include <tessera/ir/computation.hpp>
#include <tessera/ir/graph.hpp>

namespace tessera::detail {

struct Program {
  std::string name;
  Graph graph;
  std::vector<Port> parameters;
  std::vector<Port> results{};
  Mesh mesh{};              ///< Has all the devices that the program names.
  bool per_device = false;  ///< The graph works on tiles, and every port has a closed sharding.
  std::optional<Location>
      on_host{};  ///< Of an op that must be computed on the host, so that no GPU can run the program.
};

inline Port checked_port(Port port) {
  Placement& placement = port.placement;
  if (placement.sharding) placement.sharding = placement.sharding->fitted(port.type);
  if (placement.layout)
    require(placement.layout->rank() == port.type.rank(), "the layout {} does not fit {}", *placement.layout,
            port.type);
  placement.donated = placement.donated || placement.aliases;
  return port;
}

/// Of a port of a per-device program.
inline ArraySpec spec_of(const Port& port) {
  const Placement& placement = port.placement;
  if (!placement.sharding) throw ProgramError("'{}' of a per-device program has no sharding", port.name);
  return {port.type, placement.sharding->sharding(), placement.layout, placement.memory_kind};
}

/// Checks that names are distinct on each side, and that each alias has a result of its type to itself.
inline void check_ports(const std::vector<Port>& parameters, const std::vector<Port>& results) {
  for (const auto& [side, ports] : {std::pair("parameters", &parameters), std::pair("results", &results)}) {
    std::set<std::string_view> names;
    for (const Port& port : *ports)
      require(port.name.empty() || names.insert(port.name).second, "two {} are named '{}'", side, port.name);
  }
  std::map<int64_t, std::string_view> donors;
  for (const Port& parameter : parameters) {
    if (!parameter.placement.aliases) continue;
    const int64_t number = *parameter.placement.aliases;
    require(number >= 0 && number < std::ssize(results), "'{}' aliases result {}, but the results number {}",
            parameter.name, number, results.size());
    require(results[number].type == parameter.type, "'{}' is {}, so it cannot alias result {}, which is {}",
            parameter.name, parameter.type, number, results[number].type);
    const auto [donor, is_first] = donors.emplace(number, parameter.name);
    require(is_first, "both '{}' and '{}' alias result {}", donor->second, parameter.name, number);
  }
}

/// Whether it leaves everything to propagation, even the mesh.
inline bool asks_nothing(const ShardingConstraint& constraint) {
  const std::vector<DimFreedom>& freedom = constraint.freedom();
  return constraint.sharding().mesh() == Mesh{} &&
         std::all_of(freedom.begin(), freedom.end(), std::mem_fn(&DimFreedom::open));
}

inline ShardingConstraint asking_nothing(int64_t rank) {
  return {Sharding::replicated({}, rank), std::vector<DimFreedom>(rank, {.open = true})};
}

/// The different meshes that a program's annotations use, those of manual regions first.
inline std::vector<Mesh> meshes_of(const Program& program) {
  std::vector<Mesh> meshes;
  const auto add = [&](const Mesh& mesh) {
    if (!contains(meshes, mesh)) meshes.push_back(mesh);
  };
  walk(program.graph.body, [&](const Node& node) {
    if (const auto* manual = node.as<Manual>()) add(manual->mesh);
  });
  for (const Port& port : joined(program.parameters, program.results)) {
    if (port.placement.sharding) add(port.placement.sharding->sharding().mesh());
  }
  walk(program.graph.body, [&](const Node& node) {
    const auto* constrain = node.as<Constrain>();
    if (constrain != nullptr && !asks_nothing(constrain->constraint)) add(constrain->constraint.sharding().mesh());
  });
  return meshes;
}

/// The first of `meshes` that has the devices of all, or else a new one.
inline Mesh covering_mesh(const std::vector<Mesh>& meshes) {
  std::set<int64_t> devices;
  for (const Mesh& mesh : meshes) {
    for (const int64_t device : mesh.devices()) devices.insert(device);
  }
  for (const Mesh& mesh : meshes) {
    if (mesh.size() == std::ssize(devices)) return mesh;
  }
  return devices.empty() ? Mesh{} : Mesh({{"devices", std::ssize(devices)}}, {devices.begin(), devices.end()});
}

}  // namespace tessera::detail
