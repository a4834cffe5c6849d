#pragma once

#include "runtime/drivers/gpu/cards.hpp"

namespace tessera::detail {

/// A stream on each card. They meet by way of the first, and only as far as they are used.
class Streams {
public:
  explicit Streams(const Cards& cards) : mark_(cards.all[0].gpu->make_event()) {
    for (const Card& card : cards.all) lanes_.push_back({card.gpu->make_stream()});
  }

  GpuStream& first() { return *lanes_[0].stream; }

  /// The stream of a card, for more work.
  GpuStream& use(std::size_t card) {
    Lane& lane = lanes_[card];
    if (std::exchange(lane.is_behind, false)) lane.stream->wait_for(*mark_);
    lane.is_ahead = card > 0;
    return *lane.stream;
  }

  /// Whether it has work that the first does not wait for.
  bool is_ahead(std::size_t card) const { return lanes_[card].is_ahead; }

  /// The later work of the first comes after all work so far.
  void gather() {
    for (Lane& lane : lanes_) {
      if (std::exchange(lane.is_ahead, false)) first().follow(*lane.stream);
    }
  }

  /// The later work of all comes after that of the first so far.
  void spread() {
    if (lanes_.size() > 1) first().record(*mark_);
    for (Lane& lane : std::span(lanes_).subspan(1)) lane.is_behind = true;
  }

  void align() {
    gather();
    spread();
  }

  /// Memory may be freed after a failure, so this waits for all in any case.
  void finish(FirstFailure& failure) {
    for (const Lane& lane : lanes_) failure.attempt([&] { lane.stream->finish(); });
  }

  /// After a recording has been given up, with all that was queued in it.
  void forget() {
    for (Lane& lane : lanes_) lane.is_ahead = lane.is_behind = false;
  }

private:
  struct Lane {
    std::unique_ptr<GpuStream> stream;
    bool is_ahead = false;
    bool is_behind = false;  ///< It has yet to wait for the mark.
  };

  std::vector<Lane> lanes_;
  std::unique_ptr<GpuEvent> mark_;
};

}  // namespace tessera::detail
