#pragma once

#include <tessera/reshard/cost_model.hpp>
#include <tessera/reshard/schedule.hpp>

namespace tessera {

/// What a plan, or one step of it, moves between devices.
struct Traffic {
  std::int64_t bytes = 0;                 ///< That all devices together receive from others.
  std::int64_t busiest_device_bytes = 0;  ///< The most that one device receives in a step, summed over the steps.
  std::int64_t bytes_between_hosts = 0;
  std::int64_t messages = 0;  ///< Blocks that pass from one device to another.
  double seconds = 0;         ///< The cost model's estimate.

  Traffic& operator+=(const Traffic& other) {
    bytes += other.bytes;
    busiest_device_bytes += other.busiest_device_bytes;
    bytes_between_hosts += other.bytes_between_hosts;
    messages += other.messages;
    seconds += other.seconds;
    return *this;
  }
  bool operator==(const Traffic&) const = default;
};

namespace detail {

TESSERA_DEFERRED Traffic traffic(const Round& round, DType dtype, const CostModel& costs);

inline Traffic traffic(const Schedule& schedule, DType dtype, const CostModel& costs) {
  Traffic total;
  for (const Round& round : schedule.rounds) total += traffic(round, dtype, costs);
  return total;
}

}  // namespace detail
}  // namespace tessera
