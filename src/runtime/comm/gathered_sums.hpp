#pragma once

#include <tessera/reshard/schedule.hpp>

namespace tessera::detail {

/// A block that its receiver combines, and writes to the same place of some other devices too.
struct GatheredSum {
  Transfer transfer;
  Dims sharers;
};

/// A reduce-scatter and the all-gather after it, as one round that moves the same bytes. Nothing for any other
/// schedule, or if a block would have over `most_devices` terms or places.
std::optional<std::vector<GatheredSum>> as_gathered_sums(const Schedule& schedule, int64_t most_devices);

}  // namespace tessera::detail
