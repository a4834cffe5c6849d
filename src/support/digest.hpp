#pragma once

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string>
#include <string_view>

namespace tessera::detail {

/// 128 bits of XXH3 as 32 hex digits. It detects accidents, not tampering.
inline std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tessera::detail
