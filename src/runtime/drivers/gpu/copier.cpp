#include "runtime/drivers/gpu/copier.hpp"

namespace tessera::detail {

Copier::Copier(const Cards& cards, std::size_t card) : gpu_(*cards.all[card].gpu), users_(cards.users_stream(card)) {
  for (Lane& lane : lanes_) lane.stream = gpu_.make_stream();
}

void Copier::run(std::size_t lanes, const std::function<void()>& work) {
  const std::scoped_lock lock(mutex_);
  const std::span used = std::span(lanes_).first(std::min(lanes, lanes_.size()));
  FirstFailure failure;
  failure.attempt([&] {
    for (const Lane& lane : used) {
      if (users_) lane.stream->follow(*users_);
    }
    work();
  });
  for (const Lane& lane : used) failure.attempt([&] { lane.stream->finish(); });
  failure.rethrow();
}

std::byte* Copier::memory_of(Lane& lane) {
  if (!lane.memory) lane.memory = gpu_.allocate_staging(part_bytes);
  return lane.memory.get();
}

void Copier::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) run(1, [&] { lanes_[0].stream->copy(to, from, bytes); });
}

void Copier::clear(void* to, int64_t bytes) {
  if (bytes > 0) run(1, [&] { lanes_[0].stream->clear(to, bytes); });
}

void Copier::upload(std::byte* to, std::span<const Interval> parts, const Use& fill) {
  run(parts.size(), [&] {
    for (std::size_t n = 0; n < parts.size(); ++n) {
      Lane& lane = lane_of(n);
      if (n >= lanes_.size()) lane.stream->finish();
      fill(n, memory_of(lane));
      lane.stream->copy(to + parts[n].begin, memory_of(lane), parts[n].size());
    }
  });
}

void Copier::download(const std::byte* from, std::span<const Interval> parts, const Use& read) {
  const auto fetch = [&](std::size_t n) {
    if (n < parts.size()) lane_of(n).stream->copy(memory_of(lane_of(n)), from + parts[n].begin, parts[n].size());
  };
  run(parts.size(), [&] {
    fetch(0);
    for (std::size_t n = 0; n < parts.size(); ++n) {
      fetch(n + 1);
      lane_of(n).stream->finish();
      read(n, memory_of(lane_of(n)));
    }
  });
}

}  // namespace tessera::detail
