#include "codegen/swizzle.hpp"
#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

bool overlap(Interval a, Interval b) { return a.begin < b.end && b.begin < a.end; }

Interval place_of(const KernelBuffer& buffer, int64_t offset) {
  return {offset, offset + round_up(buffer.bytes(), word_bytes)};
}

/// For each local buffer, the statements of the kernel's body from its first use to its last.
std::map<int64_t, Interval> lifetimes_of(const Kernel& kernel) {
  std::map<int64_t, Interval> lives;
  for (int64_t at = 0; at < std::ssize(kernel.body); ++at) {
    for (const auto& [buffer, access] : uses_of(kernel.body[at])) {
      if (kernel.buffers[buffer].space == Space::local) lives.try_emplace(buffer, at, at).first->second.end = at + 1;
    }
  }
  return lives;
}

int64_t first_fit(const KernelBuffer& buffer, std::vector<Interval> taken) {
  std::ranges::sort(taken, std::less(), &Interval::begin);
  int64_t offset = 0;
  for (const Interval other : taken) {
    if (overlap(other, place_of(buffer, offset)))
      offset = round_up(other.end, buffer.line > 0 ? Swizzle::alignment : word_bytes);
  }
  return offset;
}

}  // namespace

void place_shared_memory(Kernel& kernel) {
  std::vector<KernelBuffer>& buffers = kernel.buffers;
  if (std::ranges::none_of(buffers, [](const KernelBuffer& buffer) { return buffer.line > 0; })) return;
  const std::map<int64_t, Interval> lives = lifetimes_of(kernel);

  // Matrices come first, so that their alignment leaves no gaps.
  std::map<int64_t, Interval> places;
  const Dims numbers = mapped(lives, [](const auto& life) { return life.first; });
  for (const int64_t number : sorted_by(numbers, [&](int64_t any) { return -buffers[any].line; })) {
    std::vector<Interval> taken;
    for (const auto& [other, place] : places) {
      if (overlap(lives.at(other), lives.at(number))) taken.push_back(place);
    }
    const int64_t offset = first_fit(buffers[number], taken);
    buffers[number].offset = offset;
    places[number] = place_of(buffers[number], offset);
  }

  // The threads meet between the last use of some memory and its first by another buffer.
  int64_t last_sync = -1;
  for (int64_t at = 0; Statement& statement : std::exchange(kernel.body, {})) {
    const auto takes_over = [&](int64_t heir) {
      return lives.at(heir).begin == at && std::ranges::any_of(numbers, [&](int64_t old) {
               const int64_t end = lives.at(old).end;
               return end > last_sync && end <= at && overlap(places.at(old), places.at(heir));
             });
    };
    const bool needs_sync = std::ranges::any_of(numbers, takes_over);
    if (needs_sync) kernel.body.emplace_back(Sync{});
    if (needs_sync || std::holds_alternative<Sync>(statement)) last_sync = at;
    kernel.body.push_back(std::move(statement));
    ++at;
  }
}

int64_t placed_shared_bytes(const Kernel& kernel) {
  int64_t bytes = 0;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.offset) bytes = std::max(bytes, place_of(buffer, *buffer.offset).end);
  }
  return bytes;
}

}  // namespace tessera::detail
