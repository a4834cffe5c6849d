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
struct TESSERA_API DimSharding {
  Axes axes{};
  Dims offsets{};  ///< Where each tile starts. If empty, tiles have `ceil(extent / parts)` elements.
  Halo halo{};

  std::int64_t parts() const { return detail::parts(axes); }

  /// The indices that tile number `index` owns.
  Interval tile(std::int64_t extent, std::int64_t index) const {
    if (!offsets.empty()) return {offsets[index], index + 1 < parts() ? offsets[index + 1] : extent};
    const std::int64_t size = detail::ceil_div(extent, parts());
    return {std::min(index * size, extent), std::min((index + 1) * size, extent)};
  }

  /// The room that every device keeps: the longest tile and its halos.
  TESSERA_DEFERRED std::int64_t capacity(std::int64_t extent) const;

  bool operator==(const DimSharding&) const = default;
};

/// The axes, by name, that split one dimension in `Mesh::shard`. A sub-axis is written `x:(1)2`.
struct TESSERA_API Split {
  std::vector<std::string> names;

  Split() = default;
  Split(const char* name) : names{name} {}
  Split(std::string name) : names{std::move(name)} {}
  TESSERA_DEFERRED Split(std::initializer_list<std::string> axes) : names(axes) {}

  TESSERA_DEFERRED Axes on(const Mesh& mesh) const;
};

/// A dimension that is not split.
inline constexpr struct Whole {
  operator Split() const { return {}; }
} whole;

/// Which box of an array each device of a mesh holds.
class TESSERA_API Sharding {
public:
  using tessera_value = void;

  /// A scalar on device 0.
  Sharding() = default;

  /// The array is the `reduction` of what the devices along `unreduced` hold. Halos past its edges hold `fill`.
  TESSERA_DEFERRED Sharding(Mesh mesh, std::vector<DimSharding> dims, Axes unreduced = {},
                            Reduction reduction = Reduction::sum, double fill = 0);

  static Sharding replicated(Mesh mesh, std::int64_t rank) { return {std::move(mesh), std::vector<DimSharding>(rank)}; }

  /// Reads what `to_string` prints.
  TESSERA_DEFERRED static Sharding parse(std::string_view text);
  /// Reads what `spec` prints, or the shell's `x,_,y+z`.
  TESSERA_DEFERRED static Sharding parse(std::string_view text, const Mesh& mesh);

  const Mesh& mesh() const { return mesh_; }
  std::int64_t rank() const { return std::ssize(dims_); }
  const std::vector<DimSharding>& dims() const { return dims_; }
  const Axes& axes(std::int64_t dim) const { return dims_.at(dim).axes; }
  const Axes& unreduced() const { return unreduced_; }
  Reduction reduction() const { return reduction_; }
  double fill() const { return std::bit_cast<double>(fill_); }

  /// The axes that split a dimension or are unreduced. The array is replicated over the others.
  TESSERA_DEFERRED Axes used_axes() const;
  TESSERA_DEFERRED bool has_halos() const;
  TESSERA_DEFERRED bool has_offsets() const;

  /// The array is the `reduction` of what the devices along `axes` hold.
  TESSERA_DEFERRED Sharding with_unreduced(const Split& axes, Reduction reduction = Reduction::sum) const;
  /// The tiles along `dim` start at `offsets`, one for each.
  TESSERA_DEFERRED Sharding with_offsets(std::int64_t dim, Dims offsets) const;
  TESSERA_DEFERRED Sharding with_halo(std::int64_t dim, Halo halo) const;
  /// What halos hold past the array's edges. Call it after `with_halo`.
  TESSERA_DEFERRED Sharding with_fill(double fill) const;

  /// This sharding for an array of `type`, with missing last dimensions whole. Throws if it does not fit.
  TESSERA_DEFERRED Sharding fitted(const TensorType& type) const;

  /// What `device` owns of an array of `shape`, without halos. It is empty for a device outside the mesh.
  TESSERA_DEFERRED Box box(const Dims& shape, std::int64_t device) const;

  /// The shape of every device's buffer: the largest tile, with halos.
  TESSERA_DEFERRED Dims tile_shape(const Dims& shape) const;

  /// Whether both put the same data on the same devices, whatever their meshes call the axes.
  TESSERA_DEFERRED bool equivalent(const Sharding& other) const;

  /// Shardy's notation without the mesh: `[{"x"}, {}], unreduced={"y"}`.
  TESSERA_DEFERRED std::string spec() const;
  /// The mesh and the spec: `mesh<["x"=2]>, [{"x"}, {}]`.
  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Sharding&) const = default;

private:
  template <class Edit>
  Sharding edited(std::int64_t dim, Edit edit) const;
  TESSERA_DEFERRED void check_axes() const;
  TESSERA_DEFERRED static void check_tiles(const DimSharding& dim);

  Mesh mesh_;
  std::vector<DimSharding> dims_;
  Axes unreduced_;
  Reduction reduction_ = Reduction::sum;
  std::uint64_t fill_ = 0;
};

template <class... Splits>
Sharding Mesh::shard(const Splits&... splits) const {
  [[maybe_unused]] const auto dim = [this](const Split& split) { return DimSharding{.axes = split.on(*this)}; };
  return {*this, {dim(splits)...}};
}

/// What propagation may do to one dimension of an annotated value.
struct DimFreedom {
  bool open = false;          ///< It may add minor axes.
  std::int64_t priority = 0;  ///< Lower numbers spread first.
  bool operator==(const DimFreedom&) const = default;
};

/// A sharding as a user asks for it, which propagation closes into a Sharding.
class TESSERA_API ShardingConstraint {
public:
  using tessera_value = void;

  ShardingConstraint() = default;

  /// Dimensions that `freedom` leaves out are closed. Propagation never adds the axes in `replicated`.
  TESSERA_DEFERRED ShardingConstraint(Sharding sharding, std::vector<DimFreedom> freedom = {},
                                      const Axes& replicated = {});

  /// Reads Shardy's notation: `[{"x", ?}p1, {}], replicated={"y"}`, or the shell's `x,_,y+z`.
  TESSERA_DEFERRED static ShardingConstraint parse(std::string_view text, const Mesh& mesh);
  /// Reads what `to_string` prints.
  TESSERA_DEFERRED static ShardingConstraint parse(std::string_view text);

  const Sharding& sharding() const { return sharding_; }
  const std::vector<DimFreedom>& freedom() const { return freedom_; }
  const Axes& replicated() const { return replicated_; }
  TESSERA_DEFERRED bool is_closed() const;
  TESSERA_DEFERRED ShardingConstraint fitted(const TensorType& type) const;

  TESSERA_DEFERRED std::string spec() const;
  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const ShardingConstraint&) const = default;

private:
  Sharding sharding_;
  std::vector<DimFreedom> freedom_;
  Axes replicated_;
};

}  // namespace tessera
