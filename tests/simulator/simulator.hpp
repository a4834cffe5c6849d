#pragma once

// What tests and benchmarks ask of the simulated GPUs, beside the vendors' functions. docs/simulator.md describes them.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace simulator {

struct Settings {
  int gpus = 8;
  int cuda_processor = 90;
  int cuda_version = 12030;  ///< That the driver reports.
  std::string hip_processor = "gfx942";
  std::int64_t memory = std::int64_t{80} << 30;  ///< Of each GPU.
  bool peers = true;

  bool counts = false;  ///< Keeps the counts of each launch.
  /// Unless it is 0, only so many blocks of each long launch run, and nothing is checked.
  std::int64_t sampled_blocks = 0;
  /// A long launch with the kernel and the grid of an earlier one does not run, and gets its counts. That is right for
  /// the layers of a model, and wrong where the work depends on the data.
  bool repeats_counts = false;
  bool is_paused = false;  ///< No work runs, so whoever waits for some is held up.
  bool prints_faults = false;

  /// The call of this function, by its member's name in the symbol table, after `skip` others, returns `status`.
  std::string failing;
  int skip = 0;
  int status = 719;
};

inline constexpr int sector_bytes = 32;

/// Loads or stores of global memory.
struct Traffic {
  std::int64_t sectors = 0;  ///< That each warp instruction touches.
  std::int64_t bytes = 0;    ///< Those of them that it uses.

  double used_share() const { return static_cast<double>(bytes) / sector_bytes / static_cast<double>(sectors); }
};

/// Of one launch. Those of a sample are scaled to all its blocks.
struct Counts {
  std::string kernel;
  int gpu = 0;
  std::int64_t blocks = 0;
  std::int64_t threads = 0;  ///< Of each block.
  std::int64_t warp_instructions = 0;
  std::int64_t tensor_flops = 0;
  std::int64_t other_flops = 0;
  Traffic loads;
  Traffic stores;
  std::int64_t bank_conflicts = 0;  ///< Extra passes over shared memory.

  /// Adds what the other launch has done.
  Counts& operator+=(const Counts& more) {
    warp_instructions += more.warp_instructions;
    tensor_flops += more.tensor_flops;
    other_flops += more.other_flops;
    loads = {loads.sectors + more.loads.sectors, loads.bytes + more.loads.bytes};
    stores = {stores.sectors + more.stores.sectors, stores.bytes + more.stores.bytes};
    bank_conflicts += more.bank_conflicts;
    return *this;
  }
};

/// What has happened since the last `reset` or `take_record`.
struct Record {
  std::vector<std::string> faults;
  std::map<std::string, int> calls;
  std::int64_t driver_calls = 0;
  std::int64_t launches = 0;  ///< That have run, a graph's and a library's among them.
  std::int64_t host_waits = 0;
  std::int64_t pageable_bytes = 0;  ///< Copied to or from host memory that is not pinned.
  std::vector<Counts> counts;
  int live = 0;  ///< Handles and allocations, whenever they were made.
};

/// Starts a new record, and revives GPUs that have faulted.
void reset(Settings settings);
void change(const std::function<void(Settings&)>& how);
Record record();
/// Also starts a new one.
Record take_record();

}  // namespace simulator
