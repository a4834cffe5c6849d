// AMD's intrinsics by which lanes and waves find themselves and meet.

#include "simulator/ptx/ops/lanes.hpp"

namespace simulator::ptx {
namespace {

using Flow = Instruction::Flow;

Instruction read_id(Line& line, Reg x) {
  const std::string_view axis = line.take_one_of({"x", "y", "z"});
  line.need(line.take("id") && !axis.empty());
  return {lanewise(line.reg(0), std::identity{}, special::along(x, axis[0] - 'x'))};
}

/// One that only the scheduling of instructions heeds. Here each has ended before the next starts.
Instruction hint(Line& line) {
  for (const char* word : {"group", "barrier", "opt"}) line.take(word);
  line.integer(line.size() - 1);
  return {[](Warp& /*warp*/, Mask /*lanes*/) {}};
}

Instruction scalar(Line& line) {
  if (!line.take_one_of({"waitcnt", "setprio"}).empty()) return hint(line);
  line.need(line.take("barrier"));
  return {[](Warp& warp, Mask /*lanes*/) { warp.block.arrive(warp, {}); }, Flow::barrier};
}

Instruction wave_barrier(Line& line) {
  line.need(line.take("barrier"));
  return {[](Warp& warp, Mask /*lanes*/) { warp.block.order.meet_within(warp.number); }};
}

/// Counts the bits of half a mask that are for earlier lanes.
Instruction count_earlier(Line& line) {
  const int shift = line.take("hi") ? 32 : 0;
  line.need(shift > 0 || line.take("lo"));
  const auto count = [=](Bits mask, Bits base, Bits lane) {
    return base + std::popcount(u32.extend(mask) << shift & ((Bits{1} << lane) - 1));
  };
  return {lanewise(line.reg(0), count, line.reg(1), line.reg(2), special::laneid)};
}

/// Each lane gets `value` of the lane that `source` gives for it.
template <class Source>
Action from_other_lanes(Reg result, Reg value, Source source) {
  return [=](Warp& warp, Mask lanes) {
    std::array<Bits, most_lanes> values;
    warp.for_each(lanes, [&](int lane) { values[lane] = warp[value][source(warp, lanes, lane) % most_lanes]; });
    warp.for_each(lanes, [&](int lane) { warp[result][lane] = values[lane]; });
  };
}

/// Within each quad by four pairs of bits, or within each half by three masks: and, or, xor.
int swizzled_lane(int pattern, int lane) {
  constexpr int in_quads = 0x8000;
  if ((pattern & in_quads) != 0) return (lane & ~3) | (pattern >> lane % 4 * 2 & 3);
  return (lane & 32) | (((lane & pattern & 31) | (pattern >> 5 & 31)) ^ (pattern >> 10 & 31));
}

/// The lane that a data-parallel primitive reads, if it has one. A row is 16 lanes.
std::optional<int> neighbour(int control, int lane) {
  constexpr int row = 16;
  const int first = lane / row * row;
  const int by = control % row;
  const auto within = [](int source, int begin, int end) {
    return source >= begin && source < end ? std::optional(source) : std::nullopt;
  };
  if (control < 0x100) return (lane & ~3) | (control >> lane % 4 * 2 & 3);
  if (control < 0x110) return within(lane + by, first, first + row);
  if (control < 0x120) return within(lane - by, first, first + row);
  if (control < 0x130) return first + (lane + row - by) % row;
  switch (control) {
    case 0x140: return lane ^ (row - 1);
    case 0x141: return lane ^ (row / 2 - 1);
    case 0x142: return within(first - 1, 0, most_lanes);
    case 0x143: return within(lane / (2 * row) * 2 * row - 1, 0, most_lanes);
    default: throw Fault(status::invalid_ptx, "the data-parallel control {:#x} is not simulated", control);
  }
}

/// Lanes outside the masks of rows and of quads keep their old value, as do those with no source unless they get zero.
Instruction move_in_rows(Line& line) {
  line.need(line.take("dpp") && !line.take_one_of({"i32", "f32"}).empty());
  std::array<std::optional<int>, most_lanes> sources;
  Mask written = 0;
  for (int lane = 0; lane < most_lanes; ++lane) {
    sources[lane] = neighbour(static_cast<int>(line.integer(3)), lane);
    const bool is_enabled = (line.integer(4) >> lane / 16 & line.integer(5) >> lane / 4 % 4 & 1) != 0;
    const bool gets_zero = line.integer(6) != 0;
    if (is_enabled && (sources[lane] || gets_zero)) written |= Mask{1} << lane;
  }
  const auto move = [=, result = line.reg(0), old = line.reg(1), value = line.reg(2)](Warp& warp, Mask lanes) {
    std::array<Bits, most_lanes> values;
    std::copy_n(warp[old], most_lanes, values.begin());
    warp.for_each(written, [&](int lane) { values[lane] = sources[lane] ? warp[value][*sources[lane]] : 0; });
    warp.for_each(lanes, [&](int lane) { warp[result][lane] = values[lane]; });
  };
  return {move, Flow::together};
}

Instruction permute(Line& line) {
  if (line.take("swizzle")) {
    constexpr int first_rotation = 0xC000;
    const auto pattern = static_cast<int>(line.integer(2));
    line.need(pattern < first_rotation);
    const auto source = [=](Warp& /*warp*/, Mask /*lanes*/, int lane) { return swizzled_lane(pattern, lane); };
    return {from_other_lanes(line.reg(0), line.reg(1), source), Flow::together};
  }
  line.need(line.take("bpermute"));
  const auto source = [byte = line.reg(1)](Warp& warp, Mask /*lanes*/, int lane) { return warp[byte][lane] / 4; };
  return {from_other_lanes(line.reg(0), line.reg(2), source), Flow::together};
}

Instruction read_lane(Line& line) {
  line.take_next();  // The type.
  const auto source = [number = line.reg(2)](Warp& warp, Mask /*lanes*/, int lane) { return warp[number][lane]; };
  return {from_other_lanes(line.reg(0), line.reg(1), source)};
}

Instruction read_first_lane(Line& line) {
  line.take_next();  // The type.
  const auto source = [](Warp& /*warp*/, Mask lanes, int /*lane*/) { return std::countr_zero(lanes); };
  return {from_other_lanes(line.reg(0), line.reg(1), source)};
}

Instruction ballot(Line& line) {
  line.need(line.take("i64"));
  return {[result = line.reg(0), vote = line.predicate(1)](Warp& warp, Mask lanes) {
    const Mask yes = lanes_where(warp, lanes, vote);
    warp.for_each(lanes, [&](int lane) { warp[result][lane] = yes; });
  }};
}

}  // namespace

Decoders amd_wave_intrinsics() {
  return {{"ballot", ballot},
          {"ds", permute},
          {"iglp", hint},
          {"mbcnt", count_earlier},
          {"readfirstlane", read_first_lane},
          {"readlane", read_lane},
          {"s", scalar},
          {"sched", hint},
          {"update", move_in_rows},
          {"wave", wave_barrier},
          {"workgroup", [](Line& line) { return read_id(line, special::ctaid); }},
          {"workitem", [](Line& line) { return read_id(line, special::tid); }}};
}

}  // namespace simulator::ptx
