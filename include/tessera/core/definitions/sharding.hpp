#pragma once

#include <tessera/core/axis_algebra.hpp>
#include <tessera/core/sharding.hpp>

namespace tessera {

template <class Edit>
Sharding Sharding::edited(std::int64_t dim, Edit edit) const {
  if (dim < 0 || dim >= rank()) throw ProgramError("the sharding {} has no dimension {}", spec(), dim);
  std::vector<DimSharding> dims = dims_;
  edit(dims[dim]);
  return {mesh_, std::move(dims), unreduced_, reduction_, fill()};
}

template <int>
std::int64_t DimSharding::capacity(std::int64_t extent) const {
  std::int64_t longest = tile(extent, 0).size();
  for (std::int64_t index = 1; index < std::ssize(offsets); ++index)
    longest = std::max(longest, tile(extent, index).size());
  return longest == 0 ? 0 : halo.low + longest + halo.high;
}

template <int>
Axes Split::on(const Mesh& mesh) const {
  return detail::mapped(names, [&](const std::string& name) {
    if (name.find(":(") == std::string::npos) return mesh.axis(name);
    return detail::parse_all(name, "the sub-axis", [&](detail::Scanner& in) { return mesh.read_axis(in); });
  });
}

template <int>
Sharding::Sharding(Mesh mesh, std::vector<DimSharding> dims, Axes unreduced, Reduction reduction, double fill)
    : mesh_(std::move(mesh)),
      dims_(std::move(dims)),
      unreduced_(std::move(unreduced)),
      reduction_(reduction),
      fill_(std::bit_cast<std::uint64_t>(fill)) {
  check_axes();
  for (DimSharding& dim : dims_) {
    dim.axes = detail::merged(dim.axes);
    check_tiles(dim);
    if (dim.halo.low == 0 && dim.halo.high == 0) dim.halo = {};
    if (dim.offsets.size() == 1) dim.offsets.clear();
  }
  unreduced_ = detail::as_set(unreduced_);
  if (unreduced_.empty()) reduction_ = Reduction::sum;
  if (!has_halos()) fill_ = 0;
  if (!mesh_.spells(used_axes())) mesh_ = detail::flattened(mesh_);
}

template <int>
Axes Sharding::used_axes() const {
  Axes used = unreduced_;
  for (const DimSharding& dim : dims_) used.insert(used.end(), dim.axes.begin(), dim.axes.end());
  return used;
}

template <int>
bool Sharding::has_halos() const {
  return std::any_of(dims_.begin(), dims_.end(), [](const DimSharding& dim) { return dim.halo != Halo{}; });
}

template <int>
bool Sharding::has_offsets() const {
  return std::any_of(dims_.begin(), dims_.end(), [](const DimSharding& dim) { return !dim.offsets.empty(); });
}

template <int>
Sharding Sharding::with_unreduced(const Split& axes, Reduction reduction) const {
  return {mesh_, dims_, axes.on(mesh_), reduction, fill()};
}

template <int>
Sharding Sharding::with_offsets(std::int64_t dim, Dims offsets) const {
  return edited(dim, [&](DimSharding& split) { split.offsets = std::move(offsets); });
}

template <int>
Sharding Sharding::with_halo(std::int64_t dim, Halo halo) const {
  return edited(dim, [&](DimSharding& split) { split.halo = halo; });
}

template <int>
Sharding Sharding::with_fill(double fill) const {
  return {mesh_, dims_, unreduced_, reduction_, fill};
}

template <int>
Sharding Sharding::fitted(const TensorType& type) const {
  if (rank() > type.rank())
    throw ProgramError("the sharding {} has {} dimensions, but {} has rank {}", spec(), rank(), type, type.rank());
  const DType dtype = type.dtype();
  const bool can_reduce =
      is_complex(dtype) ? reduction_ == Reduction::sum : !detail::is_packed(dtype) && !detail::is_byte_float(dtype);
  if (!unreduced_.empty() && !can_reduce)
    throw Unsupported("{} cannot be left as the parts of a {}; convert it to a wider type of real numbers", type,
                      reduction_);
  if (is_complex(dtype) && fill_ != 0) throw Unsupported("the halos of {} can be filled only with 0", type);
  Sharding result = *this;
  result.dims_.resize(type.rank());
  for (std::int64_t d = 0; d < rank(); ++d) {
    if (!dims_[d].offsets.empty() && dims_[d].offsets.back() > type.extent(d))
      throw ProgramError("offset {} is past the end of dimension {} of {}", dims_[d].offsets.back(), d, type);
  }
  static_cast<void>(type.with_shape(result.tile_shape(type.shape())));  // Halos may make it too large.
  return result;
}

template <int>
Box Sharding::box(const Dims& shape, std::int64_t device) const {
  const auto position = mesh_.position(device);
  Box box{std::vector<Interval>(dims_.size())};
  for (std::int64_t d = 0; position && d < rank(); ++d)
    box.dims[d] = dims_[d].tile(shape.at(d), detail::coordinate(dims_[d].axes, *position));
  return box;
}

template <int>
Dims Sharding::tile_shape(const Dims& shape) const {
  Dims tile(dims_.size());
  for (std::int64_t d = 0; d < rank(); ++d) tile[d] = dims_[d].capacity(shape.at(d));
  return tile;
}

template <int>
bool Sharding::equivalent(const Sharding& other) const {
  return dims_ == other.dims_ && unreduced_ == other.unreduced_ && reduction_ == other.reduction_ &&
         fill_ == other.fill_ && mesh_.same_devices(other.mesh_);
}

template <int>
std::string Sharding::to_string() const {
  return detail::formatted("mesh{}, {}", mesh_, spec());
}

template <int>
void Sharding::check_axes() const {
  Axes seen;
  for (const Axis axis : used_axes()) {
    if (axis.stride < 1 || axis.size < 1 || mesh_.size() % axis.stride != 0 ||
        mesh_.size() / axis.stride % axis.size != 0)
      throw ProgramError("the mesh {} has no axis of size {} and stride {}", mesh_, axis.size, axis.stride);
    if (axis.size == 1) continue;
    if (!detail::independent(axis, seen))
      throw ProgramError("the sharding uses {} more than once", detail::braced_names(mesh_, {axis}));
    seen.push_back(axis);
  }
}

template <int>
void Sharding::check_tiles(const DimSharding& dim) {
  if (std::min(dim.halo.low, dim.halo.high) < 0 || std::max(dim.halo.low, dim.halo.high) > limits::elements)
    throw ProgramError("a halo cannot be {} and {} wide", dim.halo.low, dim.halo.high);
  if (dim.offsets.empty()) return;
  if (std::ssize(dim.offsets) != dim.parts() || dim.offsets[0] != 0 ||
      !std::is_sorted(dim.offsets.begin(), dim.offsets.end()))
    throw ProgramError("the offsets {} must be the starts of {} tiles, rising from 0", detail::list(dim.offsets),
                       dim.parts());
}

template <int>
ShardingConstraint::ShardingConstraint(Sharding sharding, std::vector<DimFreedom> freedom, const Axes& replicated)
    : sharding_(std::move(sharding)), freedom_(std::move(freedom)), replicated_(detail::as_set(replicated)) {
  if (std::ssize(freedom_) > sharding_.rank())
    throw ProgramError("the sharding {} has no dimension {}", sharding_.spec(), freedom_.size() - 1);
  if (!detail::independent(replicated_, sharding_.used_axes()))
    throw ProgramError("the sharding {} uses an axis of replicated={}", sharding_.spec(),
                       detail::braced_names(sharding_.mesh(), replicated_));
  freedom_.resize(sharding_.rank());
}

template <int>
bool ShardingConstraint::is_closed() const {
  return std::none_of(freedom_.begin(), freedom_.end(), std::mem_fn(&DimFreedom::open));
}

template <int>
ShardingConstraint ShardingConstraint::fitted(const TensorType& type) const {
  return {sharding_.fitted(type), freedom_, replicated_};
}

template <int>
std::string ShardingConstraint::to_string() const {
  return detail::formatted("mesh{}, {}", sharding_.mesh(), spec());
}

}  // namespace tessera
