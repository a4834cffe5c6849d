#include "passes/lower/lower.hpp"

namespace tessera::detail {
namespace {

/// The steps during which each buffer holds something, with all blocks written out in order.
class Lifetimes {
public:
  explicit Lifetimes(const Script& script) : lives(script.buffers.size(), {INT64_MAX, 0}) { visit(script, 0); }

  std::vector<Interval> lives;

private:
  /// Returns the buffers that the block uses.
  Dims visit(const Script& script, int64_t block) {
    Dims used;
    for (const Step& step : script.blocks[block]) {
      const int64_t start = now_++;
      Dims here;
      for_each_buffer(step, [&](int64_t buffer, bool /*writes*/) { here.push_back(buffer); });
      for (const int64_t buffer : here) lives[buffer].begin = std::min(lives[buffer].begin, start);
      for (const int64_t inner : blocks_of(step)) here = joined(std::move(here), visit(script, inner));
      // What a loop or a branch finds already there is needed until it has ended, by some device if not by all.
      for (const int64_t buffer : here) {
        if (lives[buffer].begin <= start) lives[buffer].end = std::max(lives[buffer].end, now_);
      }
      used = joined(std::move(used), here);
    }
    return used;
  }

  int64_t now_ = 0;
};

/// Hands out the smallest gap that fits.
class Arena {
public:
  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end() && !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size) --best;
    const auto [offset, room] = best == gaps_.end() ? std::pair(size, int64_t{0}) : std::pair<int64_t, int64_t>(*best);
    gaps_.erase(offset);
    if (room > bytes) gaps_.emplace(offset + bytes, room - bytes);
    size = std::max(size, offset + bytes);
    if (size > 16 * limits::elements)
      throw Unsupported("the program's temporaries are too large: more than {} bytes", 16 * limits::elements);
    return offset;
  }

  void give(int64_t offset, int64_t bytes) {
    if (const auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
    const auto next = gaps_.lower_bound(offset);
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == offset)
      std::prev(next)->second += bytes;
    else gaps_.emplace(offset, bytes);
  }

  int64_t size = 0;

private:
  std::map<int64_t, int64_t> gaps_;
};

}  // namespace

void assign_buffers(Script& script) {
  const std::vector<Interval> lives = Lifetimes(script).lives;
  const auto room = [&](int64_t buffer) { return round_up(script.buffers[buffer].bytes, buffer_alignment); };
  // At each time, first the buffers that end, and then those that begin, the largest first.
  std::vector<std::tuple<int64_t, int64_t, int64_t>> events;
  for (int64_t buffer = 0; buffer < std::ssize(lives); ++buffer) {
    if (script.buffers[buffer].kind != Buffer::Kind::temporary || room(buffer) == 0) continue;
    events.emplace_back(lives[buffer].begin, -room(buffer), buffer);
    events.emplace_back(lives[buffer].end, INT64_MIN, buffer);
  }
  std::sort(events.begin(), events.end());
  std::array<Arena, 3> arenas;
  for (const auto& [time, order, number] : events) {
    Buffer& buffer = script.buffers[number];
    Arena& arena = arenas[static_cast<int>(buffer.memory)];
    if (order == INT64_MIN) arena.give(buffer.index, room(number));
    else buffer.index = arena.take(room(number));
  }
  script.arena_bytes = mapped(arenas, &Arena::size);
}

}  // namespace tessera::detail
