#pragma once

// The exchanges that lead from one sharding to another. Every built-in strategy is a route through some shardings.

#include <tessera/reshard/plan.hpp>

namespace tessera::detail {

/// The single exchange from `from` to `to`, in which receivers do any reducing themselves.
inline Exchange one_exchange(const TensorType& type, const Sharding& from, const Sharding& to,
                             const ProblemOptions& options) {
  const bool comparable = from.mesh().same_devices(to.mesh()) && from.reduction() == to.reduction();
  Axes kept = comparable ? shared(from.unreduced(), to.unreduced()) : Axes{};
  if (parts(kept) * parts(without(from.unreduced(), kept)) != parts(from.unreduced()) ||
      parts(kept) * parts(without(to.unreduced(), kept)) != parts(to.unreduced()))
    kept.clear();
  Exchange exchange{
      .from = options.refresh_halos ? owned_tiles(from, type.shape()) : held_tiles(from, type.shape()),
      .to = needed_tiles(to, type.shape()),
      .maps = mapped(to.dims(), [](const DimSharding& dim) { return DimMap{.periodic = dim.halo.periodic}; }),
      .pinned = joined(options.manual_axes, kept),
      .reduced = without(from.unreduced(), kept),
      .fresh = without(to.unreduced(), kept),
      .reduction = from.reduction(),
      .identity = neutral_part(to.reduction(), type.dtype())};
  if (to.has_halos()) exchange.fill = from_double(type.dtype(), to.fill());
  return exchange;
}

/// A sharding on the way, and the name of the step that leads to it.
struct Waypoint {
  Sharding sharding;
  std::string label;
};

/// The plan that passes through `route`, whose last sharding is the problem's target. Two scratch buffers take turns.
TESSERA_DEFERRED ReshardPlan follow(const ReshardProblem& problem, const std::vector<Waypoint>& route,
                                    std::string strategy, const CostModel& costs);

/// A route of group collectives. What those cannot do, such as halos, offsets and other meshes, is one last exchange.
TESSERA_DEFERRED std::vector<Waypoint> collective_route(const ReshardProblem& problem);

}  // namespace tessera::detail
