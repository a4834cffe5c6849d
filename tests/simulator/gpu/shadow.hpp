#pragma once

// What is remembered of each byte, to find races and reads of what was never written.

#include <vector>

#include "simulator/gpu/fault.hpp"

namespace simulator {

/// One clock serves all GPUs. It ticks whenever work starts or threads meet, and is never 0.
using Time = std::uint64_t;

/// Who has touched some memory, when and how.
struct Stamp {
  /// Accesses that nothing orders are merged into one stamp of their warp or block.
  enum class Who : std::uint8_t { thread, warp, block };
  enum class How : std::uint8_t { plain, atomic, async_copy, async_copy_in_flight };
  static constexpr int stream_bits = 12;

  Time time : 38;  ///< 0 if nobody has.
  std::uint64_t stream : stream_bits;
  std::uint64_t thread : 10;
  Who who : 2;
  How how : 2;

  explicit operator bool() const { return time != 0; }
};

struct Cell {
  Stamp write{};
  Stamp read{};
};

/// A cell for each run of bytes that has only ever been touched as a whole.
class Shadow {
public:
  Shadow(int64_t bytes, Cell all) : pages_(ceil_div(bytes, page_bytes), {page_shift, {all}}) {}

  /// Of an access that is aligned to its size.
  std::span<Cell> cells(int64_t offset, int bytes) {
    Page& page = pages_[offset >> page_shift];
    if (bytes >> page.shift == 0) page.refine(std::countr_zero(static_cast<unsigned>(bytes)));
    return {&page.cells[(offset & (page_bytes - 1)) >> page.shift], static_cast<std::size_t>(bytes >> page.shift)};
  }

  /// Visits the cells of any range, each with its bytes.
  void for_each(Interval range, const std::function<void(Cell&, Interval)>& visit);
  void set(Interval range, Cell value);
  /// Forgets all accesses, and keeps the cells for more of the same sizes.
  void clear();

private:
  static constexpr int page_shift = 12;
  static constexpr int64_t page_bytes = 1 << page_shift;

  struct Page {
    int shift;  ///< Each cell stands for 2 to this power bytes.
    std::vector<Cell> cells;

    void refine(int finer);
  };

  std::vector<Page> pages_;
};

/// For each stream, the time up to which its work is known to have ended.
class Horizon {
public:
  bool includes(Stamp stamp) const { return stamp.stream < ends_.size() && stamp.time <= ends_[stamp.stream]; }
  void advance(std::size_t stream, Time time);
  void join(const Horizon& other);

private:
  std::vector<Time> ends_;
};

}  // namespace simulator
