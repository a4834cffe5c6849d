#include "simulator/gpu/capture.hpp"

namespace simulator {

std::size_t Capture::lane_of(Stream& stream) {
  const auto found = std::ranges::find(members_, &stream, &std::shared_ptr<Stream>::get);
  if (found != members_.end()) return found - members_.begin();
  members_.push_back(stream.shared_from_this());
  gpus_.push_back(stream.gpu);
  lanes_.emplace_back();
  return members_.size() - 1;
}

void Capture::add_work(Stream& stream, Stream::Work work) {
  const std::size_t lane = lane_of(stream);
  ++lanes_[lane][lane];
  entries_.push_back({lane, std::move(work)});
}

int64_t Capture::add_mark(Stream& stream) {
  entries_.push_back({lane_of(stream)});
  marks_[std::ssize(entries_) - 1] = lanes_[entries_.back().lane];
  return std::ssize(entries_) - 1;
}

void Capture::add_wait(Stream& stream, int64_t position) {
  const std::size_t lane = lane_of(stream);
  for (const auto& [other, done] : marks_.at(position)) lanes_[lane][other] = std::max(lanes_[lane][other], done);
  entries_.push_back({.lane = lane, .awaited = position});
}

bool Capture::close() {
  bool is_joined = true;
  for (std::size_t lane = 0; lane < lanes_.size(); ++lane)
    is_joined = is_joined && lanes_[0][lane] == lanes_[lane][lane];
  for (const std::shared_ptr<Stream>& member : std::exchange(members_, {})) member->capture.reset();
  return is_joined;
}

std::vector<std::shared_ptr<Stream>> Capture::make_lanes() const {
  std::vector<std::shared_ptr<Stream>> lanes;
  for (const int gpu : std::span(gpus_).subspan(1)) lanes.emplace_back(std::make_shared<Stream>())->gpu = gpu;
  return lanes;
}

void Capture::replay(Stream& origin, const std::vector<std::shared_ptr<Stream>>& lanes) const {
  std::map<int64_t, Stream::Mark> marks;
  for (int64_t position = 0; const Entry& entry : entries_) {
    Stream& stream = entry.lane == 0 ? origin : *lanes[entry.lane - 1];
    if (entry.work) stream.queue(*entry.work);
    else if (entry.awaited) stream.wait_for(marks.at(*entry.awaited));
    else marks[position] = stream.mark();
    ++position;
  }
  for (const std::shared_ptr<Stream>& lane : lanes) origin.wait_for(lane->mark());
}

}  // namespace simulator
