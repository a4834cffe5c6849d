#include "gpu/products/layout.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_written_out = 2048;  ///< The cost of a thread's part of a pack. A dearer one is a loop.
constexpr int64_t words_in_sector = 2;

/// The manuals' layouts of the sums. An MFMA is given its operands changed round, so that its rows are our columns.
std::vector<ThreadDigit> digits_of(const ThreadLayout& layout, int64_t rows, int64_t columns) {
  if (layout.unit == MatrixUnit::none) {
    return {{layout.across, column_loop, std::clamp<int64_t>(columns / layout.across, 1, longest_thread_run)},
            {layout.down, row_loop, std::min(rows / layout.down, longest_thread_run)}};
  }
  const std::vector<ThreadDigit> nvidia{{4, column_loop, 2}, {8, row_loop, 1}};
  const std::vector<ThreadDigit> amd{{16, row_loop, 1}, {4, column_loop, 4}};
  return joined(layout.unit == MatrixUnit::mfma ? amd : nvidia,
                {{layout.down, row_loop, fragment_side}, {layout.across, column_loop, columns / layout.across}});
}

/// The load from the largest array, or else the store.
MemoryAccess leading_access(const Stage& pack) {
  const auto reach = [&](const MemoryAccess& any) {
    return any.writes ? 0 : range_of(*any.address, pack.exprs).size();
  };
  return std::ranges::max(accesses(pack), std::less(), reach);
}

int64_t contiguous_loop(const Stage& pack, const Affine& address) {
  for (int64_t loop = 0; loop < std::ssize(pack.loops); ++loop) {
    if (pack.stride(address, loop) == 1) return loop;
  }
  return no_loop;
}

}  // namespace

void spread_over_tile(Stage& stage, const ThreadLayout& layout) {
  const int64_t columns = stage.loops[column_loop].extent;
  Mapping mapping{.order = sequence(std::ssize(stage.loops)), .vector = column_loop};
  mapping.spread = digits_of(layout, stage.loops[row_loop].extent, columns);
  if (stage.kind == Stage::Kind::product) mapping.unit = layout.unit;
  if (stage.kind == Stage::Kind::map) mapping.lanes = word_lanes(stage, column_loop);
  std::erase_if(mapping.spread, [](const ThreadDigit& digit) { return digit.extent == 1; });
  for (ThreadDigit& digit : mapping.spread) {
    if (digit.loop == column_loop && columns == 1) digit = {digit.extent};
    if (digit.loop == column_loop) mapping.lanes = std::gcd(mapping.lanes, digit.stride);
  }
  stage.mapping = std::move(mapping);
}

void spread_over_words(Stage& pack, int64_t threads) {
  const MemoryAccess source = leading_access(pack);
  const int64_t stored_along = contiguous_loop(pack, pack.stores[0].address);
  const int64_t loaded_along = contiguous_loop(pack, *source.address);
  const int64_t along = loaded_along != no_loop ? loaded_along : stored_along;
  if (along == no_loop) return;
  Mapping& mapping = pack.mapping;
  mapping.order = joined(other_dims(std::ssize(pack.loops), {along}), {along});
  mapping.vector = along;
  if (pack.volume() / threads * pack.cost() > most_written_out) {
    mapping.lanes = word_lanes(pack, along);
    return;
  }

  mapping.lanes = std::gcd(loaded_lanes(pack, along), elements_in(source.dtype, word_bytes));
  Dims left = mapped(pack.loops, &StageLoop::extent);
  left[along] /= mapping.lanes;
  const auto add_digit = [&](int64_t loop, int64_t most) {
    const int64_t extent = std::gcd(left[loop], most);
    if (extent > 1) mapping.spread.push_back({extent, loop, pack.loops[loop].extent / left[loop]});
    left[loop] /= extent;
    threads /= extent;
  };
  // The words of a pack that transposes go to one bank, unless they are for different places in a line.
  const bool transposes_words = along != stored_along && mapping.lanes > 1;
  add_digit(along, transposes_words ? words_in_sector : threads);
  for (const int64_t loop : mapping.order) add_digit(loop, threads);
  if (threads > 1) mapping.spread.push_back({threads});
}

void spread_over_first_half(Stage& pack) {
  std::vector<ThreadDigit>& digits = pack.mapping.spread;
  digits.back().extent /= 2;
  if (digits.back().extent == 1) digits.pop_back();
  digits.push_back({.extent = 2});
}

}  // namespace tessera::detail
