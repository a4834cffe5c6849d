#pragma once

#include <span>

#include <tessera/core/scalar.hpp>

namespace tessera::detail {

/// Copies, fills or combines a strided block. All data moves by it, outside kernels; a GPU driver reads its levels.
class BlockMove {
public:
  /// Strides are in elements. Complex numbers move as their parts. Requires: the type is not packed.
  BlockMove(DType dtype, const Dims& counts, const Dims& to_strides, const Dims& from_strides);

  /// Strides are in bytes.
  struct Level {
    int64_t count = 1;
    int64_t to = 0;
    int64_t from = 0;
    bool operator==(const Level&) const = default;
  };

  DType dtype() const { return dtype_; }
  const std::vector<Level>& levels() const { return levels_; }
  int64_t bytes() const;

  /// Its two halves, through a buffer with no gaps.
  BlockMove to_dense() const { return with_dense(&Level::to); }
  BlockMove from_dense() const { return with_dense(&Level::from); }
  /// Equal for moves whose `to_dense` is the same.
  Dims source_pattern() const;

  /// A move, and how many bytes from the starts of the whole it begins.
  struct Part;
  /// The same work in parts of about `bytes` each.
  std::vector<Part> split(int64_t bytes) const;

  /// With `streaming`, long rows bypass the cache.
  void copy(std::byte* to, const std::byte* from, bool streaming = false) const;
  void fill(std::byte* to, Bits bits) const;
  /// Stores the `reduction` of `to` and `from`.
  void combine(std::byte* to, const std::byte* from, Reduction reduction) const;
  /// Stores the `reduction` of two or more sources, which have the same strides, in their order.
  void combine(std::byte* to, std::span<const std::byte* const> sources, Reduction reduction,
               bool streaming = false) const;

private:
  BlockMove with_dense(int64_t Level::* side) const;

  template <class Visit>
  void for_each(std::size_t level, std::size_t end, int64_t to, int64_t from, const Visit& visit) const;

  DType dtype_;
  std::vector<Level> levels_;  ///< At least two, the innermost last.
};

struct BlockMove::Part {
  BlockMove move;
  int64_t to = 0;
  int64_t from = 0;
};

}  // namespace tessera::detail
