#pragma once

// A safetensors file is the length of its header in 8 bytes, that header in JSON, and the elements of its arrays.

#include <tessera/core/dtype.hpp>

namespace tessera::detail::safetensors {

inline constexpr std::uint64_t longest_header = 100'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";
inline constexpr const char* usual_name = "model.safetensors";

/// In the order of `all_types`. The format lacks those with no name.
inline constexpr std::array<std::string_view, all_types.size()> type_names{
    "BOOL", "I8",  "I16", "I32",     "I64",     "U8", "U16", "U32", "U64", "F16",
    "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2", "",   "",    "C64", ""};

}  // namespace tessera::detail::safetensors
