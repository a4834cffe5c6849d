#include "import/annotations.hpp"

#include <tessera/core/definitions/sharding_text.hpp>

namespace tessera::detail {
namespace {

std::string symbol(Scanner& in) {
  in.expect("@");
  return in.peek() == '"' ? in.name() : in.word("_.$");
}

/// The devices of a tile assignment, as a mesh and the axes that enumerate them. Reads `<=[2,4]T(1,0)` or a list.
std::pair<Mesh, Axes> read_device_order(Scanner& in, const Dims& tiles) {
  const auto flat = [](const Dims& shape, Dims devices) {
    std::vector<MeshAxis> axes =
        mapped(sequence(std::ssize(shape)), [&](int64_t n) { return MeshAxis{fmt::to_string(n), shape[n]}; });
    return flattened(Mesh(std::move(axes), std::move(devices)));
  };
  Dims devices;
  if (in.accept("<=")) {
    const Dims shape = in.numbers();
    const Dims order = in.accept("T") ? in.numbers("(", ")") : sequence(std::ssize(shape));
    const Mesh mesh = flat(shape, {});
    if (order.size() != shape.size() || !are_distinct_dims(order, std::ssize(shape)) ||
        mesh.size() != flat(tiles, {}).size())
      in.fail("the devices do not match the tiles");
    const Dims strides = row_major_strides(shape);
    const Axes axes = merged(mapped(order, [&](int64_t d) { return Axis{strides[d], shape[d]}; }));
    Axes rest = axes;
    if (std::all_of(tiles.begin(), tiles.end(),
                    [&](int64_t count) { return parts(take_dividing(rest, count)) == count; }))
      return {mesh, axes};
    devices = mapped(sequence(mesh.size()), [&](int64_t index) { return position_of(axes, index); });
  } else {
    do devices.push_back(in.number());
    while (in.accept(","));
  }
  const Mesh mesh = flat(tiles, devices);
  return {mesh, {{1, mesh.size()}}};
}

[[noreturn]] void refuse_manual() {
  throw Unsupported(
      "mhlo.sharding with manual devices is not supported; export with Shardy, which writes sdy.manual_computation");
}

}  // namespace

ShardingConstraint of_rank(const ShardingConstraint& constraint, const TensorType& type) {
  const Sharding& sharding = constraint.sharding();
  require(sharding.rank() == type.rank() || (sharding.rank() == 0 && sharding.mesh().size() == 1),
          "the sharding {} has {} dimensions, but {} has rank {}", constraint.spec(), sharding.rank(), type,
          type.rank());
  return constraint.fitted(type);
}

void Annotations::declare_mesh(const Attributes& op) {
  Scanner in = op.is_custom() ? op.header() : op.required({"mesh"});
  const std::string name = op.is_custom() ? symbol(in) : op.string("sym_name").value_or("");
  in.expect(op.is_custom() ? "=" : "mesh");
  const bool names_devices = op.mentions("device_ids");
  const Mesh mesh = Mesh::read(in);
  // A mesh with no axes stands for whatever the devices are, unless it names one.
  meshes_.insert_or_assign(name, !mesh.axes().empty() ? mesh : names_devices ? flattened(mesh) : devices_);
}

ShardingConstraint Annotations::read(Scanner& in) const {
  in.accept("sharding");
  in.expect("<");
  const Mesh mesh = [&] {
    if (in.accept("mesh")) return Mesh::read(in);
    const std::string name = symbol(in);
    require(meshes_.contains(name), "the mesh @{} is not declared", name);
    return meshes_.at(name);
  }();
  in.expect(",");
  if (in.peek() != '[') in.fail("expected '['");
  ShardingConstraint constraint = read_constraint(in, mesh);
  in.expect(">");
  return constraint;
}

std::vector<ShardingConstraint> Annotations::read_all(Scanner in) const {
  if (in.accept("sharding_per_value")) in.expect("<");
  if (in.peek() != '[') return {read(in)};
  std::vector<ShardingConstraint> all;
  in.each("[", "]", [&] { all.push_back(read(in)); });
  return all;
}

std::optional<ShardingConstraint> Annotations::read_hlo(Scanner& in, int64_t rank) const {
  const std::string kind = in.word();
  std::optional<Sharding> sharding;
  if (kind == "replicated") {
    sharding = Sharding::replicated(devices_, rank);
  } else if (kind == "maximal") {
    in.expect("device=");
    sharding = Sharding::replicated({{{"devices", 1}}, {in.number()}}, rank);
  } else if (kind == "devices") {
    in.expect("=");
    const Dims tiles = in.numbers();
    auto [mesh, axes] = read_device_order(in, tiles);
    std::vector<std::string> extra;
    if (in.accept("last_tile_dim_replicate")) extra = {"replicated"};
    if (in.accept("last_tile_dims=")) in.each("{", "}", [&] { extra.push_back(in.word()); });
    if (std::ssize(tiles) != rank + std::ssize(extra))
      in.fail(fmt::format("the tiles do not fit an array of rank {}", rank));
    std::vector<DimSharding> dims(rank);
    Axes unreduced;
    for (int64_t d = 0; d < std::ssize(tiles); ++d) {
      const Axes taken = take_dividing(axes, tiles[d]);
      if (d < rank) dims[d].axes = taken;
      else if (extra[d - rank] == "unreduced") unreduced = taken;
      else if (extra[d - rank] != "replicated") refuse_manual();
    }
    sharding = Sharding(mesh, dims, unreduced);
  } else if (kind == "manual") {
    refuse_manual();
  } else if (kind != "unknown") {
    in.fail("expected replicated, maximal, devices or unknown");
  }
  if (in.peek() != '}') throw Unsupported("mhlo.sharding with '{}' is not supported; export with Shardy", in.word());
  in.expect("}");
  return sharding;
}

std::vector<std::optional<ShardingConstraint>> Annotations::shardings(const Attributes& attributes,
                                                                      const Types& types) const {
  std::vector<std::optional<ShardingConstraint>> found;
  if (attributes.raw("sdy.sharding")) {
    for (const ShardingConstraint& constraint : read_all(attributes.required({"sdy.sharding"})))
      found.emplace_back(constraint);
  } else if (const auto text = attributes.string("mhlo.sharding"); text && !text->empty()) {
    Scanner in(*text, "mhlo.sharding");
    in.expect("{");
    const bool tuple = in.peek() == '{';
    for (const TensorType& type : types) {
      if (tuple) in.expect("{");
      else in = Scanner(std::string_view(*text).substr(text->find('{') + 1), "mhlo.sharding");
      found.push_back(read_hlo(in, type.rank()));
      in.accept(",");
    }
  } else if (attributes.raw("xla.sdy.sharding")) {
    throw Unsupported(
        "xla.sdy.sharding is Shardy's form for a round trip through HLO; export before that, with sdy.sharding");
  } else {
    found.resize(types.size());
  }
  if (types.empty()) return {};
  require(found.size() == types.size(), "{} shardings are given for {} values", found.size(), types.size());
  for (std::size_t n = 0; n < types.size(); ++n) {
    if (std::optional<ShardingConstraint>& constraint = found[n]) constraint = of_rank(*constraint, types[n]);
  }
  return found;
}

std::vector<Placement> Annotations::placements(const Attributes& attributes, const Types& types) const {
  Placement common{.donated = attributes.integer({"jax.buffer_donor"}, 0) != 0};
  const std::string layout = attributes.string("mhlo.layout_mode").value_or("default");
  common.auto_layout = layout == "auto";
  if (layout != "auto" && layout != "default") common.layout = Layout::parse(layout);
  if (const auto kind = attributes.string("mhlo.memory_kind"); kind && !kind->empty())
    common.memory_kind = parse_memory_kind(*kind);
  if (attributes.after({"tf.aliasing_output"})) common.aliases = attributes.integer({"tf.aliasing_output"});
  return mapped(shardings(attributes, types), [&](const std::optional<ShardingConstraint>& sharding) {
    Placement placement = common;
    placement.sharding = sharding;
    return placement;
  });
}

}  // namespace tessera::detail
