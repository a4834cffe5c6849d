#pragma once

// A driver sees allocations, but not the buffers into which Tessera cuts them. One that checks kernels, such as the
// simulator in tests/, may export a function by which it is told of them.

#include <cstddef>
#include <cstdint>

namespace tessera::detail {

struct CheckedBuffer {
  static constexpr std::int64_t no_tenant = -1;

  const std::byte* data = nullptr;
  std::int64_t bytes = 0;
  /// Tells apart the temporaries that take turns in the same memory: what one has written means nothing to another.
  std::int64_t tenant = no_tenant;
  /// The step leaves some of it unwritten. Kernels compute on whole tiles, so they read that, and ignore what they get.
  bool has_padding = false;
};

/// From here on in `stream`, an address in one of the `buffers` may be used only within that buffer.
using DeclareBuffers = int(void* stream, const CheckedBuffer* buffers, std::size_t count);
inline constexpr const char* declare_buffers_symbol = "tesseraDeclareBuffers";

}  // namespace tessera::detail
