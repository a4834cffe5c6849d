#pragma once

// What the simulator counts of programs. They are counts, not times.

#include "gpu/workloads.hpp"
#include "simulator/simulator.hpp"

namespace benchmark {

/// One warm call.
struct Counted {
  simulator::Record record;
  simulator::Counts total;
  std::int64_t gpus = 1;
  std::int64_t temp_bytes = 0;
  std::optional<std::int64_t> spill_bytes;  ///< Only a vendor's assembler can tell.
};

struct Sampling {
  std::string platform = "cuda";
  int processor = 90;
  std::int64_t blocks = 4;
};

/// Small arguments are drawn from their `ranges`, if they have any. The others are zeros.
Counted count(const tessera::Computation& program, const Ranges& ranges, const tessera::CompileOptions& options,
              const Sampling& sampling);

/// The misses of targets so far.
using Misses = std::vector<std::string>;

/// Prints Tessera's counts beside those of Triton's PTX in `folder`, which has a launches.json.
void compare_with_triton(const std::string& folder, Misses& misses);

}  // namespace benchmark
