#pragma once

#include <mutex>

#include "runtime/drivers/gpu/cards.hpp"
#include "runtime/drivers/staging.hpp"

namespace tessera::detail {

/// Writes and reads the memory of one GPU outside calls. Its functions return when the work has ended.
class Copier final : public Staging {
public:
  Copier(const Cards& cards, std::size_t card);

  void copy(void* to, const void* from, int64_t bytes);
  void clear(void* to, int64_t bytes);
  void upload(std::byte* to, std::span<const Interval> parts, const Use& fill) override;
  void download(const std::byte* from, std::span<const Interval> parts, const Use& read) override;

private:
  /// Staging memory, and the stream that copies it. Two take the parts in turn.
  struct Lane {
    std::unique_ptr<GpuStream> stream;
    std::shared_ptr<std::byte> memory;
  };

  /// Runs `work`, which may use the first `lanes`, after the user's streams, and waits for what it queues.
  void run(std::size_t lanes, const std::function<void()>& work);
  std::byte* memory_of(Lane& lane);
  Lane& lane_of(std::size_t part) { return lanes_.at(part % lanes_.size()); }

  Gpu& gpu_;
  std::unique_ptr<GpuStream> users_;
  std::mutex mutex_;
  std::array<Lane, 2> lanes_;
};

}  // namespace tessera::detail
