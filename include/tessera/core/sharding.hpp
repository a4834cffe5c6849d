#pragma once

#include <tessera/core/box.hpp>
#include <tessera/core/mesh.hpp>
#include <tessera/core/scalar.hpp>
#include <tessera/core/tensor_type.hpp>

namespace tessera {

/// Copies of the neighbouring elements that a tile keeps on either side. An empty tile has none.
struct Halo {
  std::int64_t low = 0;
  std::int64_t high = 0;
  bool periodic = false;  ///< Past the array's edge it wraps around, instead of holding the sharding's fill value.
  bool operator==(const Halo&) const = default;
};

/// How one dimension is split.
struct DimSharding {
  Axes axes;
  Dims offsets;  ///< Where each tile starts. If empty, tiles have `ceil(extent / parts)` elements.
  Halo halo;

  std::int64_t parts() const { return detail::parts(axes); }

  /// The indices that tile number `index` owns.
  Interval tile(std::int64_t extent, std::int64_t index) const {
    if (!offsets.empty()) return {offsets[index], index + 1 < parts() ? offsets[index + 1] : extent};
    const std::int64_t size = detail::ceil_div(extent, parts());
    return {std::min(index * size, extent), std::min((index + 1) * size, extent)};
  }

  /// The room that every device keeps: the longest tile and its halos.
  std::int64_t capacity(std::int64_t extent) const {
    std::int64_t longest = tile(extent, 0).size();
    for (std::int64_t index = 1; index < std::ssize(offsets); ++index)
      longest = std::max(longest, tile(extent, index).size());
    return longest == 0 ? 0 : halo.low + longest + halo.high;
  }

  bool operator==(const DimSharding&) const = default;
};

/// The axes, by name, that split one dimension in `Mesh::shard`. A sub-axis is written `x:(1)2`.
struct Split {
  std::vector<std::string> names;

  Split() = default;
  Split(const char* name) : names{name} {}
  Split(std::string name) : names{std::move(name)} {}
  Split(std::initializer_list<std::string> axes) : names(axes) {}

  Axes on(const Mesh& mesh) const {
    return detail::mapped(names, [&](const std::string& name) {
      if (name.find(":(") == std::string::npos) return mesh.axis(name);
      return detail::parse_all(name, "the sub-axis", [&](detail::Scanner& in) { return mesh.read_axis(in); });
    });
  }
};

/// A dimension that is not split.
inline constexpr struct Whole {
  operator Split() const { return {}; }
} whole;

/// Which box of an array each device of a mesh holds.
class Sharding {
public:
  using tessera_value = void;

  /// A scalar on device 0.
  Sharding() = default;

