#pragma once

#include <tessera/reshard/collectives.hpp>

namespace tessera {

/// The built-in strategies. Each handles every problem.
namespace strategies {

/// Box intersections: each device receives exactly what it lacks.
inline ReshardPlan direct(const ReshardProblem& problem, const CostModel& costs) {
  return detail::follow(problem, {{problem.to().sharding(), "exchange"}}, "direct", costs);
}

/// A chain of slices, all-to-alls, all-gathers, permutes and reductions, with no tile larger than the larger end.
inline ReshardPlan collectives(const ReshardProblem& problem, const CostModel& costs) {
  return detail::follow(problem, detail::collective_route(problem), "collectives", costs);
}

/// Gathers the whole array on every device, then slices it. The baseline.
inline ReshardPlan gather(const ReshardProblem& problem, const CostModel& costs) {
  const Sharding& to = problem.to().sharding();
  return detail::follow(problem, {{Sharding::replicated(to.mesh(), to.rank()), "all-gather"}, {to, "slice"}}, "gather",
                        costs);
}

}  // namespace strategies

struct PlanOptions {
  std::string strategy = "auto";  ///< `auto` takes the plan that `costs` thinks fastest.
  ReshardStrategy custom{};       ///< Asked first. Where it declines, `strategy` decides.
  CostModel costs{};
  std::optional<std::int64_t> memory_limit{};  ///< On each device's scratch bytes.
};

/// Plans a reshard. It needs no compiler and no devices.
inline ReshardPlan plan_reshard(const ReshardProblem& problem, const PlanOptions& options = {}) {
  detail::parse_enum<int>(options.strategy, strategy_names, "reshard strategy");
  const CostModel& costs = options.costs;
  std::vector<ReshardPlan> plans;
  if (auto plan = options.custom ? options.custom(problem, costs) : std::nullopt) {
    if (plan->problem() != problem)
      throw ProgramError("the strategy '{}' was asked for {} but planned {}", plan->strategy(), problem,
                         plan->problem());
    plans.push_back(*std::move(plan));
  } else if (options.strategy == "auto") {
    plans.push_back(strategies::direct(problem, costs));
    // More steps pay only by saving messages.
    const Traffic& direct = plans.front().traffic();
    const double latency = (direct.bytes_between_hosts > 0 ? costs.between_hosts : costs.inside_host).latency;
    if (latency * static_cast<double>(direct.messages) >
        costs.step_seconds * static_cast<double>(problem.to().sharding().mesh().size())) {
      plans.push_back(strategies::collectives(problem, costs));
      if (problem.type().bytes() <= 1 << 20) plans.push_back(strategies::gather(problem, costs));
    }
    if (options.memory_limit && plans.front().scratch_bytes() > *options.memory_limit) {
      const detail::Exchange whole =
          detail::one_exchange(problem.type(), problem.from().sharding(), problem.to().sharding(), problem.options());
      plans.emplace_back(
          problem, "direct",
          detail::Schedule{.rounds = {{"exchange", whole, detail::source_slot(), detail::target_slot()}}}, costs);
    }
  } else {
    const auto strategy = options.strategy == "direct"   ? strategies::direct
                          : options.strategy == "gather" ? strategies::gather
                                                         : strategies::collectives;
    plans.push_back(strategy(problem, costs));
  }
  const auto rank = [&](const ReshardPlan& plan) {
    return std::pair(options.memory_limit && plan.scratch_bytes() > *options.memory_limit, plan.traffic().seconds);
  };
  ReshardPlan& best =
      *std::min_element(plans.begin(), plans.end(), [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  if (rank(best).first) {
    throw ProgramError("the strategy '{}' needs {} bytes of scratch for {}, over the memory limit of {}",
                       best.strategy(), best.scratch_bytes(), problem, options.memory_limit.value_or(0));
  }
  return std::move(best);
}

inline ReshardPlan plan_reshard(const TensorType& type, const Sharding& from, const Sharding& to,
                                const PlanOptions& options = {}) {
  return plan_reshard({type, from, to}, options);
}

/// The bytes that devices need and do not hold. With unreduced axes to reduce, it is what `direct` moves.
inline std::int64_t lower_bound_bytes(const ReshardProblem& problem) {
  return strategies::direct(problem, {}).traffic().bytes;
}

}  // namespace tessera
