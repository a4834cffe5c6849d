// Instructions by which threads meet.

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {
namespace {

using Flow = Instruction::Flow;

Instruction among_members(Line& line, std::size_t members, Action action) {
  line.need(line.take("sync"));
  return {std::move(action), Flow::together, line.reg(members)};
}

/// `bar.red`: a barrier of all threads that also counts those whose predicate holds.
Instruction counting_barrier(Line& line) {
  const std::string_view how = line.take_one_of({"popc", "and", "or"});
  line.need(!how.empty() && line.take(how == "popc" ? "u32" : "pred"));
  const auto tell = [how, result = line.reg(0)](Warp& warp, int64_t votes) {
    const int64_t needed = how == "and" ? warp.block.counts.threads : 1;
    warp.fill(result, how == "popc" ? votes : votes >= needed);
  };
  const auto arrive = [tell, number = line.reg(1), vote = line.predicate(2)](Warp& warp, Mask lanes) {
    const int votes = std::popcount(lanes_where(warp, lanes, vote));
    warp.block.arrive(warp, {.barrier = static_cast<int>(warp[number][0]), .votes = votes, .tell = tell});
  };
  return {arrive, Flow::barrier};
}

Instruction barrier(Line& line) {
  if (line.take("warp")) {
    return among_members(line, 0, [](Warp& warp, Mask /*lanes*/) { warp.block.order.meet_within(warp.number); });
  }
  line.take("cta");
  const bool is_aligned = line.take("aligned") || line.name() == "bar";
  if (line.take("red")) return counting_barrier(line);
  const bool waits = line.take("sync");
  line.need(waits || (line.take("arrive") && line.size() == 2));
  const Reg number = line.reg(0);
  const std::optional<Reg> threads = line.size() > 1 ? std::optional(line.reg(1)) : std::nullopt;
  const auto arrive = [=](Warp& warp, Mask /*lanes*/) {
    Block::Arrival arrival{.barrier = static_cast<int>(warp[number][0]), .waits = waits, .is_aligned = is_aligned};
    if (threads) arrival.threads = u32.extend(warp[*threads][0]);
    warp.block.arrive(warp, arrival);
  };
  return {arrive, Flow::barrier};
}

/// The lane that `lane` reads in a shuffle, if that is in its segment. `control` has the last lane of a segment in its
/// low byte, and in the next the bits that number the segments.
std::optional<int> source_lane(std::string_view mode, int lane, Bits operand, Bits control) {
  const int by = static_cast<int>(operand & 31);
  const int segment_bits = static_cast<int>(control >> 8 & 31);
  const int first = lane & segment_bits;
  const int limit = first | (static_cast<int>(control & 31) & ~segment_bits);
  const int source = mode == "bfly"  ? lane ^ by
                     : mode == "idx" ? first | (by & ~segment_bits)
                     : mode == "up"  ? lane - by
                                     : lane + by;
  return (mode == "up" ? source >= limit : source <= limit) ? std::optional(source) : std::nullopt;
}

Instruction shuffle(Line& line) {
  const std::string_view mode = line.take_one_of({"up", "down", "bfly", "idx"});
  line.need(!mode.empty() && line.take("b32"));
  const Reg result = line.reg(0);
  const Reg is_valid = line.operand(0).second.value_or(special::sink);
  const Reg value = line.reg(1);
  const Reg operand = line.reg(2);
  const Reg control = line.reg(3);
  return among_members(line, 4, [=](Warp& warp, Mask lanes) {
    std::array<Bits, most_lanes> values;
    std::copy_n(warp[value], warp.lanes, values.begin());
    warp.for_each(lanes, [&](int lane) {
      const std::optional<int> source = source_lane(mode, lane, warp[operand][lane], warp[control][lane]);
      warp[result][lane] = values[source.value_or(lane)];
      warp[is_valid][lane] = source ? 1 : 0;
    });
  });
}

/// Gives each lane `of(its members, lane)`.
template <class Of>
Instruction over_members(Line& line, const Of& of) {
  const Reg result = line.reg(0);
  const Reg members = line.reg(2);
  return among_members(line, 2, [=](Warp& warp, Mask lanes) {
    std::array<Bits, most_lanes> values;
    warp.for_each(lanes, [&](int lane) { values[lane] = of(warp, warp[members][lane] & lanes, lane); });
    warp.for_each(lanes, [&](int lane) { warp[result][lane] = values[lane]; });
  });
}

Instruction vote(Line& line) {
  const std::string_view mode = line.take_one_of({"all", "any", "uni", "ballot"});
  line.need(!mode.empty() && line.take(mode == "ballot" ? "b32" : "pred"));
  const Predicate ballot = line.predicate(1);
  return over_members(line, [=](Warp& warp, Mask members, int /*lane*/) -> Bits {
    const Mask yes = lanes_where(warp, members, ballot);
    if (mode == "ballot") return yes;
    return mode == "any" ? yes != 0 : yes == members || (mode == "uni" && yes == 0);
  });
}

Instruction match(Line& line) {
  line.need(line.take("any"));
  const Type type = line.take_type();
  const Reg value = line.reg(1);
  return over_members(line, [=](Warp& warp, Mask members, int lane) {
    return lanes_where(warp, members,
                       [&](int other) { return type.extend(warp[value][other] ^ warp[value][lane]) == 0; });
  });
}

Instruction reduce(Line& line) {
  const std::string_view how = line.take_one_of({"add", "min", "max", "and", "or", "xor"});
  const Type type = line.take_type();
  line.need(!how.empty() && !type.is_float());
  const auto combine = [=](Bits a, Bits b) {
    if (how == "min" || how == "max") return type.is_less(a, b) == (how == "min") ? a : b;
    return how == "add" ? a + b : how == "and" ? a & b : how == "or" ? a | b : a ^ b;
  };
  const Reg value = line.reg(1);
  return over_members(line, [=](Warp& warp, Mask members, int /*lane*/) {
    Bits total = warp[value][std::countr_zero(members)];
    warp.for_each(members & (members - 1), [&](int lane) { total = combine(total, warp[value][lane]); });
    return total;
  });
}

Instruction active_mask(Line& line) {
  line.need(line.take("b32"));
  return {[result = line.reg(0)](Warp& warp, Mask lanes) {
    warp.for_each(lanes, [&](int lane) { warp[result][lane] = lanes; });
  }};
}

Instruction sleep(Line& line) {
  line.need(line.take("u32"));
  line.reg(0);
  return {[](Warp& /*warp*/, Mask /*lanes*/) {}};
}

Instruction grid_dependency(Line& line) {
  const bool waits = line.take("wait");
  line.need(waits || line.take("launch_dependents"));
  return {[waits](Warp& warp, Mask /*lanes*/) {
    if (waits) warp.block.await_earlier_kernels(warp);
  }};
}

Instruction trap(Line& /*line*/) {
  return {[](Warp& /*warp*/, Mask /*lanes*/) { throw Fault(status::launch_failed, "a trap"); }};
}

}  // namespace

Decoders warp_ops() {
  return {{"activemask", active_mask},
          {"bar", barrier},
          {"barrier", barrier},
          {"griddepcontrol", grid_dependency},
          {"match", match},
          {"nanosleep", sleep},

          {"redux", reduce},
          {"shfl", shuffle},
          {"trap", trap},
          {"vote", vote}};
}

}  // namespace simulator::ptx
