#pragma once

// Ops about where data lives and how it travels.

#include <tessera/core/axis_algebra.hpp>
#include <tessera/core/layout.hpp>
#include <tessera/core/sharding.hpp>
#include <tessera/ir/ops/elementwise.hpp>

namespace tessera::detail {

/// Returns its operand, sharded as asked.
struct Constrain {
  static constexpr std::string_view name = "sharding_constraint";
  /// The ways in which shardings spread through it, numbered as in Shardy.
  enum class Spread : std::uint8_t { none, forward, backward, both };

  ShardingConstraint constraint;
  Spread spread = Spread::both;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 1);
    require(constraint.fitted(signature.operands[0]) == constraint, "the sharding {} does not have the rank of {}",
            constraint.spec(), signature.operands[0]);
    return signature.operands;
  }
  static Factors factors(const Signature& signature) { return Elementwise::factors(signature); }

  /// The same constraint. Where weights were gathered it is open, so that their gradient is reduced into tiles.
  void pull_back(Pullback& at) const;
};

/// All values in one group get the same sharding.
struct ShardingGroup {
  static constexpr std::string_view name = "sharding_group";
  int64_t group = 0;

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 1);
    return {};
  }

  static constexpr std::string_view no_gradient = "it has no results";
};

/// Returns its operand, in another kind of memory.
struct Relocate {
  static constexpr std::string_view name = "relocate";
  MemoryKind kind = MemoryKind::device;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, 1);
    require(kind <= MemoryKind::unpinned_host, "unknown memory kind");
    return signature.operands;
  }
  static Factors factors(const Signature& signature) { return Elementwise::factors(signature); }

  /// The cotangent stays where it is.
  void pull_back(Pullback& at) const;
};

/// A region that sees one tile along `axes`, and communicates along them by collectives alone.
struct Manual {
  static constexpr std::string_view name = "manual_computation";
  Mesh mesh;
  Axes axes;
  std::vector<ShardingConstraint> in;
  std::vector<ShardingConstraint> out;

  /// The manual axes that split `dim`. They are its major ones.
  Axes split(const ShardingConstraint& constraint, int64_t dim) const {
    return shared(constraint.sharding().axes(dim), axes);
  }

  TensorType inside(const TensorType& type, const ShardingConstraint& constraint) const {
    check(type, constraint);
    Dims shape = type.shape();
    for (int64_t d = 0; d < type.rank(); ++d) {
      require(shape[d] % parts(split(constraint, d)) == 0,
              "manual_computation: {} does not split dimension {} of {} evenly", constraint.spec(), d, type);
      shape[d] /= parts(split(constraint, d));
    }
    return type.with_shape(shape);
  }

  Types infer(const Signature& signature) const {
    require_counts(name, signature, in.size(), 1);
    const RegionType& body = signature.regions[0];
    require(body.results.size() == out.size(), "manual_computation has {} results but {} shardings for them",
            body.results.size(), out.size());
    Types tiles;
    for (std::size_t n = 0; n < in.size(); ++n) tiles.push_back(inside(signature.operands[n], in[n]));
    require_region(name, body, tiles, body.results);
    Types results;
    for (std::size_t n = 0; n < out.size(); ++n) {
      check(body.results[n], out[n]);
      Dims shape = body.results[n].shape();
      for (int64_t d = 0; d < std::ssize(shape); ++d) shape[d] = checked_product(shape[d], parts(split(out[n], d)));
      results.push_back(body.results[n].with_shape(shape));
    }
    return results;
  }

  /// A second region, to which each device passes what it needs of the first.
  void pull_back(Pullback& at) const;

private:
  void check(const TensorType& type, const ShardingConstraint& constraint) const {
    const Sharding& sharding = constraint.sharding();
    require(sharding.rank() == type.rank() && sharding.mesh().same_devices(mesh) && !sharding.has_halos() &&
                !sharding.has_offsets(),
            "manual_computation: the sharding {} must have the rank of {}, the region's mesh and no halos or offsets",
            constraint, type);
    for (int64_t d = 0; d < type.rank(); ++d)
      require(is_prefix(split(constraint, d), sharding.axes(d)),
              "manual_computation: manual axes must come first in {}", constraint.spec());
  }
};

