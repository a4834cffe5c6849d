#pragma once

// The notation of shardings: Shardy's, with offsets, halos and kinds of reduction added.

#include <tessera/core/axis_algebra.hpp>
#include <tessera/core/sharding.hpp>

namespace tessera {
namespace detail {

inline std::string dim_text(const Mesh& mesh, const DimSharding& dim, DimFreedom freedom) {
  std::vector<std::string> items = mesh.names(dim.axes).value_or(std::vector<std::string>{});
  if (freedom.open) items.emplace_back("?");
  if (!dim.offsets.empty()) items.push_back("offsets=" + list(dim.offsets));
  if (dim.halo != Halo{}) items.push_back("halo=" + list({dim.halo.low, dim.halo.high}));
  if (dim.halo.periodic) items.emplace_back("periodic");
  return formatted("{{{}}}{}", separated(items, ", "), freedom.priority == 0 ? "" : formatted("p{}", freedom.priority));
}

inline void read_dim(Scanner& in, const Mesh& mesh, DimSharding& dim, DimFreedom& freedom) {
  in.each("{", "}", [&] {
    if (in.accept("?")) {
      freedom.open = true;
    } else if (in.accept("offsets=")) {
      dim.offsets = in.numbers();
    } else if (in.accept("halo=")) {
      const Dims widths = in.numbers();
      if (widths.size() != 2) in.fail("a halo has two widths");
      dim.halo = {widths[0], widths[1], dim.halo.periodic};
    } else if (in.accept("periodic")) {
      dim.halo.periodic = true;
    } else {
      dim.axes.push_back(mesh.read_axis(in));
    }
  });
  if (in.accept("p")) freedom.priority = in.number();
}

inline Sharding read_shell_sharding(Scanner& in, const Mesh& mesh) {
  std::vector<DimSharding> dims;
  while (in.peek() != '\0') {
    if (!dims.empty()) in.expect(",");
    Axes& axes = dims.emplace_back().axes;
    if (in.accept("_")) continue;
    do axes.push_back(mesh.read_axis(in));
    while (in.accept("+"));
  }
  return {mesh, std::move(dims)};
}

inline ShardingConstraint read_constraint(Scanner& in, const Mesh& mesh) {
  if (in.peek() != '[') return read_shell_sharding(in, mesh);
  std::vector<DimSharding> dims;
  std::vector<DimFreedom> freedom;
  in.each("[", "]", [&] { read_dim(in, mesh, dims.emplace_back(), freedom.emplace_back()); });
  Axes replicated;
  Axes unreduced;
  Reduction reduction = Reduction::sum;
  double fill = 0;
  while (in.accept(",")) {
    const std::string key = in.word();
    in.expect("=");
    if (key == "unreduced" && in.peek() != '{')
      reduction = parse_enum<Reduction>(in.word(), reduction_names, "reduction");
    if (key == "replicated") replicated = read_axes(in, mesh);
    else if (key == "unreduced") unreduced = read_axes(in, mesh);
    else if (key == "fill") fill = in.number<double>();
    else in.fail("expected replicated, unreduced or fill");
  }
  return {Sharding(mesh, std::move(dims), unreduced, reduction, fill), std::move(freedom), replicated};
}

inline Sharding require_closed(const ShardingConstraint& constraint) {
  if (!constraint.is_closed())
    throw ProgramError("the sharding {} has open dimensions; remove each '?'", constraint.spec());
  return constraint.sharding();
}

}  // namespace detail

template <int>
std::string ShardingConstraint::spec() const {
  const Mesh& mesh = sharding_.mesh();
  std::vector<std::string> dims(freedom_.size());
  for (std::size_t d = 0; d < dims.size(); ++d) dims[d] = detail::dim_text(mesh, sharding_.dims()[d], freedom_[d]);
  std::string text = detail::formatted("[{}]", detail::separated(dims, ", "));
  if (!replicated_.empty()) text += ", replicated=" + detail::braced_names(mesh, replicated_);
  if (!sharding_.unreduced().empty()) {
    text += detail::formatted(", unreduced={}{}",
                              sharding_.reduction() == Reduction::sum ? "" : tessera::to_string(sharding_.reduction()),
                              detail::braced_names(mesh, sharding_.unreduced()));
  }
  if (std::bit_cast<std::uint64_t>(sharding_.fill()) != 0) text += detail::formatted(", fill={}", sharding_.fill());
  return text;
}

template <int>
ShardingConstraint ShardingConstraint::parse(std::string_view text, const Mesh& mesh) {
  return detail::parse_all(text, "the sharding",
                           [&](detail::Scanner& in) { return detail::read_constraint(in, mesh); });
}

template <int>
ShardingConstraint ShardingConstraint::parse(std::string_view text) {
  return detail::parse_all(text, "the sharding", [](detail::Scanner& in) {
    in.expect("mesh");
    const Mesh mesh = Mesh::read(in);
    in.expect(",");
    return detail::read_constraint(in, mesh);
  });
}

template <int>
std::string Sharding::spec() const {
  return ShardingConstraint(*this).spec();
}
template <int>
Sharding Sharding::parse(std::string_view text) {
  return detail::require_closed(ShardingConstraint::parse(text));
}
template <int>
Sharding Sharding::parse(std::string_view text, const Mesh& mesh) {
  return detail::require_closed(ShardingConstraint::parse(text, mesh));
}

}  // namespace tessera
