#pragma once

#include <tessera/runtime/benchmark.hpp>

namespace benchmark {

struct Scenario {
  std::string name;
  std::function<tessera::ReshardProblem(const tessera::TensorType&)> problem;
};

/// On eight devices.
std::vector<Scenario> scenarios();

/// One strategy on one problem.
struct Measurement {
  std::string scenario;
  std::string strategy;
  tessera::ReshardSamples samples;

  std::int64_t bytes() const { return samples.plan.problem().type().bytes(); }
  double seconds() const;
  /// The rate at which it reads and writes, over that of `memcpy`. A partial sum counts as reading each of its parts.
  double of_memcpy() const;
};
using Measurements = std::vector<Measurement>;

/// A panel for each scenario, with the time of each strategy against the size of the array.
std::string chart(const Measurements& measurements);

/// The model whose estimates come nearest to the measurements, by their ratios.
tessera::CostModel fit(const Measurements& measurements, tessera::CostModel start);

}  // namespace benchmark