  /// The array is the `reduction` of what the devices along `unreduced` hold. Halos past its edges hold `fill`.
  Sharding(Mesh mesh, std::vector<DimSharding> dims, Axes unreduced = {}, Reduction reduction = Reduction::sum,
           double fill = 0)
      : mesh_(std::move(mesh)),
        dims_(std::move(dims)),
        unreduced_(std::move(unreduced)),
        reduction_(reduction),
        fill_(std::bit_cast<detail::Bits>(fill)) {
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

  static Sharding replicated(Mesh mesh, std::int64_t rank) { return {std::move(mesh), std::vector<DimSharding>(rank)}; }

  /// Reads what `to_string` prints.
  static Sharding parse(std::string_view text);
  /// Reads what `spec` prints, or the shell's `x,_,y+z`.
  static Sharding parse(std::string_view text, const Mesh& mesh);

  const Mesh& mesh() const { return mesh_; }
  std::int64_t rank() const { return std::ssize(dims_); }
  const std::vector<DimSharding>& dims() const { return dims_; }
  const Axes& axes(std::int64_t dim) const { return dims_.at(dim).axes; }
  const Axes& unreduced() const { return unreduced_; }
  Reduction reduction() const { return reduction_; }
  double fill() const { return std::bit_cast<double>(fill_); }

  /// The axes that split a dimension or are unreduced. The array is replicated over the others.
  Axes used_axes() const {
    Axes used = unreduced_;
    for (const DimSharding& dim : dims_) used.insert(used.end(), dim.axes.begin(), dim.axes.end());
    return used;
  }
  bool has_halos() const {
    return std::any_of(dims_.begin(), dims_.end(), [](const DimSharding& dim) { return dim.halo != Halo{}; });
  }
  bool has_offsets() const {
    return std::any_of(dims_.begin(), dims_.end(), [](const DimSharding& dim) { return !dim.offsets.empty(); });
  }

  Sharding with_unreduced(const Split& axes, Reduction reduction = Reduction::sum) const {
    return {mesh_, dims_, axes.on(mesh_), reduction, fill()};
  }
  Sharding with_offsets(std::int64_t dim, Dims offsets) const {
    return edited(dim, [&](DimSharding& split) { split.offsets = std::move(offsets); });
  }
  Sharding with_halo(std::int64_t dim, Halo halo) const {
    return edited(dim, [&](DimSharding& split) { split.halo = halo; });
  }
  /// Call it after `with_halo`.
  Sharding with_fill(double fill) const { return {mesh_, dims_, unreduced_, reduction_, fill}; }

  /// This sharding for an array of `type`, with missing last dimensions whole. Throws if it does not fit.
  Sharding fitted(const TensorType& type) const {
    if (rank() > type.rank())
      throw ProgramError("the sharding {} has {} dimensions, but {} has rank {}", spec(), rank(), type, type.rank());
    Sharding result = *this;
    result.dims_.resize(type.rank());
    for (std::int64_t d = 0; d < rank(); ++d) {
      if (!dims_[d].offsets.empty() && dims_[d].offsets.back() > type.extent(d))
        throw ProgramError("offset {} is past the end of dimension {} of {}", dims_[d].offsets.back(), d, type);
    }
    static_cast<void>(type.with_shape(result.tile_shape(type.shape())));  // Halos may make it too large.
    return result;
  }

  /// What `device` owns of an array of `shape`, without halos. It is empty for a device outside the mesh.
  Box box(const Dims& shape, std::int64_t device) const {
    const auto position = mesh_.position(device);
    Box box{std::vector<Interval>(dims_.size())};
    for (std::int64_t d = 0; position && d < rank(); ++d)
      box.dims[d] = dims_[d].tile(shape.at(d), detail::coordinate(dims_[d].axes, *position));
    return box;
  }

  /// The shape of every device's buffer: the largest tile, with halos.
  Dims tile_shape(const Dims& shape) const {
    Dims tile(dims_.size());
    for (std::int64_t d = 0; d < rank(); ++d) tile[d] = dims_[d].capacity(shape.at(d));
    return tile;
  }

  /// Whether both put the same data on the same devices, whatever their meshes call the axes.
  bool equivalent(const Sharding& other) const {
    return dims_ == other.dims_ && unreduced_ == other.unreduced_ && reduction_ == other.reduction_ &&
           fill_ == other.fill_ && mesh_.same_devices(other.mesh_);
  }

  /// Shardy's notation without the mesh: `[{"x"}, {}], unreduced={"y"}`.
  std::string spec() const;
  /// The mesh and the spec: `mesh<["x"=2]>, [{"x"}, {}]`.
  std::string to_string() const { return detail::formatted("mesh{}, {}", mesh_, spec()); }
  bool operator==(const Sharding&) const = default;

private:
  template <class Edit>
  Sharding edited(std::int64_t dim, Edit edit) const {
    if (dim < 0 || dim >= rank()) throw ProgramError("the sharding {} has no dimension {}", spec(), dim);
    std::vector<DimSharding> dims = dims_;
    edit(dims[dim]);
    return {mesh_, std::move(dims), unreduced_, reduction_, fill()};
  }

  void check_axes() const {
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

  static void check_tiles(const DimSharding& dim) {
    if (std::min(dim.halo.low, dim.halo.high) < 0 || std::max(dim.halo.low, dim.halo.high) > limits::elements)
      throw ProgramError("a halo cannot be {} and {} wide", dim.halo.low, dim.halo.high);
    if (dim.offsets.empty()) return;
    if (std::ssize(dim.offsets) != dim.parts() || dim.offsets[0] != 0 ||
        !std::is_sorted(dim.offsets.begin(), dim.offsets.end()))
      throw ProgramError("the offsets {} must be the starts of {} tiles, rising from 0", detail::list(dim.offsets),
                         dim.parts());
  }

  Mesh mesh_;
  std::vector<DimSharding> dims_;
  Axes unreduced_;
  Reduction reduction_ = Reduction::sum;
  detail::Bits fill_ = 0;
};

template <class... Splits>
Sharding Mesh::shard(const Splits&... splits) const {
  const auto dim = [this](const Split& split) { return DimSharding{.axes = split.on(*this)}; };
  static_cast<void>(dim);
  return {*this, {dim(splits)...}};
}

/// What propagation may do to one dimension of an annotated value.
struct DimFreedom {
  bool open = false;          ///< It may add minor axes.
  std::int64_t priority = 0;  ///< Lower numbers spread first.
  bool operator==(const DimFreedom&) const = default;
};

/// A sharding as a user asks for it, which propagation closes into a Sharding.
class ShardingConstraint {
public:
  using tessera_value = void;

  ShardingConstraint() = default;

  /// Dimensions that `freedom` leaves out are closed. Propagation never adds the axes in `replicated`.
  ShardingConstraint(Sharding sharding, std::vector<DimFreedom> freedom = {}, const Axes& replicated = {})
      : sharding_(std::move(sharding)), freedom_(std::move(freedom)), replicated_(detail::as_set(replicated)) {
    if (std::ssize(freedom_) > sharding_.rank())
      throw ProgramError("the sharding {} has no dimension {}", sharding_.spec(), freedom_.size() - 1);
    if (!detail::independent(replicated_, sharding_.used_axes()))
      throw ProgramError("the sharding {} uses an axis of replicated={}", sharding_.spec(),
                         detail::braced_names(sharding_.mesh(), replicated_));
    freedom_.resize(sharding_.rank());
  }

  /// Reads Shardy's notation: `[{"x", ?}p1, {}], replicated={"y"}`, or the shell's `x,_,y+z`.
  static ShardingConstraint parse(std::string_view text, const Mesh& mesh);
  /// Reads what `to_string` prints.
  static ShardingConstraint parse(std::string_view text);

  const Sharding& sharding() const { return sharding_; }
  const std::vector<DimFreedom>& freedom() const { return freedom_; }
  const Axes& replicated() const { return replicated_; }
  bool is_closed() const { return std::none_of(freedom_.begin(), freedom_.end(), std::mem_fn(&DimFreedom::open)); }
  ShardingConstraint fitted(const TensorType& type) const { return {sharding_.fitted(type), freedom_, replicated_}; }

  std::string spec() const;
  std::string to_string() const { return detail::formatted("mesh{}, {}", sharding_.mesh(), spec()); }
  bool operator==(const ShardingConstraint&) const = default;

private:
  Sharding sharding_;
  std::vector<DimFreedom> freedom_;
  Axes replicated_;
};

}  // namespace tessera

#include <tessera/core/sharding_text.hpp>
