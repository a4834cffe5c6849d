#include "runtime/drivers/gpu/moves.hpp"

#include <cstring>

namespace tessera::detail {
namespace {

using Levels = std::span<const BlockMove::Level>;
using BufferName = std::pair<int64_t, int64_t>;

constexpr int64_t widest_word = 16;  ///< All buffers are aligned to it.
constexpr int64_t most_tasks = most_threads_in_row / block_threads;

// A task takes a while to find its block, so in a large launch each thread moves several words.
constexpr int64_t words_of_busy_thread = 4;
constexpr int64_t enough_threads = 1 << 16;  ///< To fill a GPU. Beyond them, more words share a read of the table.

/// A block, with its sizes still in elements.
struct Combined {
  Block block;
  std::vector<Words> terms;
  std::vector<Words> further_targets;
};

static_assert(2 * Move::most_members_of_shared <= std::min<int64_t>(block_terms, block_buffers));

bool has_same_places(const Combined& a, const Combined& b) {
  return std::ranges::equal(a.block.counts, b.block.counts) &&
         std::memcmp(&a.block.target, &b.block.target, sizeof(Words)) == 0;
}

/// Takes the rows in the widest words that keep them aligned.
void widen(Combined& combined) {
  Block& block = combined.block;
  std::vector<Words*> sides{&block.target};
  for (Words& term : combined.terms) sides.push_back(&term);
  for (Words& target : combined.further_targets) sides.push_back(&target);
  const int64_t row = block.counts[0] * block.element_bytes;
  int64_t offsets = row | widest_word;
  for (const Words* side : sides) {
    if (side->strides[0] != block.element_bytes) return;
    offsets |= side->offset;
    for (int level = 1; level < block_levels; ++level) offsets |= block.counts[level] > 1 ? side->strides[level] : 0;
  }
  block.word_bytes = 1 << std::countr_zero(static_cast<std::uint64_t>(offsets));
  block.counts[0] = row / block.word_bytes;
  for (Words* side : sides) side->strides[0] = block.word_bytes;
}

template <class T>
void append_bytes(std::string& bytes, std::span<const T> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

Block empty_block(const Move& move) {
  const DType dtype = move.part.move.dtype();
  const Reduction reduction = dtype == i1 && move.reduction == Reduction::sum ? Reduction::max : move.reduction;
  const auto bytes = static_cast<int>(element_bytes(dtype));
  std::uint64_t fill = low_word(move.fill);
  for (int width = 8 * bytes; width < 64; width *= 2) fill |= fill << width;
  return {.fill = fill,
          .word_bytes = bytes,
          .element_bytes = bytes,
          .action = block_sum + static_cast<int>(reduction),
          .kind = dtype == bf16      ? block_bfloat
                  : is_float(dtype)  ? block_float
                  : is_signed(dtype) ? block_signed
                                     : block_unsigned};
}

/// Gathers the blocks of one receiver into launches.
class LaunchPlanner {
public:
  LaunchPlanner(int64_t receiver, std::string& table, std::vector<MoveLaunch>& launches)
      : receiver_(receiver), table_(table), launches_(launches) {}

  void add(const Move& move) {
    for (int64_t n = 0; n < move.series.count; ++n)
      add(move, n, move.part.move.levels(), move.part.to + n * move.series.to, move.part.from + n * move.series.from);
  }

  void end_launch() {
    if (blocks_.empty()) return;
    int64_t words = 0;
    for (Combined& combined : blocks_) {
      widen(combined);
      combined.block.terms = static_cast<int>(combined.terms.size());
      combined.block.further_targets = static_cast<int>(combined.further_targets.size());
      combined.block.words = product({std::begin(combined.block.counts), std::end(combined.block.counts)});
      words += combined.block.words;
    }
    const int64_t words_of_thread = std::max(std::clamp<int64_t>(words / enough_threads, 1, words_of_busy_thread),
                                             ceil_div(2 * words, most_threads_in_row));

    std::vector<BlockEntry> entries{{0, static_cast<int>(blocks_.size() + 1)}};
    std::string described;
    for (const auto& [block, terms, further_targets] : blocks_) {
      append_bytes(described, std::span(&block, 1));
      append_bytes(described, std::span(terms));
      append_bytes(described, std::span(further_targets));
      entries.push_back(
          {entries.back().first_task + static_cast<int>(ceil_div(block.words, words_of_thread * block_threads)),
           entries[0].start + static_cast<int>(described.size() / sizeof(int64_t))});
    }
    launches_.push_back({receiver_,
                         std::exchange(buffers_, {}),
                         std::ssize(table_),
                         entries.back().first_task,
                         {static_cast<int>(blocks_.size()), static_cast<int>(words_of_thread)}});
    append_bytes(table_, std::span<const BlockEntry>(entries));
    table_ += described;
    blocks_.clear();
  }

private:
  void add(const Move& move, int64_t n, Levels levels, int64_t to, int64_t from) {
    if (levels.size() > block_levels) {
      for (int64_t k = 0; k < levels[0].count; ++k)
        add(move, n, levels.subspan(1), to + k * levels[0].to, from + k * levels[0].from);
      return;
    }
    const auto words_at = [&](BufferName buffer, int64_t offset, int64_t BlockMove::Level::* side) {
      if (!contains(buffers_, buffer)) buffers_.push_back(buffer);
      Words words{index_of(buffers_, buffer), offset};
      for (std::size_t k = 0; k < levels.size(); ++k) words.strides[k] = levels[levels.size() - 1 - k].*side;
      return words;
    };
    const auto fresh_block = [&] {
      Combined combined{empty_block(move)};
      for (std::size_t k = 0; k < block_levels; ++k)
        combined.block.counts[k] = k < levels.size() ? levels[levels.size() - 1 - k].count : 1;
      combined.block.target = words_at({receiver_, move.to}, to, &BlockMove::Level::to);
      return combined;
    };

    for (std::size_t sender = 0; sender < std::max<std::size_t>(move.senders.size(), 1); ++sender) {
      const BufferName source{move.senders.empty() ? receiver_ : move.senders[sender] + n * move.series.sender,
                              move.senders.empty() ? move.to : move.from};
      if (!has_room_for({{receiver_, move.to}, source})) end_launch();
      if (!move.onto && sender == 0) blocks_.push_back(fresh_block());
      else if (!can_extend_last(fresh_block())) start_from_target(fresh_block);
      if (move.senders.empty()) continue;
      blocks_.back().block.action = empty_block(move).action;
      blocks_.back().terms.push_back(words_at(source, from, &BlockMove::Level::from));
    }
    for (const int64_t sharer : move.sharers)
      blocks_.back().further_targets.push_back(words_at({sharer, move.to}, to, &BlockMove::Level::to));
  }

  bool has_room_for(const std::vector<BufferName>& names) const {
    const auto added = std::ranges::count_if(names, [&](BufferName any) { return !contains(buffers_, any); });
    return std::ssize(buffers_) + added <= block_buffers && std::ssize(blocks_) < most_tasks / 2;
  }

  bool can_extend_last(const Combined& next) const {
    if (blocks_.empty() || !has_same_places(blocks_.back(), next)) return false;
    const std::size_t terms = blocks_.back().terms.size();
    return terms == 1 || (terms > 1 && terms < block_terms && blocks_.back().block.action == next.block.action);
  }

  /// Adds a block whose first term is what its target holds, after any block that may write that.
  void start_from_target(const std::function<Combined()>& fresh_block) {
    const Words target = fresh_block().block.target;
    const auto may_meet = [&](const Combined& any) {
      return any.block.target.buffer == target.buffer && any.block.target.offset == target.offset;
    };
    if (std::ranges::any_of(blocks_, may_meet)) end_launch();
    Combined& combined = blocks_.emplace_back(fresh_block());
    combined.terms = {combined.block.target};
  }

  int64_t receiver_;
  std::string& table_;
  std::vector<MoveLaunch>& launches_;
  std::vector<BufferName> buffers_;
  std::vector<Combined> blocks_;
};

}  // namespace

std::vector<MoveLaunch> plan_move_launches(const MoveSet& set, std::map<int64_t, std::string>& tables) {
  std::vector<MoveLaunch> launches;
  std::map<int64_t, LaunchPlanner> planners;
  for (const Move& move : set.moves)
    planners.try_emplace(move.receiver, move.receiver, tables[move.receiver], launches).first->second.add(move);
  for (auto& [receiver, planner] : planners) planner.end_launch();
  return launches;
}

void MoveLaunch::queue(GpuStream& stream, void* function, const BufferTables& tables,
                       std::byte* tables_of_moves) const {
  std::array<void*, block_buffers + 1> addresses{};
  addresses.fill(tables_of_moves + table);
  for (std::size_t n = 0; n < buffers.size(); ++n) addresses.at(n) = tables[buffers[n].first][buffers[n].second];
  stream.launch({function, tasks, 1, block_threads, addresses, std::as_bytes(std::span(&sizes, 1))});
}

}  // namespace tessera::detail
