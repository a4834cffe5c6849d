#include <tessera/ir/replay.hpp>

#include "graph/types/passes.hpp"
#include "graph/types/small_types.hpp"

namespace tessera::detail {
namespace {

Sharding with_dims(const Sharding& sharding, std::vector<DimSharding> dims, double fill) {
  return {sharding.mesh(), std::move(dims), sharding.unreduced(), sharding.reduction(), fill};
}

/// The tile of a port with 4 bits for each element, as bytes.
class PackedTile {
public:
  explicit PackedTile(const Port& port) : spec_(spec_of(port)), order_(spec_.layout().minor_to_major()) {
    std::ranges::reverse(order_);
    shape_ = pick(spec_.tile_type().shape(), order_);
    const bool has_even_rows = !shape_.empty() && shape_.back() % 2 == 0;
    rows_ = has_even_rows ? shape_ : Dims{round_up(product(shape_), 2)};
  }

  /// Where no byte spans two rows, those stay apart, so that kernels need no division.
  TensorType bytes() const {
    Dims shape = rows_;
    shape.back() /= 2;
    return {u8, shape};
  }

  Port port(Port declared) const {
    declared.type = bytes();
    declared.placement.sharding = Sharding::replicated(spec_.sharding().mesh(), bytes().rank());
    declared.placement.layout = Layout::row_major(bytes().rank());
    return declared;
  }

  Value unpack(const Value& packed) const {
    const Value shifts = packed.builder().iota({u8, {2}}) * packed_bits;
    Value elements = reshape(expand_dims(packed, -1) >> shifts, rows_);
    if (rows_ != shape_) elements = reshape(slice_in_dim(elements, 0, 0, product(shape_)), shape_);
    const Dims back = mapped(sequence(std::ssize(order_)), [&](int64_t dim) { return index_of(order_, dim); });
    return transpose(narrowed(elements, spec_.type().dtype()), back);
  }

  Value pack(const Value& tile) const {
    Value elements = narrowed(transpose(tile, order_), u4);
    if (rows_ != shape_) elements = pad(reshape(elements, {product(shape_)}), 0, {0}, {rows_[0] - product(shape_)});
    const Value pairs = reshape(elements, joined(bytes().shape(), {2}));
    return slab_at(pairs, pairs.rank() - 1, 0) | (slab_at(pairs, pairs.rank() - 1, 1) << packed_bits);
  }

private:
  ArraySpec spec_;
  Dims order_;  ///< Of the dimensions in memory, the major one first.
  Dims shape_;  ///< In that order.
  Dims rows_;
};

bool is_packed_port(const Port& port) { return is_packed(port.type.dtype()); }

Graph with_packed_ports(const Program& program) {
  const Graph& graph = program.graph;
  const Builder builder;
  builder.locate({});
  Values arguments;
  for (const Port& port : program.parameters) {
    const TensorType& type = graph.types[graph.body.parameters[arguments.size()]];
    arguments.push_back(builder.draft().parameter(is_packed_port(port) ? PackedTile(port).bytes() : type));
    if (is_packed_port(port)) arguments.back() = PackedTile(port).unpack(arguments.back());
  }
  Values results = Replay(builder.draft(), graph).run(graph.body, arguments);
  for (std::size_t n = 0; n < results.size(); ++n) {
    if (is_packed_port(program.results[n])) results[n] = PackedTile(program.results[n]).pack(results[n]);
  }
  return builder.draft().graph(results, Draft::Keep::no);
}

}  // namespace

TensorType stand_in(const TensorType& type) {
  return {stand_in(type.dtype()), is_complex(type.dtype()) ? joined(type.shape(), {2}) : type.shape()};
}

Layout stand_in(const Layout& layout, DType dtype) {
  return is_complex(dtype) ? Layout(joined({layout.rank()}, layout.minor_to_major())) : layout;
}

Port stand_in(const Port& port) {
  const DType dtype = port.type.dtype();
  if (!has_stand_in(dtype)) return port;
  Port stored{port.name, stand_in(port.type), port.placement};
  Placement& placement = stored.placement;
  if (placement.layout) placement.layout = stand_in(*placement.layout, dtype);
  if (is_complex(dtype)) placement.auto_layout = false;
  if (!placement.sharding) return stored;
  const Sharding& sharding = placement.sharding->sharding();
  const double fill =
      sharding.has_halos() ? to_double(stand_in(dtype), stand_in_bits(dtype, from_double(dtype, sharding.fill()))) : 0;
  placement.sharding = ShardingConstraint(with_dims(sharding, sharding.dims(), fill), placement.sharding->freedom(),
                                          placement.sharding->replicated());
  return checked_port(stored);
}

ArraySpec declared(const ArraySpec& spec, DType dtype) {
  const Sharding& sharding = spec.sharding();
  std::vector<DimSharding> dims = sharding.dims();
  Dims shape = spec.type().shape();
  Dims order = spec.layout().minor_to_major();
  if (is_complex(dtype)) {
    dims.pop_back();
    shape.pop_back();
    std::erase(order, std::ssize(shape));
  }
  return {{dtype, shape}, with_dims(sharding, dims, sharding.fill()), Layout(order), spec.memory_kind()};
}

void declare_ports(Program& program, const Program& original) {
  const auto declare = [](Port& port, const Port& before) {
    if (!has_stand_in(before.type.dtype())) return;
    const ArraySpec spec = declared(spec_of(port), before.type.dtype());
    const std::optional<ShardingConstraint>& asked = before.placement.sharding;
    port.type = spec.type();
    port.placement.sharding = with_dims(spec.sharding(), spec.sharding().dims(), asked ? asked->sharding().fill() : 0);
    port.placement.layout = spec.layout();
  };
  for (std::size_t n = 0; n < program.parameters.size(); ++n) declare(program.parameters[n], original.parameters[n]);
  for (std::size_t n = 0; n < program.results.size(); ++n) declare(program.results[n], original.results[n]);
}

std::optional<Graph> store_ports(Program& program) {
  std::optional<Graph> graph;
  if (std::ranges::any_of(program.parameters, is_packed_port) || std::ranges::any_of(program.results, is_packed_port))
    graph = with_packed_ports(program);
  for (std::vector<Port>* ports : {&program.parameters, &program.results}) {
    for (Port& port : *ports) port = is_packed_port(port) ? PackedTile(port).port(port) : stand_in(port);
  }
  return graph;
}

}  // namespace tessera::detail
