#pragma once

#include <bit>
#include <cstring>

#include <tessera/core/error.hpp>

namespace tessera::detail {

/// Reads the primitives of MLIR's bytecode from a part of a file, and never past its end.
class ByteCursor {
public:
  /// A number with one more bit beside it.
  struct Flagged {
    std::uint64_t value = 0;
    bool flag = false;
  };

  /// `offset` is that of `bytes` in the file.
  explicit ByteCursor(std::string_view bytes = {}, std::size_t offset = 0) : rest_(bytes), offset_(offset) {}

  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  std::size_t offset() const { return offset_; }

  [[noreturn]] void fail(std::string_view problem) const {
    throw ProgramError("the bytecode is corrupt or cut short at byte {}: {}", offset_, problem);
  }

  /// The next `count` bytes.
  ByteCursor part(std::uint64_t count) {
    if (count > rest_.size()) fail(formatted("{} bytes should follow, but {} do", count, rest_.size()));
    const ByteCursor taken(rest_.substr(0, count), offset_);
    rest_.remove_prefix(count);
    offset_ += count;
    return taken;
  }

  std::uint8_t byte() { return static_cast<std::uint8_t>(part(1).rest_[0]); }
  std::string_view blob() { return part(number()).rest_; }
  /// The text before the next zero, which it passes too.
  std::string_view terminated() {
    const std::string_view text = part(std::min(rest_.find('\0'), rest_.size())).rest_;
    byte();
    return text;
  }

  /// The trailing zeros of its first byte count the bytes that follow.
  std::uint64_t number() {
    const std::uint8_t first = byte();
    const int more = std::countr_zero(first);
    std::uint64_t high = 0;
    std::memcpy(&high, part(more).rest_.data(), more);
    return first == 0 ? high : (high << 8 | first) >> (more + 1);
  }

  Flagged flagged() {
    const std::uint64_t both = number();
    return {both >> 1, (both & 1) != 0};
  }

  std::int64_t signed_number() {
    const auto [magnitude, is_negative] = flagged();
    return static_cast<std::int64_t>(is_negative ? ~magnitude : magnitude);
  }

  /// Refuses more things than there are bytes left for.
  std::uint64_t checked_count(std::uint64_t things) const {
    if (things > rest_.size()) fail(formatted("{} entries cannot fit into {} bytes", things, rest_.size()));
    return things;
  }
  std::uint64_t count() { return checked_count(number()); }

  /// A count, and then what `read_one` reads so many times.
  template <class Read>
  auto list(const Read& read_one) {
    std::vector<decltype(read_one())> all;
    for (std::uint64_t left = count(); left > 0; --left) all.push_back(read_one());
    return all;
  }

  std::vector<std::int64_t> signed_numbers() {
    return list([&] { return signed_number(); });
  }

  template <class Table>
  auto& entry(Table& table, std::uint64_t index, std::string_view what) const {
    if (index >= table.size()) fail(formatted("there is no {} number {}", what, index));
    return table[index];
  }

private:
  std::string_view rest_;
  std::size_t offset_;
};

}  // namespace tessera::detail
