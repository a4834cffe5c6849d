#include "spmd/passes.hpp"

namespace tessera::detail {
namespace {

Axes moved(const Axes& axes, const Mesh& from, const Mesh& to) {
  const Axes named = mapped(from.axes(), [&](const MeshAxis& axis) { return from.axis(axis.name); });
  const std::vector<std::string> kept = mapped(to.axes(), &MeshAxis::name);
  Axes found;
  for (const Axis axis : refined(axes, named)) {
    const int64_t number = index_of(named, axis);
    if (number < 0)
      throw Unsupported("the option mesh cannot move {}, which is only a part of an axis", braced_names(from, {axis}));
    if (const std::string& name = from.axes()[number].name; contains(kept, name)) found.push_back(to.axis(name));
  }
  return found;
}

ShardingConstraint moved(const ShardingConstraint& constraint, const Mesh& to) {
  const Sharding& sharding = constraint.sharding();
  const Mesh& from = sharding.mesh();
  if (asks_nothing(constraint) || from == to) return constraint;
  if (sharding.has_offsets()) throw Unsupported("the option mesh cannot move {}, which has offsets", constraint.spec());
  std::vector<DimSharding> dims = sharding.dims();
  for (DimSharding& dim : dims) dim.axes = moved(dim.axes, from, to);
  return {{to, dims, moved(sharding.unreduced(), from, to), sharding.reduction(), sharding.fill()},
          constraint.freedom(),
          moved(constraint.replicated(), from, to)};
}

void move_to_mesh(Region& region, const Mesh& mesh) {
  for (Node& node : region.nodes) {
    at(node.location, [&] {
      if (const auto* op = node.as<Constrain>()) node.op = Constrain{moved(op->constraint, mesh), op->spread};
      if (const auto* op = node.as<Manual>(); op != nullptr && op->mesh != mesh)
        throw Unsupported("the option mesh cannot move a manual_computation, whose shapes are for the mesh {}",
                          op->mesh);
    });
    for (Region& inner : node.regions) move_to_mesh(inner, mesh);
  }
}

}  // namespace

void move_to_mesh(Program& program, const Mesh& mesh) {
  for (std::vector<Port>* ports : {&program.parameters, &program.results}) {
    for (Port& port : *ports) {
      if (port.placement.sharding) port.placement.sharding = moved(*port.placement.sharding, mesh);
    }
  }
  move_to_mesh(program.graph.body, mesh);
  program.mesh = mesh;
}

}  // namespace tessera::detail
