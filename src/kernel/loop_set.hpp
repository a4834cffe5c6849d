#pragma once

#include <cstdint>

namespace tessera::detail {

/// Stands for a loop that a stage does not have.
inline constexpr std::int64_t no_loop = -1;

/// Some loops of one stage, by their numbers.
class LoopSet {
public:
  /// What a stage may have. The rest of a word is for the loops that its mapping adds.
  static constexpr std::int64_t most_loops = 56;
  /// No loop has this number, so only what depends on an accumulator changes along it.
  static constexpr std::int64_t accumulation = 63;

  LoopSet() = default;
  static LoopSet all() { return LoopSet(~std::uint64_t{0}); }

  bool has(std::int64_t loop) const { return loop != no_loop && (bits_ >> loop & 1) != 0; }
  bool is_within(LoopSet other) const { return (bits_ & ~other.bits_) == 0; }
  void add(std::int64_t loop) { bits_ |= std::uint64_t{1} << loop; }
  void add(LoopSet other) { bits_ |= other.bits_; }
  bool operator==(const LoopSet&) const = default;

private:
  explicit LoopSet(std::uint64_t bits) : bits_(bits) {}

  std::uint64_t bits_ = 0;
};

}  // namespace tessera::detail
