#pragma once

#include <functional>
#include <span>

#include <tessera/core/box.hpp>

namespace tessera::detail {

/// Pinned host memory through which a GPU's memory is written and read, part by part: the host works on one part while
/// another is on the bus. Its functions return when all parts are across. Several threads may call them.
class Staging {
public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  virtual ~Staging() = default;

  /// Long enough to hide the cost of a call, and short enough to stay in the host's cache.
  static constexpr int64_t part_bytes = int64_t{4} << 20;

  /// Fills or reads the host's copy of a part.
  using Use = std::function<void(std::size_t part, std::byte* data)>;

  /// `parts` are ranges of bytes of the GPU's buffer, none longer than `part_bytes`.
  virtual void upload(std::byte* to, std::span<const Interval> parts, const Use& fill) = 0;
  virtual void download(const std::byte* from, std::span<const Interval> parts, const Use& read) = 0;
};

}  // namespace tessera::detail
