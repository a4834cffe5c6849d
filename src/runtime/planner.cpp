// The library's instances of the planner's functions, for those who include only their declarations.

#include <tessera/reshard/definitions/planner.hpp>

namespace tessera {

template Traffic detail::traffic(const detail::Round&, DType, const CostModel&);
template ReshardPlan detail::follow(const ReshardProblem&, const std::vector<detail::Waypoint>&, std::string,
                                    const CostModel&);
template std::vector<detail::Waypoint> detail::collective_route(const ReshardProblem&);
template ReshardPlan plan_reshard(const ReshardProblem&, const PlanOptions&);

}  // namespace tessera