/// Communication within groups of devices, in a manual region.
struct Collective {
  static constexpr std::string_view name = "collective";
  enum class Kind : std::uint8_t {
    all_reduce,
    all_gather,
    reduce_scatter,
    all_to_all,
    collective_permute,
    collective_broadcast
  };
  static constexpr std::array<std::string_view, 6> kind_names{
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "collective_permute", "collective_broadcast"};

  Kind kind = Kind::all_reduce;
  /// For a permute, pairs of source and target. A broadcast comes from a group's first. Only its groups and those of an
  /// all_reduce may differ in size.
  std::vector<Dims> groups{};
  int64_t split_dim = -1;
  int64_t concat_dim = -1;
  Reduction reduction = Reduction::sum;

  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
  bool gives_all_the_same() const {
    return kind == Kind::all_reduce || kind == Kind::all_gather || kind == Kind::collective_broadcast;
  }
  std::string_view label() const { return kind_names.at(static_cast<std::size_t>(kind)); }

  Types infer(const Signature& signature) const {
    require(kind <= Kind::collective_broadcast && reduction <= Reduction::product, "unknown collective");
    require_counts(label(), signature, 1);
    const TensorType& source = signature.operands[0];
    const int64_t size = kind == Kind::collective_permute ? 2 : groups.empty() ? 0 : std::ssize(groups[0]);
    const bool may_be_uneven = kind == Kind::all_reduce || kind == Kind::collective_broadcast;
    std::array<Dims, 2> listed;
    for (const Dims& group : groups) {
      require(may_be_uneven ? !group.empty() : std::ssize(group) == size, "{} needs groups of {} devices, not {}",
              label(), size, list(group));
      for (std::size_t n = 0; n < group.size(); ++n)
        listed[kind == Kind::collective_permute ? n : 0].push_back(group[n]);
    }
    for (Dims& devices : listed) {
      std::sort(devices.begin(), devices.end());
      require(size > 0 && std::adjacent_find(devices.begin(), devices.end()) == devices.end(),
              "{} lists no device, or one twice", label());
    }
    Dims shape = source.shape();
    if (kind == Kind::reduce_scatter || kind == Kind::all_to_all) {
      require_dims(label(), {split_dim}, source);
      require(shape[split_dim] % size == 0, "{} cannot split dimension {} of {} over {} devices", label(), split_dim,
              source, size);
      shape[split_dim] /= size;
    }
    if (kind == Kind::all_gather || kind == Kind::all_to_all) {
      require_dims(label(), {concat_dim}, source);
      shape[concat_dim] = checked_product(shape[concat_dim], size);
    }
    return {source.with_shape(shape)};
  }

  Factors factors(const Signature& signature) const {
    Dims tensor = sequence(signature.operands[0].rank());
    for (int64_t& factor : tensor) factor = factor == split_dim || factor == concat_dim ? Factors::none : factor;
    return {Factors::passing(std::ssize(tensor)).kinds, {tensor, tensor}};
  }

  /// The transposed collective, with the value of each device as a variable of its own.
  void pull_back(Pullback& at) const;
};

/// The number of the device that runs it.
struct DeviceIndex {
  static constexpr std::string_view name = "partition_id";

  static Types infer(const Signature& signature) {
    require_counts(name, signature, 0);
    return {TensorType(u32)};
  }

  static constexpr std::string_view no_gradient = "it has no operands";
};

struct Schedule;

/// All data movement of a per-device program. Its operands are the schedule's sources.
struct Communicate {
  static constexpr std::string_view name = "communicate";
  std::shared_ptr<const Schedule> schedule;
  TensorType type;

  Types infer(const Signature& signature) const {
    require_counts(name, signature, signature.operands.size());
    for (const TensorType& source : signature.operands)
      require(source.dtype() == type.dtype() && source.rank() == type.rank(), "communicate cannot make {} of {}", type,
              source);
    return {type};
  }

  static constexpr std::string_view no_gradient = "take the gradient before the program is partitioned";
};

}  // namespace tessera::detail
