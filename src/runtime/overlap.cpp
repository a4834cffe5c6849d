#include "runtime/overlap.hpp"

namespace tessera::detail {
namespace {

bool share_memory(const Buffer& a, const Buffer& b) {
  if (a.kind != Buffer::Kind::temporary || b.kind != a.kind) return &a == &b;
  return a.memory == b.memory &&
         intersect({a.index, a.index + a.bytes}, Interval{b.index, b.index + b.bytes}).size() > 0;
}

bool can_pass(const Step& slow, const Step& other, const std::vector<Buffer>& buffers) {
  bool independent = std::holds_alternative<Launch>(other.action) || std::holds_alternative<Copy>(other.action);
  for_each_buffer(slow, [&](int64_t mine, bool writes) {
    for_each_buffer(other, [&](int64_t theirs, bool also_writes) {
      independent = independent && !((writes || also_writes) && share_memory(buffers[mine], buffers[theirs]));
    });
  });
  return independent;
}

}  // namespace

std::vector<Turn> overlapped(const std::vector<Step>& steps, const std::vector<Buffer>& buffers,
                             const std::vector<bool>& slow) {
  std::vector<Turn> turns;
  for (std::size_t n = 0; n < steps.size(); ++n) {
    auto place = turns.end();
    while (slow[n] && place != turns.begin() && can_pass(steps[n], steps[place[-1].step], buffers)) --place;
    turns.insert(place, {n});
  }
  for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
    if (!slow[turn->step]) continue;
    const auto needs = std::find_if_not(turn + 1, turns.end(), [&](const Turn& later) {
      return can_pass(steps[turn->step], steps[later.step], buffers);
    });
    turn->aside = needs != turn + 1;
    if (turn->aside && needs != turns.end()) needs->waits = true;
  }
  return turns;
}

}  // namespace tessera::detail
