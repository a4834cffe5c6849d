// Loads and stores.

#include "simulator/ptx/ops/access.hpp"

namespace simulator::ptx {
namespace {

/// Calls `use` with an integer of the type's size, so that copies have a constant length.
template <class UseWord>
Instruction by_size(Type type, const UseWord& use) {
  switch (type.bytes()) {
    case 1: return use(std::uint8_t{});
    case 2: return use(std::uint16_t{});
    case 4: return use(std::uint32_t{});
    default: return use(std::uint64_t{});
  }
}

template <class Word>
void load_lanes(const Access& access, Warp& warp, Mask lanes) {
  access.run(warp, lanes, Use::read_with_gaps, [&](int lane, const std::byte* data) {
    for (const Reg reg : access.regs) {
      Word word;
      std::memcpy(&word, data, sizeof word);
      warp[reg][lane] = access.type.is_signed() ? access.type.extend(word) : word;
      data += sizeof word;
    }
  });
}

/// All lanes get the same parameter, so one loads it.
template <class Word>
void load_parameter(const Access& access, Warp& warp, Mask lanes) {
  const int first = std::countr_zero(lanes);
  load_lanes<Word>(access, warp, Mask{1} << first);
  for (const Reg reg : access.regs) warp.for_each(lanes, [&](int lane) { warp[reg][lane] = warp[reg][first]; });
}

Instruction load(Line& line) {
  const Access access(line, 1, 0);
  const Operand& place = line.operand(1);
  const bool is_parameter = !place.reg && window::of(place.literal.bits) == window::parameters;
  return by_size(access.type, [&]<class Word>(Word) -> Instruction {
    return {std::bind_front(is_parameter ? load_parameter<Word> : load_lanes<Word>, access)};
  });
}

Instruction store(Line& line) {
  const Access access(line, 0, 1);
  return by_size(access.type, [&]<class Word>(Word) -> Instruction {
    return {[=](Warp& warp, Mask lanes) {
      access.run(warp, lanes, Use::write, [&](int lane, std::byte* data) {
        for (const Reg reg : access.regs) {
          std::memcpy(data, &warp[reg][lane], sizeof(Word));
          data += sizeof(Word);
        }
      });
    }};
  });
}

}  // namespace

Decoders memory_ops() { return {{"ld", load}, {"st", store}}; }

}  // namespace simulator::ptx
