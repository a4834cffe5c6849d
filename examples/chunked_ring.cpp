// A reshard strategy of one's own: an all-reduce that passes chunks round a ring. It is validated, benchmarked beside a
// built-in strategy, and given to the compiler.

#include <tessera/reshard.hpp>
#include <tessera/runtime/benchmark.hpp>
#include <tessera/tessera.hpp>

#include "common.hpp"

namespace {

using namespace tessera;

std::optional<ReshardPlan> chunked_ring(const ReshardProblem& problem, const CostModel& costs) {
  const Sharding& from = problem.from().sharding();
  const Mesh& mesh = from.mesh();
  const std::int64_t size = mesh.size();
  const Sharding everywhere = Sharding::replicated(mesh, from.rank());
  const bool is_all_reduce = from.unreduced() == Axes{{1, size}} && from.dims() == everywhere.dims() &&
                             problem.to().sharding().equivalent(everywhere);
  if (!is_all_reduce || from.rank() == 0) return std::nullopt;

  PlanBuilder plan(problem, "chunked ring");
  const std::int64_t rows = problem.type().extent(0);
  for (std::int64_t chunk = 0; chunk < size; ++chunk) {
    Dims start(from.rank(), 0);
    Dims shape = problem.type().shape();
    start[0] = rows * chunk / size;
    shape[0] = rows * (chunk + 1) / size - start[0];
    const auto source = [&](std::int64_t hop) { return plan.in_source(mesh.device((chunk + hop) % size), start); };
    const auto target = [&](std::int64_t hop) { return plan.in_target(mesh.device((chunk + hop) % size), start); };
    // Once round the ring to collect the sum, and once more to hand it out.
    PlanBuilder::Step last = plan.copy(source(0), target(0), shape);
    for (std::int64_t hop = 1; hop < size; ++hop)
      last = plan.combine(target(hop - 1), target(hop), shape, {last, plan.copy(source(hop), target(hop), shape)});
    for (std::int64_t hop = size; hop < 2 * size - 1; ++hop)
      last = plan.copy(target(hop - 1), target(hop), shape, {last});
  }
  return plan.build(costs);
}

void try_it() {
  const Mesh mesh{{"x", 4}};
  const Client client = Client::host({.devices = mesh.size()});
  const ReshardProblem problem({f32, {1022, 256}}, mesh.shard().with_unreduced("x"), mesh.shard());
  for (const ReshardStrategy& strategy : {ReshardStrategy(chunked_ring), ReshardStrategy(strategies::direct)}) {
    if (const std::optional<ReshardSamples> samples = benchmark_reshard(client, problem, strategy)) {
      fmt::print("{}: {} steps, {} bytes, {:.0f} us at best\n", samples->plan.strategy(), samples->plan.steps().size(),
                 samples->bytes_moved, 1e6 * *std::min_element(samples->seconds.begin(), samples->seconds.end()));
    }
  }

  const Builder builder{"column_sums"};
  const Value x = builder.parameter("x", {f32, {8, 1000}}, mesh.shard("x"));
  const Executable executable = Compiler().compile(builder.build({{"sums", sum(x, {0}), mesh.shard()}}),
                                                   client.topology(), {.reshard_strategy = chunked_ring});
  const Array ones = client.put(std::vector(8000, 1.0F), executable.parameter("x"));
  example::check("Compiled with the ring", client.load(executable)(ones)[0].to_vector<float>(),
                 std::vector(1000, 8.0F));
}

}  // namespace

int main() { return example::run(try_it); }
