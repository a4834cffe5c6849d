#pragma once

#include <map>

#include "simulator/gpu/stream.hpp"

namespace simulator {

/// The work and the events of the streams of one graph, in the order in which they were queued. A stream joins by
/// waiting for an event of the capture.
class Capture {
public:
  explicit Capture(Stream& origin) { lane_of(origin); }

  void add_work(Stream& stream, Stream::Work work);
  /// Returns the position of the mark.
  int64_t add_mark(Stream& stream);
  void add_wait(Stream& stream, int64_t position);

  bool is_open() const { return !members_.empty(); }
  bool has_origin(const Stream& stream) const { return is_open() && members_[0].get() == &stream; }
  /// Lets its streams go. Returns whether the origin comes after the work of all.
  bool close();

  /// Whether its graph could take the arguments of the other's.
  bool has_shape_of(const Capture& other) const { return entries_.size() == other.entries_.size(); }

  /// The streams that stand in for all but the origin.
  std::vector<std::shared_ptr<Stream>> make_lanes() const;
  void replay(Stream& origin, const std::vector<std::shared_ptr<Stream>>& lanes) const;

private:
  struct Entry {
    std::size_t lane = 0;
    std::optional<Stream::Work> work{};
    std::optional<int64_t> awaited{};  ///< With neither, it is a mark.
  };

  /// For each lane, how much of its work comes before.
  using Progress = std::map<std::size_t, int64_t>;

  std::size_t lane_of(Stream& stream);

  std::vector<std::shared_ptr<Stream>> members_;
  std::vector<int> gpus_;
  std::vector<Entry> entries_;
  std::vector<Progress> lanes_;
  std::map<int64_t, Progress> marks_;
};

}  // namespace simulator
