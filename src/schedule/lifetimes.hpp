#pragma once

#include "image/script.hpp"

namespace tessera::detail {

/// When each buffer holds something. Time counts steps, with all blocks written out inside the steps that run them.
class Lifetimes {
public:
  explicit Lifetimes(const Script& script);

  Interval of(int64_t buffer) const { return lives_[buffer]; }
  /// When each step of a block starts.
  const Dims& starts(int64_t block) const { return starts_[block]; }
  int64_t end() const { return now_; }

private:
  Dims visit(const Script& script, int64_t block);

  std::vector<Interval> lives_;
  std::vector<Dims> starts_;
  int64_t now_ = 0;
};

/// The room that the temporaries take at each time.
Dims live_bytes(const Script& script, const Lifetimes& lifetimes);

/// What a buffer takes of an arena.
inline int64_t room_of(const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::temporary ? round_up(buffer.bytes, buffer_alignment) : 0;
}

}  // namespace tessera::detail
