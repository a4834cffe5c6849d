#pragma once

#include <cstring>

#include <tessera/core/text.hpp>

namespace tessera::detail {

/// What an OpenCL device says of itself.
struct OpenclAbilities {
  static constexpr int64_t lanes = 32;
  static constexpr int64_t threads = 256;

  std::string languages;  ///< Such as `SPIR-V_1.0 SPIR-V_1.2`.
  bool has_shared_virtual_memory = false;
  bool has_f64 = false;
  Dims sub_group_sizes;  ///< Those that a kernel may ask for. If there are none, only a kernel can tell its size.
  int64_t most_threads = 0;

  /// What any of Tessera's kernels needs and it lacks.
  std::vector<std::string> missing() const {
    std::vector<std::string> lacking;
    if (languages.find("SPIR-V") == std::string::npos) lacking.emplace_back("SPIR-V");
    if (!has_shared_virtual_memory) lacking.emplace_back("shared virtual memory");
    if (!sub_group_sizes.empty() && !contains(sub_group_sizes, lanes))
      lacking.push_back(formatted("sub-groups of {}", lanes));
    if (most_threads < threads) lacking.push_back(formatted("work-groups of {}", threads));
    return lacking;
  }

  /// What a SPIR-V module needs and it lacks. A module is a header of five words, and then its capabilities.
  std::vector<std::string> missing(std::string_view code) const {
    constexpr std::uint32_t magic = 0x07230203;
    constexpr std::size_t header_words = 5;
    constexpr std::uint32_t op_capability = 2 << 16 | 17;
    constexpr std::uint32_t float64 = 10;
    const auto word = [&](std::size_t n) {
      std::uint32_t bits = 0;
      if ((n + 1) * sizeof bits <= code.size()) std::memcpy(&bits, &code[n * sizeof bits], sizeof bits);
      return bits;
    };
    if (code.empty()) return {};
    if (word(0) != magic) return {"an assembler; compile with gpu_code=binary"};
    std::vector<std::string> lacking;
    const std::string version = formatted("{}.{}", word(1) >> 16, word(1) >> 8 & 0xFF);
    if (languages.find("SPIR-V_" + version) == std::string::npos)
      lacking.push_back(formatted("SPIR-V {}: it has {}", version, languages));
    for (std::size_t n = header_words; word(n) == op_capability; n += 2) {
      if (word(n + 1) == float64 && !has_f64) lacking.emplace_back("f64");
    }
    return lacking;
  }
};

}  // namespace tessera::detail
