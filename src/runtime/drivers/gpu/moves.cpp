#include "runtime/drivers/gpu/moves.hpp"

#include "runtime/drivers/gpu/block.h"

namespace tessera::detail {
namespace {

using Levels = std::span<const BlockMove::Level>;

/// Copies rows in the widest words that keep them aligned.
void widen(Block& block, const std::byte* to, const std::byte* from) {
  if (block.action != block_copy || block.to[0] != block.bytes || block.from[0] != block.bytes) return;
  const int64_t row = block.counts[0] * block.bytes;
  auto offsets = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from));
  for (int level = 1; level < block_levels; ++level)
    offsets |= block.counts[level] > 1 ? block.to[level] | block.from[level] : 0;
  block.bytes = 1 << std::countr_zero(static_cast<std::uint64_t>(offsets | row | 16));
  block.to[0] = block.from[0] = block.bytes;
  block.counts[0] = row / block.bytes;
}

void queue_block(GpuStream& stream, void* function, Block block, Levels levels, std::byte* to, std::byte* from) {
  constexpr int64_t threads = 256;
  if (levels.size() > block_levels) {
    for (int64_t n = 0; n < levels[0].count; ++n)
      queue_block(stream, function, block, levels.subspan(1), to + n * levels[0].to, from + n * levels[0].from);
    return;
  }
  for (std::size_t n = 0; n < block_levels; ++n) {
    const BlockMove::Level level = n < levels.size() ? levels[levels.size() - 1 - n] : BlockMove::Level{};
    std::tie(block.counts[n], block.to[n], block.from[n]) = std::tie(level.count, level.to, level.from);
  }
  widen(block, to, from);
  block.total = std::accumulate(std::begin(block.counts), std::end(block.counts), int64_t{1}, std::multiplies{});
  const std::array<void*, 2> addresses{to, from};
  for (block.first = 0; block.first < block.total; block.first += most_threads_in_row) {
    const int64_t blocks = ceil_div(std::min(block.total - block.first, most_threads_in_row), threads);
    stream.launch({function, blocks, 1, threads, addresses, std::as_bytes(std::span(&block, 1))});
  }
}

}  // namespace

void queue_move(GpuStream& stream, void* function, const Move& move, const BufferTables& tables) {
  const DType dtype = move.part.move.dtype();
  const Reduction reduction = dtype == i1 && move.reduction == Reduction::sum ? Reduction::max : move.reduction;
  Block block{.fill = low_word(move.fill),
              .bytes = static_cast<int>(element_bytes(dtype)),
              .action = block_fill,
              .kind = dtype == bf16      ? block_bfloat
                      : is_float(dtype)  ? block_float
                      : is_signed(dtype) ? block_signed
                                         : block_unsigned};
  const Levels levels = move.part.move.levels();
  for (int64_t n = 0; n < move.series.count; ++n) {
    std::byte* to = move.target(tables, n);
    if (move.senders.empty()) queue_block(stream, function, block, levels, to, to);
    for (std::size_t sender = 0; sender < move.senders.size(); ++sender) {
      block.action = move.onto || sender > 0 ? block_sum + static_cast<int>(reduction) : int{block_copy};
      queue_block(stream, function, block, levels, to, move.source(tables, n, sender));
    }
  }
}

}  // namespace tessera::detail
