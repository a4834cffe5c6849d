#pragma once

// Runs programs on simulated GPUs, and compares them with the host. At sizes of several tiles the interpreter is too
// slow.

#include "runtime/on_simulator.hpp"
#include "support/passes.hpp"

namespace tessera::test {

struct Gpu {
  const char* platform = "cuda";
  int processor = 90;

  std::string to_string() const { return fmt::format("{} {}", platform, processor); }
};

/// One with each kind of matrix unit.
inline constexpr std::array all_gpus{Gpu{"cuda", 80}, Gpu{"cuda", 90}, Gpu{"hip", 942}};

struct Trial {
  Gpu gpu{};
  std::vector<std::string> options{};
  double tolerance = 0;
  Tensors arguments{};  ///< By default, small integers.
};

inline CompileOptions options_of(const std::vector<std::string>& assignments) {
  CompileOptions options;
  for (const std::string& assignment : assignments) options.set(assignment);
  return options;
}

inline Tensors results_on_host(const Computation& program, const Tensors& arguments) {
  return detail::mapped(run(program, arguments).results, read);
}

inline simulator::Record checked_run(const Computation& program, const Trial& trial = {}) {
  CAPTURE(trial.gpu);
  simulator::reset(
      {.gpus = static_cast<int>(program.devices()), .cuda_processor = trial.gpu.processor, .counts = true});
  Machine machine(trial.gpu.platform, {.gpu = on_simulator(trial.gpu.platform)});
  const Tensors arguments = trial.arguments.empty() ? arguments_for(program) : trial.arguments;
  const Outcome outcome = run(program, arguments, {.options = options_of(trial.options), .machine = &machine});
  CHECK_NO_FAULT(disagreement(outcome, results_on_host(program, arguments), trial.tolerance));
  CHECK_NO_FAULT(detail::separated(simulator::record().faults, "\n"));
  return simulator::record();
}

inline simulator::Counts total_of(const simulator::Record& record) {
  simulator::Counts total;
  for (const simulator::Counts& launch : record.counts) total += launch;
  return total;
}

inline bool is_on_tensor_cores(const simulator::Record& record) {
  const simulator::Counts total = total_of(record);
  return total.tensor_flops > total.other_flops;
}

inline std::int64_t most_blocks(const simulator::Record& record) {
  return std::ranges::max(detail::mapped(record.counts, &simulator::Counts::blocks));
}

/// The program of `function` on parameters of some types.
}  // namespace tessera::test
