#pragma once

// What loads, stores and atomics have in common.

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {

/// What an access says of its order.
struct Semantics {
  explicit Semantics(Line& line) {
    const std::string_view order =
        line.take_one_of({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
    is_atomic = !order.empty() && order != "weak";
    leaves_block = line.take_one_of({"cta", "cluster", "gpu", "sys", "gl"}) != "cta";
    acquires = order == "acquire" || order == "acq_rel";
    releases = order == "release" || order == "acq_rel";
  }

  void apply(Warp& warp) const {
    if (acquires) warp.block.order.acquire(warp.number, leaves_block);
    if (releases) warp.block.order.release(warp.number, leaves_block);
  }

  bool is_atomic;
  bool leaves_block;
  bool acquires;
  bool releases;
};

inline void take_cache_hints(Line& line) {
  line.take("nc");
  line.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  line.take_one_of({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  line.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

/// Of an access of one or several registers.
struct Access {
  Access(Line& line, std::size_t address, std::size_t values)
      : semantics(line),
        pointer(line.pointer(address, line.take_shared_space())),
        type(line.take_type()),
        regs(line.regs(values, type)) {
    take_cache_hints(line);
    line.need(type != pred && std::has_single_bit(regs.size()) && type.bytes() * regs.size() <= widest_access);
    line.need(regs.size() == 1 || line.take(formatted("v{}", regs.size())));
    std::shared_ptr<bool>& flag = line.kernel().is_swapped[{pointer.base, pointer.offset}];
    if (!flag) flag = std::make_shared<bool>();
    is_swapped = flag;
  }

  /// Visits the bytes of each lane.
  template <class Visit>
  void run(Warp& warp, Mask lanes, Use use, const Visit& visit) const {
    using How = Stamp::How;
    Block& block = warp.block;
    const int bytes = type.bytes() * static_cast<int>(regs.size());
    const bool is_atomic = semantics.is_atomic || use == Use::update || (*is_swapped && !writes(use));
    const How how = is_atomic ? How::atomic : How::plain;
    const Bits* bases = warp[pointer.base];
    Addresses addresses;
    warp.for_each(lanes, [&](int lane) {
      addresses[lane] = pointer.generic(bases[lane]);
      visit(lane, block.spaces.access(addresses[lane], bytes, use, block.order.stamp(warp.thread(lane), how)));
    });
    block.count(addresses, lanes, bytes, use);
    if (how == How::atomic) block.order.note_atomic(warp.number);
    semantics.apply(warp);
  }

  Semantics semantics;
  Pointer pointer;
  Type type;
  Regs regs;
  std::shared_ptr<bool> is_swapped;
};

}  // namespace simulator::ptx
