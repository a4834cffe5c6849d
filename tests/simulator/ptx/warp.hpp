#pragma once

#include "simulator/ptx/traffic.hpp"

namespace simulator::ptx {

class Block;

/// Asynchronous work, which is done only when a wait demands it.
class Deferred {
public:
  void add(std::function<void()> work) { pending_.push_back({groups_, std::move(work)}); }
  void commit() { ++groups_; }
  bool is_empty() const { return done_ == pending_.size(); }
  /// Completes all committed groups but the last `allowed`.
  void wait(int64_t allowed) {
    for (; done_ < pending_.size() && pending_[done_].group < groups_ - allowed; ++done_) pending_[done_].work();
    if (done_ * 2 < pending_.size()) return;
    pending_.erase(pending_.begin(), pending_.begin() + static_cast<int64_t>(done_));
    done_ = 0;
  }
  void drop() {
    pending_.clear();
    done_ = 0;
  }

private:
  struct Pending {
    int64_t group;
    std::function<void()> work;
  };
  std::vector<Pending> pending_;
  std::size_t done_ = 0;
  int64_t groups_ = 0;
};

/// The threads that run an instruction together. Where they branch apart, each path runs in turn.
class Warp {
public:
  Warp(Block& owner, const Kernel& kernel, int warp_number, int threads);

  /// A register's value in each lane.
  Bits* operator[](Reg reg) { return &registers_[static_cast<std::size_t>(reg) * lanes]; }
  void fill(Reg reg, Bits value) { std::fill_n((*this)[reg], lanes, value); }
  int thread(int lane) const { return number * lanes + lane; }

  template <class Visit>
  void for_each(Mask mask, const Visit& visit) const {
    if ((mask & (mask + 1)) == 0) {
      const int count = std::countr_one(mask);
      for (int lane = 0; lane < count; ++lane) visit(lane);
    } else {
      for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
    }
  }

  void start();
  bool can_run() const { return !paths_.empty() && !is_at_barrier; }
  /// Until it ends, waits at a barrier, or has had its turn.
  void run();
  /// The instruction that it is at, or was at last.
  const Instruction& instruction() const { return *instruction_; }
  void refuse_unfinished_sums(std::span<const Reg> used) const;

  Block& block;
  const int number;
  const int lanes;
  const Mask present;  ///< The lanes that have a thread.
  bool is_at_barrier = false;

  std::vector<Deferred> copies;  ///< By lane.
  Deferred products;
  std::vector<int> products_into;  ///< By register: how many of those will write it.
  Time last_proxy_fence = 0;
  bool has_product_fence = false;
  int64_t products_issued = 0;

private:
  struct Path {
    std::size_t next;
    Mask lanes;
    bool waits = false;  ///< For other lanes to come there.
  };

  /// Runs it up to a branch, a wait or the next path.
  void follow(std::vector<Path>::iterator chosen);
  /// Merges it with one at the same place.
  void add(Path path);
  Mask passing_guard(const Instruction& instruction, Mask mask);
  Mask awaited_by(const Instruction& instruction, Mask active);

  const Kernel& kernel_;
  std::vector<Bits> registers_;
  std::vector<Path> paths_;  ///< The earliest first.
  Mask alive_ = 0;
  int64_t turn_left_ = 0;
  std::size_t turns_ = 0;
  const Instruction* instruction_;
};

}  // namespace simulator::ptx
