#include "runtime/drivers/block_move.hpp"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace tessera::detail {
namespace {

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class Action>
void with_word(DType dtype, const Action& action) {
  switch (element_bytes(dtype)) {
    case 1: return action(std::uint8_t{});
    case 2: return action(std::uint16_t{});
    case 4: return action(std::uint32_t{});
    default: return action(std::uint64_t{});
  }
}

constexpr int64_t line = 64;

/// Lines that a row covers only in part cannot be streamed, and a miss on one holds up all the stores behind it.
void fetch_ends(const std::byte* row, int64_t bytes) {
  for (const std::byte* end : {row, row + bytes}) {
    if (reinterpret_cast<std::uintptr_t>(end) % line != 0) __builtin_prefetch(end, 1);
  }
}

/// Writes a whole line past the cache, where the processor can.
void stream_line(std::byte* to, const std::byte* from) {
#ifdef __x86_64__
  for (int64_t n = 0; n < line; n += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + n), load<__m128i>(from + n));
#else
  std::memcpy(to, from, line);
#endif
}

/// It fetches `ahead` bytes further on as it goes, since the processor does not foresee the jump to the next row.
void stream_row(std::byte* to, const std::byte* from, int64_t bytes, int64_t ahead) {
  int64_t done = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to) % line));
  std::memcpy(to, from, done);
  for (; done + line <= bytes; done += line) {
    __builtin_prefetch(from + done + ahead, 0, 2);  // To the second level, which can have more lines on their way.
    stream_line(to + done, from + done);
  }
  std::memcpy(to + done, from + done, bytes - done);
}

void end_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

template <Reduction Kind, class T>
T combined(T a, T b) {
  // Integers wrap.
  using Wide = std::conditional_t<std::integral<T>, std::uint64_t, T>;
  if constexpr (Kind == Reduction::sum) return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  else if constexpr (Kind == Reduction::product) return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  else if (a == b) return std::signbit(a) == (Kind == Reduction::max) ? b : a;
  else return (Kind == Reduction::max ? a > b : a < b) || std::isnan(a) ? a : b;
}

/// One row of each of the result and the two operands, with their steps in bytes.
struct Rows {
  std::byte* to;
  const std::byte* a;
  const std::byte* b;
  int64_t to_step;
  int64_t a_step;
  int64_t b_step;
  int64_t count;
};
using CombineRows = void (*)(Rows);

template <Reduction Kind, class T>
void combine_rows(Rows rows) {
  const auto [to, a, b, to_step, a_step, b_step, count] = rows;
  constexpr int64_t size = sizeof(T);
  constexpr int64_t lanes = 64 / size;
  int64_t n = 0;
  for (; to_step == size && a_step == size && b_step == size && n + lanes <= count; n += lanes) {
    auto left = load<std::array<T, lanes>>(a + n * size);
    const auto right = load<std::array<T, lanes>>(b + n * size);
    for (int64_t lane = 0; lane < lanes; ++lane) left[lane] = combined<Kind>(left[lane], right[lane]);
    store(to + n * size, left);
  }
  for (; n < count; ++n) store(to + n * to_step, combined<Kind>(load<T>(a + n * a_step), load<T>(b + n * b_step)));
}

template <Reduction Kind, DType Half>
void combine_half_rows(Rows rows) {
  const auto wide = [](const std::byte* from) {
    return static_cast<float>(to_double(Half, load<std::uint16_t>(from)));
  };
  for (int64_t n = 0; n < rows.count; ++n)
    store(rows.to + n * rows.to_step,
          static_cast<std::uint16_t>(
              to_narrow_float(Half, combined<Kind>(wide(rows.a + n * rows.a_step), wide(rows.b + n * rows.b_step)))));
}

constexpr Reduction on_booleans(Reduction kind) { return kind == Reduction::sum ? Reduction::max : kind; }

/// In the order of `all_types`. The types after these are never unreduced, or move as their parts.
template <Reduction Kind>
constexpr std::array combiners{combine_rows<on_booleans(Kind), std::uint8_t>,
                               combine_rows<Kind, std::int8_t>,
                               combine_rows<Kind, std::int16_t>,
                               combine_rows<Kind, std::int32_t>,
                               combine_rows<Kind, std::int64_t>,
                               combine_rows<Kind, std::uint8_t>,
                               combine_rows<Kind, std::uint16_t>,
                               combine_rows<Kind, std::uint32_t>,
                               combine_rows<Kind, std::uint64_t>,
                               combine_half_rows<Kind, f16>,
                               combine_half_rows<Kind, bf16>,
                               combine_rows<Kind, float>,
                               combine_rows<Kind, double>};

