#pragma once

#include <tessera/ir/distribution.hpp>
#include <tessera/ir/primitives.hpp>
#include <tessera/ir/variation.hpp>

namespace tessera {

template <int>
Value constrain(const Value& x, const ShardingConstraint& sharding, Caller caller) {
  return detail::for_caller(caller, x, [&] { return detail::emit(detail::Constrain{sharding.fitted(x.type())}, {x}); });
}

template <int>
Value shard_like(const Value& x, const Value& other, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(x.shape() == other.shape(), "shard_like of {} and {}: the shapes differ", x.type(), other.type());
    // A value of its own, so that an `x` with a fixed sharding is resharded.
    Value copy = constrain(x, detail::asking_nothing(x.rank()));
    const detail::ShardingGroup group{x.draft().groups++};
    for (const Value& member : {other, copy}) x.draft().add(group, {member});
    return copy;
  });
}

template <int>
Value place(const Value& x, MemoryKind kind, Caller caller) {
  return detail::for_caller(caller, x, [&] { return detail::emit(detail::Relocate{kind}, {x}); });
}

template <int>
Values manual(const Builder& builder, const Mesh& mesh, const Values& operands, const ManualOptions& options,
              const Body& body, Caller caller) {
  return detail::for_caller(caller, builder, [&] {
    detail::Draft& draft = builder.draft();
    detail::Manual op{mesh, detail::as_set(options.axes ? options.axes->on(mesh) : Axes{{1, mesh.size()}}), options.in,
                      options.out};
    detail::require(op.in.size() == operands.size(), "manual_computation has {} operands but {} shardings for them",
                    operands.size(), op.in.size());
    for (const detail::Manual* outer : draft.manuals) {
      detail::require(outer->mesh.same_devices(mesh) && detail::independent(op.axes, outer->axes),
                      "a nested manual_computation needs the same mesh and other axes than {}",
                      detail::braced_names(outer->mesh, outer->axes));
    }
    detail::Types tiles;
    for (std::size_t n = 0; n < operands.size(); ++n) {
      op.in[n] = op.in[n].fitted(operands[n].type());
      tiles.push_back(op.inside(operands[n].type(), op.in[n]));
    }
    const detail::Restored around(draft.manuals);
    draft.manuals.push_back(&op);
    std::vector<detail::Region> regions;
    regions.push_back(draft.region(tiles, body, detail::Draft::Scope::open));
    for (std::size_t n = 0; n < std::min(op.out.size(), regions[0].results.size()); ++n) {
      const std::int64_t rank = draft.type(regions[0].results[n]).rank();
      op.out[n] = op.out[n].fitted({f32, Dims(rank, 1)});
    }
    if (options.check_replication) detail::Variation(draft, op, regions[0]).check_results();
    return draft.add(std::move(op), operands, std::move(regions));
  });
}

namespace detail {

/// The mesh of the open manual regions, and `names` on it.
inline std::pair<Mesh, Axes> manual_axes(std::string_view op, const Draft& draft, const Split& names) {
  require(!draft.manuals.empty(), "{} can be used only in a manual region", op);
  const Mesh& mesh = draft.manuals.back()->mesh;
  const Axes axes = Sharding(mesh, {{.axes = names.on(mesh)}}).axes(0);
  Axes automatic = axes;
  for (const Manual* region : draft.manuals) automatic = without(automatic, region->axes);
  require(automatic.empty(), "{} over {}: that axis is not manual here", op, braced_names(mesh, automatic));
  return {mesh, axes};
}

/// Notes along which manual axes `result` communicates or counts.
inline Value noted_along(const Value& result, const Axes& axes) {
  result.draft().along.emplace(result.id(), axes);
  return result;
}

inline Value collective(Collective op, const Value& x, const Split& axes) {
  const auto [mesh, chosen] = manual_axes(op.label(), x.draft(), axes);
  op.groups = groups_along(mesh, chosen);
  const bool counts = op.reduces() && op.reduction == Reduction::sum && x.dtype() == i1;
  return noted_along(emit(op, {counts ? convert(x, i32) : x}), chosen);
}

}  // namespace detail

template <int>
Value axis_index(const Builder& builder, const Split& axes, Caller caller) {
  return detail::for_caller(caller, builder, [&] {
    const auto [mesh, chosen] = detail::manual_axes("axis_index", builder.draft(), axes);
    return detail::noted_along(detail::device_coordinate(builder, mesh, chosen), chosen);
  });
}

template <int>
Value all_reduce(const Value& x, const Split& axes, Reduction kind, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    return detail::collective({.kind = detail::Collective::Kind::all_reduce, .reduction = kind}, x, axes);
  });
}

template <int>
Value all_gather(const Value& x, const Split& axes, std::int64_t dim, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    return detail::collective({.kind = detail::Collective::Kind::all_gather, .concat_dim = detail::wrapped(dim, x)}, x,
                              axes);
  });
}

template <int>
Value reduce_scatter(const Value& x, const Split& axes, std::int64_t dim, Reduction kind, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    return detail::collective(
        {.kind = detail::Collective::Kind::reduce_scatter, .split_dim = detail::wrapped(dim, x), .reduction = kind}, x,
        axes);
  });
}

template <int>
Value all_to_all(const Value& x, const Split& axes, std::int64_t split_dim, std::int64_t concat_dim, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    return detail::collective({.kind = detail::Collective::Kind::all_to_all,
                               .split_dim = detail::wrapped(split_dim, x),
                               .concat_dim = detail::wrapped(concat_dim, x)},
                              x, axes);
  });
}

template <int>
Value collective_broadcast(const Value& x, const Split& axes, Caller caller) {
  return detail::for_caller(
      caller, x, [&] { return detail::collective({.kind = detail::Collective::Kind::collective_broadcast}, x, axes); });
}

template <int>
Value collective_permute(const Value& x, const Split& axes,
                         const std::vector<std::pair<std::int64_t, std::int64_t>>& pairs, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::Collective op{.kind = detail::Collective::Kind::collective_permute};
    const auto [mesh, chosen] = detail::manual_axes(op.label(), x.draft(), axes);
    for (const Dims& group : detail::groups_along(mesh, chosen)) {
      for (const auto& [from, to] : pairs) {
        detail::require(std::min(from, to) >= 0 && std::max(from, to) < std::ssize(group),
                        "collective_permute from {} to {} among {} devices", from, to, group.size());
        op.groups.push_back({group[from], group[to]});
      }
    }
    return detail::noted_along(detail::emit(op, {x}), chosen);
  });
}

}  // namespace tessera
