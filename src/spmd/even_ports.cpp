#include "spmd/passes.hpp"

namespace tessera::detail {
namespace {

/// The longest start of `axes` that is made of whole axes of `mesh`, and divides `extent`.
Axes even_start(const Axes& axes, const Mesh& mesh, int64_t extent) {
  Axes start;
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (const MeshAxis& named : mesh.axes()) {
      const Axes longer = merged(joined(start, {mesh.axis(named.name)}));
      if (named.size == 1 || !is_prefix(longer, axes) || extent % parts(longer) != 0) continue;
      start = longer;
      has_grown = true;
    }
  }
  return start;
}

Sharding even_sharding(const Port& port, const Sharding& found) {
  const std::optional<ShardingConstraint>& asked = port.placement.sharding;
  std::vector<DimSharding> dims = found.dims();
  for (int64_t d = 0; d < found.rank(); ++d) {
    const Axes own = asked ? asked->sharding().axes(d) : Axes{};
    const Axes even = even_start(found.axes(d), found.mesh(), port.type.extent(d));
    dims[d].axes = parts(even) > parts(own) ? even : own;
  }
  return {found.mesh(), dims, found.unreduced(), found.reduction(), found.fill()};
}

}  // namespace

void make_ports_even(const Program& program, Shardings& shardings) {
  for (std::size_t n = 0; n < program.parameters.size(); ++n) {
    Sharding& sharding = shardings[program.graph.body.parameters[n]];
    sharding = even_sharding(program.parameters[n], sharding);
  }
  for (std::size_t n = 0; n < program.results.size(); ++n) {
    Sharding& sharding = shardings[program.graph.types.size() + n];
    sharding = even_sharding(program.results[n], sharding);
  }
}

}  // namespace tessera::detail
