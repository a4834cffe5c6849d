#pragma once

#include "codegen/code.hpp"
#include "kernel/kernel.hpp"

namespace tessera::detail {

/// Where the elements of a matrix lie in shared memory. Its lines are cut into spans of 32 to 128 bytes, and a panel
/// has one span of each line. Within a span the words of 16 bytes change places by the line's number, so that the same
/// word of 8 lines in a row covers all banks. Those are the layouts that `wgmma` reads. All sizes are in elements.
struct Swizzle {
  static constexpr int64_t word_bytes = 16;
  static constexpr int64_t longest_span_bytes = 128;
  static constexpr int64_t period = 8;  ///< In lines.
  static constexpr int64_t alignment = period * longest_span_bytes;

  explicit Swizzle(const KernelBuffer& buffer)
      : line(buffer.line),
        word(elements_in(buffer.dtype, word_bytes)),
        span(std::gcd(line, elements_in(buffer.dtype, longest_span_bytes))),
        panel(buffer.elements / line * span) {}

  /// The place of an element before the words change places. `Number` is an integer or an unsigned Reg.
  template <class Number>
  Number in_panels(Number index) const {
    const Number along = index % line;
    return along / span * panel + index / line * span + along % span;
  }

  Reg place(Reg index) const {
    const Reg plain = in_panels(index);
    return plain ^ (plain / period & (span - word));
  }

  /// The part of an offset that moves all elements alike: whole periods of lines, and whole spans.
  int64_t linear_part(int64_t offset) const {
    const int64_t rest = floor_mod(offset, period * line);
    return offset - rest + rest % line / span * span;
  }

  int64_t line;
  int64_t word;
  int64_t span;
  int64_t panel;
};

}  // namespace tessera::detail