static_assert(combiners<Reduction::sum>.size() == static_cast<std::size_t>(f8E4M3FN));

CombineRows combiner_for(Reduction reduction, DType dtype) {
  static constexpr std::array all{combiners<Reduction::sum>, combiners<Reduction::max>, combiners<Reduction::min>,
                                  combiners<Reduction::product>};
  return all[static_cast<int>(reduction)][static_cast<int>(dtype)];
}

/// Whole lines of the cache that are sums of several sources.
struct Lines {
  std::byte* to;
  std::span<const std::byte* const> sources;
  int64_t from;  ///< In each source.
  int64_t bytes;
  int64_t ahead;  ///< What is so far on is fetched.
  bool streaming;
};
using SumLines = void (*)(Lines);
constexpr int64_t summing_reach = 4096;

/// It reads all sources side by side, and writes each line once.
template <class T>
void sum_lines(Lines lines) {
  using Line = std::array<T, line / sizeof(T)>;
  const auto fetched = [&](const std::byte* from) {
    __builtin_prefetch(from + lines.ahead, 0, 2);
    return load<Line>(from);
  };
  for (int64_t done = 0; done < lines.bytes; done += line) {
    Line total = fetched(lines.sources[0] + lines.from + done);
    for (const std::byte* source : lines.sources.subspan(1)) {
      const Line more = fetched(source + lines.from + done);
      for (std::size_t lane = 0; lane < total.size(); ++lane) total[lane] += more[lane];
    }
    if (lines.streaming) stream_line(lines.to + done, reinterpret_cast<const std::byte*>(total.data()));
    else store(lines.to + done, total);
  }
}

SumLines summer_for(DType dtype) {
  if (dtype == f32) return sum_lines<float>;
  if (dtype == f64) return sum_lines<double>;
  if (dtype == i32 || dtype == u32) return sum_lines<std::uint32_t>;
  return nullptr;
}

}  // namespace

BlockMove::BlockMove(DType dtype, const Dims& counts, const Dims& to_strides, const Dims& from_strides)
    : dtype_(real_type(dtype)) {
  const int64_t size = element_bytes(dtype_);
  const int64_t step = element_bytes(dtype);
  std::vector<Level> levels;
  for (std::size_t d = 0; d < counts.size(); ++d) {
    if (counts[d] != 1) levels.push_back({counts[d], to_strides[d] * step, from_strides[d] * step});
  }
  if (is_complex(dtype)) levels.push_back({2, size, size});
  std::stable_sort(levels.begin(), levels.end(), [](Level a, Level b) { return std::abs(a.to) > std::abs(b.to); });
  for (const Level level : levels) {
    if (!levels_.empty() && levels_.back().to == level.to * level.count &&
        levels_.back().from == level.from * level.count)
      levels_.back() = {levels_.back().count * level.count, level.to, level.from};
    else levels_.push_back(level);
  }
  while (levels_.size() < 2) levels_.insert(levels_.begin(), {1, size, size});
  // In a transpose, the source's rows go next to the destination's, so that both can be walked in tiles.
  const auto rows = std::find_if(levels_.begin(), levels_.end() - 1, [&](Level level) { return level.from == size; });
  if (rows != levels_.end() - 1) std::rotate(rows, rows + 1, levels_.end() - 1);
}

int64_t BlockMove::bytes() const { return product(mapped(levels_, &Level::count)) * element_bytes(dtype_); }

BlockMove BlockMove::with_dense(int64_t Level::* side) const {
  BlockMove changed = *this;
  int64_t stride = element_bytes(dtype_);
  for (auto level = changed.levels_.rbegin(); level != changed.levels_.rend(); ++level)
    (*level).*side = std::exchange(stride, stride * level->count);
  return changed;
}

Dims BlockMove::source_pattern() const { return joined(mapped(levels_, &Level::count), mapped(levels_, &Level::from)); }

std::vector<BlockMove::Part> BlockMove::split(int64_t bytes) const {
  const int64_t total = this->bytes();
  const auto outer = std::find_if(levels_.begin(), levels_.end(), [](Level level) { return level.count > 1; });
  if (total <= 2 * bytes || outer == levels_.end()) return {{*this}};
  const bool transposes = outer + 2 == levels_.end() && outer->from == element_bytes(dtype_);
  const int64_t step = ceil_div(bytes, total / outer->count);
  const int64_t length = transposes || outer + 1 == levels_.end() ? round_up(step, 64) : step;
  std::vector<Part> parts;
  for (int64_t first = 0; first < outer->count; first += length) {
    BlockMove slab = *this;
    slab.levels_[outer - levels_.begin()].count = std::min(length, outer->count - first);
    for (Part& part : length == 1 ? slab.split(bytes) : std::vector<Part>{{slab}})
      parts.push_back({std::move(part.move), part.to + first * outer->to, part.from + first * outer->from});
  }
  return parts;
}

