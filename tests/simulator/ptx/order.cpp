#include "simulator/ptx/order.hpp"

namespace simulator::ptx {

void Order::start_block() {
  block_start_ = all_met_ = tick();
  has_acquired_ = false;
  have_used_atomics_ = 0;
}

void Order::meet(Warps arrived, Warps waited) {
  ByWarp known{};
  for (int warp = 0; warp < most_warps; ++warp) {
    if ((arrived >> warp & 1) == 0) continue;
    for (int other = 0; other < most_warps; ++other) known[other] = std::max(known[other], known_[warp][other]);
    known[warp] = std::max(known[warp], arrivals_[warp]);
  }
  for (int warp = 0; warp < most_warps; ++warp) {
    if ((waited >> warp & 1) == 0) continue;
    known_[warp] = known;
    if (!std::has_single_bit(arrived)) last_meetings_[warp] = task_.clock;
  }
}

void Order::release(int warp, bool to_other_blocks) {
  published_.at(warp) = tick();
  if (to_other_blocks) releases_[block_start_] = task_.clock;
}

void Order::acquire(int warp, bool from_other_blocks) {
  if (have_used_atomics_ == 0) return;
  has_acquired_ = has_acquired_ || from_other_blocks;
  if ((have_used_atomics_ >> warp & 1) == 0) return;
  for (int other = 0; other < most_warps; ++other)
    known_[warp][other] = std::max(known_[warp][other], published_[other]);
}

bool Order::has_met(Stamp earlier, Stamp now) const {
  // A stamp of several warps does not say which, so any meeting since then counts.
  if (earlier.who == Stamp::Who::block) return earlier.time < last_meetings_[warp_of(now)];
  return earlier.time < known_[warp_of(now)][warp_of(earlier)];
}

bool Order::is_acquired(Stamp earlier) const {
  if (!has_acquired_) return false;
  if (earlier.how == Stamp::How::atomic) return true;  // It is what passed the release on.
  const auto after = releases_.upper_bound(earlier.time);
  return after != releases_.begin() && earlier.time < std::prev(after)->second;
}

void Order::refuse(Stamp earlier, const char* access) const {
  if (!earlier) throw Fault(status::launch_failed, "a read of what was never written");
  if (earlier.how == Stamp::How::async_copy_in_flight)
    throw Fault(status::launch_failed, "a race with a cp.async that nobody has waited for");
  if (earlier.time < launch_start_) throw Fault(status::launch_failed, "a race with another stream's {}", access);
  if (earlier.time < block_start_) throw Fault(status::launch_failed, "a race with another block's {}", access);
  throw Fault(status::launch_failed, "a race with a {} by thread {}{}", access, Bits{earlier.thread},
              earlier.who == Stamp::Who::thread ? "" : " and others");
}

}  // namespace simulator::ptx
