#include "simulator/ptx/block.hpp"

#include <numbers>

namespace simulator::ptx {
namespace {

void scale(Counts& counts, double factor) {
  for (int64_t* count : {&counts.warp_instructions, &counts.tensor_flops, &counts.other_flops, &counts.loads.sectors,
                         &counts.loads.bytes, &counts.stores.sectors, &counts.stores.bytes, &counts.bank_conflicts})
    *count = std::llround(static_cast<double>(*count) * factor);
}

/// Block `n` of a sample is from the `n`th of equal parts of the grid. Its place there steps by the golden ratio, since
/// equal steps could stay in one column of tiles. The last is the grid's last.
int64_t sampled_block(int64_t n, int64_t sample, int64_t blocks) {
  const double place = 1 - std::fmod(static_cast<double>(sample - 1 - n) * std::numbers::phi, 1.0);
  const int64_t first = n * blocks / sample;
  const int64_t size = (n + 1) * blocks / sample - first;
  return first + static_cast<int64_t>(std::ceil(place * static_cast<double>(size))) - 1;
}

}  // namespace

Counts run(const Launch& launch, const Task& task, const Settings& settings) {
  Block block(launch, task, settings);
  const int64_t blocks = launch.grid.volume();
  const int64_t sample = settings.sampled_blocks > 0 ? std::min(settings.sampled_blocks, blocks) : blocks;
  for (int64_t n = 0; n < sample; ++n) block.run(sample < blocks ? sampled_block(n, sample, blocks) : n);
  if (sample == blocks) return block.counts;
  // What a small launch computes may steer the others, as the states of attention's tiles do.
  constexpr int64_t small_launch = 1'000'000;  // Instructions.
  if (block.counts.warp_instructions * blocks < small_launch * sample) {
    Block whole(launch, task, settings);
    for (int64_t n = 0; n < blocks; ++n) whole.run(n);
    return whole.counts;
  }
  scale(block.counts, static_cast<double>(blocks) / static_cast<double>(sample));
  return block.counts;
}

Block::Block(const Launch& launch, const Task& task, const Settings& settings)
    : order(task, launch.kernel->lanes),
      spaces(*launch.kernel, task, order, launch.parameters, static_cast<int>(launch.block.volume()),
             launch.dynamic_shared_bytes, settings.sampled_blocks == 0),
      counts{launch.kernel->name, task.gpu, launch.grid.volume(), launch.block.volume()},
      launch_(launch),
      counts_traffic_(settings.counts) {
  const auto threads = static_cast<int>(launch.block.volume());
  for (int number = 0; number < ceil_div(threads, launch.kernel->lanes); ++number) {
    Warp& warp = warps_.emplace_back(*this, *launch.kernel, number, threads);
    for (int axis = 0; axis < 3; ++axis) {
      warp.fill(special::along(special::ntid, axis), launch.block.sides[axis]);
      warp.fill(special::along(special::nctaid, axis), launch.grid.sides[axis]);
      Bits* tid = warp[special::along(special::tid, axis)];
      for (int lane = 0; lane < warp.lanes; ++lane) tid[lane] = launch.block.coordinate(warp.thread(lane), axis);
    }
  }
}

void Block::run(int64_t number) {
  order.start_block();
  spaces.start_block();
  barriers_ = {};
  is_early_.assign(warps_.size(), launch_.starts_early);
  for (Warp& warp : warps_) {
    warp.start();
    for (int axis = 0; axis < 3; ++axis)
      warp.fill(special::along(special::ctaid, axis), launch_.grid.coordinate(number, axis));
  }
  while (std::any_of(warps_.begin(), warps_.end(), std::mem_fn(&Warp::can_run))) {
    for (Warp& warp : warps_) run_warp(warp, number);
  }
  for (const Warp& warp : warps_) {
    if (warp.products_issued != warps_[warp.number / group_warps * group_warps].products_issued)
      throw Fault(status::launch_failed,
                  "block {}: divergence: warp {} and the first of its group issue different wgmma", number,
                  warp.number);
    if (is_early_[warp.number])
      throw Fault(status::launch_failed, "block {}: warp {} ends, and never awaits earlier kernels", number,
                  warp.number);
    if (warp.is_at_barrier)
      throw Fault(status::launch_failed,
                  "line {}, block {}: divergence: warp {} waits at a barrier that others never reach",
                  warp.instruction().line, number, warp.number);
  }
}

void Block::refuse_global(const Addresses& addresses, Mask lanes) const {
  if (lanes == 0) return;
  const Address address = addresses[std::countr_zero(lanes)];
  if (window::of(address) == 0)
    spaces.refuse(status::launch_failed, "a race with earlier kernels, which the warp has not awaited", address);
}

void Block::run_warp(Warp& warp, int64_t number) {
  running_ = warp.number;
  try {
    warp.run();
  } catch (const Fault& fault) {
    throw Fault(fault.status, "line {}, block {}, warp {}: {}", warp.instruction().line, number, warp.number,
                fault.what());
  }
}

void Block::arrive(Warp& warp, const Arrival& arrival) {
  require(arrival.barrier >= 0 && arrival.barrier < std::ssize(barriers_), "there is no barrier {}", arrival.barrier);
  require(arrival.threads.value_or(0) % warp.lanes == 0, "a barrier is for a part of a warp");
  Barrier& barrier = barriers_[arrival.barrier];
  if (barrier.arrived != 0 && arrival.is_aligned && !arrival.threads && barrier.instruction != &warp.instruction())
    throw Fault(status::launch_failed, "divergence: other warps wait at the barrier in line {}",
                barrier.instruction->line);
  barrier.instruction = &warp.instruction();
  barrier.arrived |= 1U << warp.number;
  barrier.votes += arrival.votes;
  if (arrival.waits) barrier.waiting |= 1U << warp.number;
  warp.is_at_barrier = arrival.waits;
  order.arrive(warp.number);

  const int64_t expected = arrival.threads ? *arrival.threads / warp.lanes : std::ssize(warps_);
  if (std::popcount(barrier.arrived) < expected) return;
  if (std::popcount(barrier.waiting) == std::ssize(warps_)) order.meet_all();
  else order.meet(barrier.arrived, barrier.waiting);
  for (Warp& other : warps_) {
    if ((barrier.waiting >> other.number & 1) == 0) continue;
    other.is_at_barrier = false;
    if (arrival.tell) arrival.tell(other, barrier.votes);
  }
  barrier = {};
}

}  // namespace simulator::ptx
