#pragma once

#include <tessera/reshard/plan.hpp>
#include <tessera/runtime/client.hpp>

namespace tessera {

struct BenchmarkOptions {
  CostModel costs{};
  double seconds = 0.2;  ///< For the timed runs together.
  std::int64_t least_runs = 5;
};

/// Raw samples of one strategy on one problem.
struct ReshardSamples {
  ReshardPlan plan;
  double planning_seconds = 0;
  std::vector<double> seconds;  ///< Of each run, after one to warm up.
  /// Of a plain copy of this process's share of `bytes_written`, in turns with the runs.
  std::vector<double> memcpy_seconds;
  std::int64_t bytes_moved = 0;    ///< As the runtime counted them.
  std::int64_t bytes_written = 0;  ///< To the targets of all devices.
};

/// Plans, runs and times a reshard. Returns nothing if `strategy` declines, and throws if any shard comes out wrong.
TESSERA_API std::optional<ReshardSamples> benchmark_reshard(const Client& client, const ReshardProblem& problem,
                                                            const ReshardStrategy& strategy,
                                                            const BenchmarkOptions& options = {});

}  // namespace tessera
