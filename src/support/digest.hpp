#pragma once

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <span>
#include <string>
#include <string_view>

namespace tessera::detail {

/// 128 bits of XXH3 of the pieces in a row, as 32 hex digits. It detects accidents, not tampering.
inline std::string digest(std::span<const std::string_view> pieces) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const std::string_view piece : pieces) XXH3_128bits_update(&state, piece.data(), piece.size());
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

inline std::string digest(std::string_view bytes) { return digest(std::span(&bytes, 1)); }

}  // namespace tessera::detail
