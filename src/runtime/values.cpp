// The library's instances of the value types' functions, for those who include only their declarations.

#include <tessera/core.hpp>

namespace tessera {

template ArraySpec::ArraySpec(TensorType, const Sharding&, const std::optional<Layout>&, MemoryKind);
template ArraySpec ArraySpec::parse(std::string_view);
template TensorType ArraySpec::tile_type() const;
template ShardSpec ArraySpec::shard(std::int64_t) const;
template bool ArraySpec::equivalent(const ArraySpec&) const;
template std::string ArraySpec::to_string() const;
template std::string detail::difference(const ArraySpec&, const ArraySpec&);

template Box Box::at(const Dims&, const Dims&);
template Dims Box::origin() const;
template Dims Box::shape() const;
template std::int64_t Box::volume() const;
template std::string Box::to_string() const;

template Layout::Layout(Dims);
template Layout Layout::column_major(std::int64_t);
template Layout Layout::row_major(std::int64_t);
template Layout Layout::parse(std::string_view);
template Dims Layout::strides(const Dims&) const;
template std::string Layout::to_string() const;

template Mesh::Mesh();
template Mesh::Mesh(std::initializer_list<MeshAxis>);
template Mesh::Mesh(std::vector<MeshAxis>, Dims);
template Mesh Mesh::parse(std::string_view);
template Mesh Mesh::read(detail::Scanner&);
template Dims Mesh::devices() const;
template std::optional<std::int64_t> Mesh::position(std::int64_t) const;
template Axis Mesh::axis(std::string_view) const;
template Axis Mesh::sub_axis(std::string_view, std::int64_t, std::int64_t) const;
template Axis Mesh::read_axis(detail::Scanner&) const;
template bool Mesh::spells(const Axes&) const;
template std::optional<std::vector<std::string>> Mesh::names(const Axes&) const;
template std::string Mesh::to_string() const;

template std::int64_t DimSharding::capacity(std::int64_t) const;
template Axes Split::on(const Mesh&) const;
template Sharding::Sharding(Mesh, std::vector<DimSharding>, Axes, Reduction, double);
template Axes Sharding::used_axes() const;
template bool Sharding::has_halos() const;
template bool Sharding::has_offsets() const;
template Sharding Sharding::with_unreduced(const Split&, Reduction) const;
template Sharding Sharding::with_offsets(std::int64_t, Dims) const;
template Sharding Sharding::with_halo(std::int64_t, Halo) const;
template Sharding Sharding::with_fill(double) const;
template Sharding Sharding::fitted(const TensorType&) const;
template Box Sharding::box(const Dims&, std::int64_t) const;
template Dims Sharding::tile_shape(const Dims&) const;
template bool Sharding::equivalent(const Sharding&) const;
template std::string Sharding::to_string() const;
template void Sharding::check_axes() const;
template void Sharding::check_tiles(const DimSharding&);
template ShardingConstraint::ShardingConstraint(Sharding, std::vector<DimFreedom>, const Axes&);
template bool ShardingConstraint::is_closed() const;
template ShardingConstraint ShardingConstraint::fitted(const TensorType&) const;
template std::string ShardingConstraint::to_string() const;

template std::string ShardingConstraint::spec() const;
template ShardingConstraint ShardingConstraint::parse(std::string_view, const Mesh&);
template ShardingConstraint ShardingConstraint::parse(std::string_view);
template std::string Sharding::spec() const;
template Sharding Sharding::parse(std::string_view);
template Sharding Sharding::parse(std::string_view, const Mesh&);

template TensorType::TensorType(DType, Dims);
template TensorType TensorType::parse(std::string_view);
template std::string TensorType::to_string() const;

template Topology::Topology(TargetDescription, TopologySize);
template Topology Topology::host(std::string, TopologySize);
template Topology Topology::cuda(std::string, TopologySize);
template Topology Topology::hip(std::string, TopologySize);
template Topology Topology::opencl(TopologySize);
template Topology Topology::parse(std::string_view);
template std::string Topology::to_string() const;

}  // namespace tessera
