#include "simulator/ptx/block.hpp"

namespace simulator::ptx {
namespace {

using Flow = Instruction::Flow;

/// The branches after which other warps get a turn, in case this one is polling for what they write.
constexpr int64_t turn_branches = 1 << 14;

}  // namespace

Warp::Warp(Block& owner, const Kernel& kernel, int warp_number, int threads)
    : block(owner),
      number(warp_number),
      lanes(kernel.lanes),
      present(~Mask{0} >> (most_lanes - std::min(lanes, threads - number * lanes))),
      copies(lanes),
      products_into(kernel.registers),
      kernel_(kernel),
      registers_(std::size_t{kernel.registers} * lanes, ~Bits{0}),
      instruction_(kernel.code.data()) {
  for (const auto& [bits, reg] : kernel.literals) fill(reg, bits);
  fill(special::dynamic_shared, kernel.shared.back().bytes.begin);
  fill(special::warpid, number);
  std::iota((*this)[special::laneid], (*this)[special::laneid] + lanes, 0);
  for (int lane = 0; lane < lanes; ++lane) (*this)[special::earlier_lanes][lane] = (Mask{1} << lane) - 1;
  fill(special::carry, 0);
}

void Warp::start() {
  paths_ = {{0, present}};
  alive_ = present;
  has_product_fence = false;
  products_issued = 0;
  for (Deferred& pending : copies) pending.drop();
  if (!products.is_empty()) std::fill(products_into.begin(), products_into.end(), 0);
  products.drop();
}

void Warp::run() {
  for (turn_left_ = turn_branches; can_run() && turn_left_ > 0;) {
    const auto first = std::find_if(paths_.begin(), paths_.end(), [](const Path& path) { return !path.waits; });
    if (first == paths_.end()) {
      instruction_ = &kernel_.code[paths_[0].next];
      throw Fault(status::launch_failed, "divergence: only the lanes {:#x} come to an instruction of the whole warp",
                  paths_[0].lanes);
    }
    follow(first);
  }
  // The earliest path may be polling for what a later one will write.
  if (can_run() && paths_.size() > 1) follow(paths_.begin() + static_cast<int64_t>(++turns_ % paths_.size()));
}

void Warp::follow(std::vector<Path>::iterator chosen) {
  Path path{chosen->next, chosen->lanes};
  const auto later = paths_.erase(chosen);
  const std::size_t limit = later != paths_.end() ? later->next : kernel_.code.size();
  Counts& counts = block.counts;
  while (path.next < limit) {
    const Instruction& instruction = kernel_.code[path.next];
    instruction_ = &instruction;
    const Mask active = passing_guard(instruction, path.lanes);
    const bool needs_others = instruction.flow == Flow::together || instruction.flow == Flow::barrier;
    if (needs_others && active != 0) {
      const Mask awaited = awaited_by(instruction, active);
      if ((awaited & ~path.lanes) != 0) return add({path.next, path.lanes, true});
      if ((awaited & ~active) != 0)
        throw Fault(status::launch_failed, "divergence: only the lanes {:#x} pass the guard", active);
    }
    ++path.next;
    counts.warp_instructions += instruction.is_counted ? 1 : 0;
    if (active == 0) continue;

    if (instruction.flow == Flow::branch) {
      --turn_left_;
      add({instruction.target, active});
      return add({path.next, path.lanes & ~active});
    }
    if (instruction.flow == Flow::exit) {
      alive_ &= ~active;
      for (Path& other : paths_) other.waits = false;
      return add({path.next, path.lanes & ~active});
    }
    if (instruction.flops > 0) counts.other_flops += int64_t{instruction.flops} * std::popcount(active);
    if (!products.is_empty()) refuse_unfinished_sums(instruction.operands);
    instruction.run(*this, active);
    if (is_at_barrier) break;
  }
  add(path);
}

void Warp::add(Path path) {
  if (path.lanes == 0) return;
  const auto place =
      std::find_if(paths_.begin(), paths_.end(), [&](const Path& other) { return other.next >= path.next; });
  if (place != paths_.end() && place->next == path.next) *place = {path.next, path.lanes | place->lanes};
  else paths_.insert(place, path);
}

Mask Warp::passing_guard(const Instruction& instruction, Mask mask) {
  if (!instruction.guard) return mask;
  const Bits* guard = (*this)[*instruction.guard];
  Mask set = 0;
  for_each(mask, [&](int lane) { set |= (guard[lane] & 1) << lane; });
  return instruction.is_guard_negated ? mask & ~set : set;
}

/// A list of members may name lanes that have ended. An instruction of the whole warp may not miss any.
Mask Warp::awaited_by(const Instruction& instruction, Mask active) {
  if (!instruction.members) return present;
  Mask members = 0;
  for_each(active, [&](int lane) { members |= (*this)[*instruction.members][lane]; });
  if ((active & ~members) != 0) throw Fault(status::launch_failed, "a lane is not among the members {:#x}", members);
  return members & alive_;
}

void Warp::refuse_unfinished_sums(std::span<const Reg> used) const {
  for (const Reg reg : used) {
    if (products_into[static_cast<std::size_t>(reg)] > 0)
      throw Fault(status::launch_failed, "a use of the sums of a wgmma that nobody has waited for");
  }
}

}  // namespace simulator::ptx
