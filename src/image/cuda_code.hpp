#pragma once

#include <cstring>

#include "image/formats.hpp"

namespace tessera::detail {

/// The code of a CUDA executable: a cubin, PTX, or both, for drivers and GPUs that cannot load the cubin. Both are
/// stored as the cubin, which NVIDIA's tools then still read, each module of PTX with a zero after it, the cubin's
/// length, and a mark.
struct CudaCode {
  std::string cubin;
  std::vector<std::string> ptx;  ///< Modules, each with some of the kernels.

  static CudaCode parse(std::string_view code) {
    if (!code.starts_with("\177ELF")) return {"", {std::string(code)}};
    std::uint64_t length = 0;
    if (code.size() < mark.size() + sizeof length || !code.ends_with(mark)) return {std::string(code), {}};
    code.remove_suffix(mark.size() + sizeof length);
    std::memcpy(&length, code.data() + code.size(), sizeof length);
    if (length > code.size()) refuse_corrupt("length of its cubin");
    CudaCode both{std::string(code.substr(0, length)), {}};
    for (std::size_t end = 0; (end = code.find('\0', length)) != std::string_view::npos; length = end + 1)
      both.ptx.emplace_back(code.substr(length, end - length));
    return both;
  }

  /// Whether a module of PTX has instructions that no later GPU has.
  static bool is_for_hopper_alone(std::string_view module) {
    return module.find(".target sm_90a") != std::string_view::npos;
  }

  /// Of a cubin with PTX.
  std::string bytes() const {
    const std::uint64_t length = cubin.size();
    std::string code = cubin;
    for (const std::string& module : ptx) code += module + '\0';
    code.append(reinterpret_cast<const char*>(&length), sizeof length);
    return code.append(mark);
  }

  static constexpr std::string_view mark = "with PTX";
};

}  // namespace tessera::detail
