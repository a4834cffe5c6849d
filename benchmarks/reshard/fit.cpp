#include "reshard/measurement.hpp"

namespace benchmark {

using namespace tessera;

CostModel fit(const Measurements& measurements, CostModel start) {
  const auto misfit = [&] {
    double squares = 0;
    for (const Measurement& measurement : measurements) {
      const ReshardPlan& plan = measurement.samples.plan;
      squares += std::pow(std::log(plan.priced(start).traffic().seconds / measurement.seconds()), 2);
    }
    return squares;
  };
  // One parameter at a time, in ever smaller steps.
  double least = misfit();
  for (const double step : {4.0, 2.0, 2.0, 1.4, 1.4, 1.15, 1.15, 1.05}) {
    for (double* parameter :
         {&start.step_seconds, &start.inside_host.latency, &start.inside_host.bandwidth, &start.memory_bandwidth}) {
      for (const double factor : {step, 1 / step}) {
        for (int tries = 0; tries < 4; ++tries) {
          const double before = std::exchange(*parameter, *parameter * factor);
          const double now = misfit();
          if (now >= least) {
            *parameter = before;
            break;
          }
          least = now;
        }
      }
    }
  }
  return start;
}

}  // namespace benchmark