template <class Visit>
void BlockMove::for_each(std::size_t level, std::size_t end, int64_t to, int64_t from, const Visit& visit) const {
  if (level == end) return visit(to, from);
  const Level here = levels_[level];
  for (int64_t n = 0; n < here.count; ++n) for_each(level + 1, end, to + n * here.to, from + n * here.from, visit);
}

void BlockMove::copy(std::byte* to, const std::byte* from, bool streaming) const {
  const Level rows = levels_.end()[-2];
  const Level row = levels_.back();
  const int64_t size = element_bytes(dtype_);
  if (row.count == 0) return;
  if (row.to == size && row.from == size) {
    constexpr int64_t reach = 8192;
    constexpr int64_t long_row = 512;
    const int64_t length = row.count * size;
    for_each(0, levels_.size() - 1, 0, 0, [&](int64_t i, int64_t j) {
      if (streaming) fetch_ends(to + i + (length >= long_row ? 1 : 8) * rows.to, length);
      if (streaming && length >= long_row)
        stream_row(to + i, from + j, length, length <= 2 * reach ? ceil_div(reach, length) * rows.from : reach);
      else std::memcpy(to + i, from + j, length);
    });
    if (streaming) end_streaming();
    return;
  }
  with_word(dtype_, [&]<class Word>(Word /*type*/) {
    const int64_t tile = rows.from == size ? 16 : row.count;
    for_each(0, levels_.size() - 2, 0, 0, [&](int64_t i, int64_t j) {
      for (int64_t first = 0; first < row.count; first += tile) {
        for (int64_t r = 0; r < rows.count; ++r) {
          for (int64_t n = first; n < std::min(first + tile, row.count); ++n)
            store(to + i + r * rows.to + n * row.to, load<Word>(from + j + r * rows.from + n * row.from));
        }
      }
    });
  });
}

void BlockMove::fill(std::byte* to, Bits bits) const {
  const Level row = levels_.back();
  with_word(dtype_, [&]<class Word>(Word /*type*/) {
    for_each(0, levels_.size() - 1, 0, 0, [&](int64_t i, int64_t /*from*/) {
      for (int64_t n = 0; n < row.count; ++n) store(to + i + n * row.to, static_cast<Word>(bits));
    });
  });
}

void BlockMove::combine(std::byte* to, const std::byte* from, Reduction reduction) const {
  const Level row = levels_.back();
  const CombineRows rows = combiner_for(reduction, dtype_);
  for_each(0, levels_.size() - 1, 0, 0,
           [&](int64_t i, int64_t j) { rows({to + i, to + i, from + j, row.to, row.to, row.from, row.count}); });
}

void BlockMove::combine(std::byte* to, std::span<const std::byte* const> sources, Reduction reduction,
                        bool streaming) const {
  const Level row = levels_.back();
  const int64_t size = element_bytes(dtype_);
  const CombineRows rows = combiner_for(reduction, dtype_);
  const SumLines sum_lines =
      reduction == Reduction::sum && row.to == size && row.from == size ? summer_for(dtype_) : nullptr;
  for_each(0, levels_.size() - 1, 0, 0, [&](int64_t i, int64_t j) {
    const auto combine_part = [&](int64_t first, int64_t count) {
      std::byte* target = to + i + first * row.to;
      const int64_t from = j + first * row.from;
      rows({target, sources[0] + from, sources[1] + from, row.to, row.from, row.from, count});
      for (const std::byte* source : sources.subspan(2))
        rows({target, target, source + from, row.to, row.to, row.from, count});
    };
    const auto to_line = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(to + i) % line);
    const int64_t length = row.count * size;
    if (sum_lines == nullptr || to_line % size != 0 || length < to_line + line) return combine_part(0, row.count);

    const int64_t ahead =
        length <= summing_reach ? ceil_div(summing_reach, length) * levels_.end()[-2].from : summing_reach;
    const int64_t bytes = (length - to_line) / line * line;
    if (streaming) fetch_ends(to + i + levels_.end()[-2].to, length);
    combine_part(0, to_line / size);
    sum_lines({to + i + to_line, sources, j + to_line, bytes, ahead, streaming});
    combine_part((to_line + bytes) / size, (length - to_line - bytes) / size);
  });
  if (streaming) end_streaming();
}

}  // namespace tessera::detail
