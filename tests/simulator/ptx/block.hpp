#pragma once

#include "simulator/ptx/warp.hpp"

namespace simulator::ptx {

struct Extent {
  std::array<int64_t, 3> sides{1, 1, 1};

  int64_t volume() const { return sides[0] * sides[1] * sides[2]; }
  /// Of the element with the given number, where x changes fastest.
  int64_t coordinate(int64_t number, int axis) const {
    for (int n = 0; n < axis; ++n) number /= sides[n];
    return number % sides[axis];
  }
};

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Extent grid;
  Extent block;
  int64_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
  bool starts_early = false;  ///< Earlier kernels may still be running.
};

/// Runs all blocks of a launch, or the sample that `settings` asks for.
Counts run(const Launch& launch, const Task& task, const Settings& settings);

/// The threads of one block of a launch at a time.
class Block {
public:
  Block(const Launch& launch, const Task& task, const Settings& settings);

  void run(int64_t number);

  struct Arrival {
    int barrier = 0;
    std::optional<int64_t> threads;  ///< If it is not for all.
    bool waits = true;
    bool is_aligned = true;  ///< All threads must use the same instruction.
    int64_t votes = 0;
    std::function<void(Warp&, int64_t votes)> tell;  ///< Gives a warp the total, when all have come.
  };
  void arrive(Warp& warp, const Arrival& arrival);

  void await_earlier_kernels(const Warp& warp) { is_early_[warp.number] = false; }

  /// Of each access, as the running warp issues it.
  void count(const Addresses& addresses, Mask lanes, int bytes, Use use) {
    if (is_early_[running_]) refuse_global(addresses, lanes);
    if (counts_traffic_) count_traffic(addresses, lanes, bytes, use, counts);
  }

  Order order;
  Spaces spaces;
  Counts counts;
  const std::deque<Warp>& warps() const { return warps_; }

private:
  struct Barrier {
    Order::Warps arrived = 0;
    Order::Warps waiting = 0;
    const Instruction* instruction = nullptr;
    int64_t votes = 0;
  };

  void run_warp(Warp& warp, int64_t number);
  void refuse_global(const Addresses& addresses, Mask lanes) const;

  const Launch& launch_;
  bool counts_traffic_;
  std::deque<Warp> warps_;
  int running_ = 0;
  std::vector<bool> is_early_;  ///< For each warp: it has yet to await earlier kernels.
  std::array<Barrier, 16> barriers_;
};

}  // namespace simulator::ptx
