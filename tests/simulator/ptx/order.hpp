#pragma once

#include "simulator/ptx/kernel.hpp"

namespace simulator::ptx {

/// Which accesses of a launch come before which. Blocks run one after another, but only a fence after a write, and
/// another before a read, orders them. Within a block, barriers do.
class Order {
public:
  Order(const Task& task, int lanes) : task_(task), lanes_(lanes), launch_start_(task.clock) {}

  /// A bit for each warp of a block.
  using Warps = std::uint32_t;
  static constexpr int most_warps = 32;

  Time tick() { return ++task_.clock; }
  void start_block();
  void meet_all() { all_met_ = tick(); }
  /// A warp has come to a barrier of only some.
  void arrive(int warp) { arrivals_.at(warp) = tick(); }
  /// Those that have `waited` come after what those that have `arrived` did before.
  void meet(Warps arrived, Warps waited);
  void meet_within(int warp) { known_.at(warp).at(warp) = tick(); }
  /// A fence publishes what its warp has done. A later one that follows an atomic access takes in all that is
  /// published.
  void release(int warp, bool to_other_blocks);
  void acquire(int warp, bool from_other_blocks);
  void note_atomic(int warp) { have_used_atomics_ |= 1U << warp; }

  Stamp stamp(int thread, Stamp::How how) const {
    Stamp made = task_.stamp();
    made.thread = thread;
    made.how = how;
    return made;
  }

  // Each checks an access, and stamps the cell.
  void read(Cell& cell, Stamp now) const {
    if (!cell.write || !allows(cell.write, now)) refuse(cell.write, "write");
    merge(cell.read, now);
  }
  void write(Cell& cell, Stamp now) const {
    if (!allows(cell.write, now)) refuse(cell.write, "write");
    if (!allows(cell.read, now)) refuse(cell.read, "read");
    merge(cell.write, now);
  }

private:
  bool precedes(Stamp earlier, Stamp now) const {
    if (earlier.time < launch_start_) return task_.follows(earlier);
    if (earlier.time < block_start_) return is_acquired(earlier);
    if (earlier.time < all_met_ || (earlier.who == Stamp::Who::thread && earlier.thread == now.thread)) return true;
    return has_met(earlier, now);
  }

  bool allows(Stamp earlier, Stamp now) const {
    if (earlier.how == Stamp::How::async_copy_in_flight) return false;
    return precedes(earlier, now) || (earlier.how == Stamp::How::atomic && now.how == Stamp::How::atomic);
  }

  /// A cell has room for one stamp of each kind, so of two it keeps what a later access is likelier to race with.
  void merge(Stamp& kept, Stamp now) const {
    if (precedes(kept, now)) {
      kept = now;
    } else if (kept.time >= block_start_) {
      const bool is_one_warp = kept.who != Stamp::Who::block && warp_of(kept) == warp_of(now);
      now.who = is_one_warp ? Stamp::Who::warp : Stamp::Who::block;
      if (kept.how != now.how) now.how = Stamp::How::plain;
      kept = now;
    }
  }

  int warp_of(Stamp stamp) const { return static_cast<int>(stamp.thread >> std::countr_zero(lanes_)); }
  bool has_met(Stamp earlier, Stamp now) const;
  bool is_acquired(Stamp earlier) const;
  [[noreturn]] void refuse(Stamp earlier, const char* access) const;

  const Task& task_;
  unsigned lanes_;
  Time launch_start_;
  Time block_start_ = 0;
  Time all_met_ = 0;
  using ByWarp = std::array<Time, most_warps>;
  ByWarp arrivals_{};
  /// What warp `b` did before the time `known_[a][b]` comes before all that warp `a` does from now on.
  std::array<ByWarp, most_warps> known_{};
  ByWarp published_{};
  Warps have_used_atomics_ = 0;
  ByWarp last_meetings_{};         ///< With any other warp.
  std::map<Time, Time> releases_;  ///< The last of each block that has any, by the block's start.
  bool has_acquired_ = false;
};

}  // namespace simulator::ptx
