#pragma once

#include <cstdint>

/// Input beyond these sizes is refused at once.
namespace tessera::limits {

inline constexpr std::int64_t rank = 32;
inline constexpr std::int64_t devices = std::int64_t{1} << 20;
inline constexpr std::int64_t elements = std::int64_t{1} << 56;    ///< In one array.
inline constexpr std::int64_t text_bytes = std::int64_t{1} << 31;  ///< In a program's text.
inline constexpr std::int64_t nesting = 128;                       ///< Of brackets, regions and calls.
inline constexpr std::int64_t ops = 5'000'000;                     ///< After inlining.

}  // namespace tessera::limits
