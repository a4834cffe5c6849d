#pragma once

#include <string>
#include <vector>

#include <tessera/core/api.hpp>

namespace tessera {

/// One run of one step, on all its devices.
struct StepTime {
  std::int64_t step = 0;  ///< The same for every run of a step in a loop.
  std::string label;
  double start = 0;  ///< In seconds since the call began.
  double seconds = 0;
  std::int64_t flops = 0;
  std::int64_t bytes = 0;              ///< Read and written.
  std::vector<std::string> locations;  ///< Of the ops that it carries out, as `FILE:LINE:COLUMN`.
};

/// What one call did.
struct TESSERA_API Profile {
  bool time_steps = true;        ///< Set it to false to count `bytes_moved` alone.
  std::int64_t bytes_moved = 0;  ///< That devices read from other devices.
  std::vector<StepTime> steps{};

  /// Time, GFLOP/s and GB/s of each step, the slowest first.
  std::string table() const;
  /// JSON in the Trace Event Format, which Perfetto opens.
  std::string trace() const;
};

}  // namespace tessera
