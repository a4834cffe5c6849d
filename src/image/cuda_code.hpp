#pragma once

#include <cstring>

#include "image/formats.hpp"

namespace tessera::detail {

/// Some of the kernels of a CUDA executable: a cubin, PTX, or both, for drivers and GPUs that cannot load the cubin.
/// Both are stored as the cubin, which NVIDIA's tools then still read, the PTX, their lengths, and a mark. An
/// executable's code is one module of any kind, or several that have both, one after another.
struct CudaModule {
  std::string cubin;
  std::string ptx;

  static std::vector<CudaModule> parse_all(std::string_view code) {
    if (!code.starts_with("\177ELF")) return {{.ptx = std::string(code)}};
    if (!code.ends_with(mark)) return {{.cubin = std::string(code)}};
    const auto take_end = [&](std::uint64_t length) {
      if (length > code.size()) refuse_corrupt("length of a CUDA module");
      const std::string_view end = code.substr(code.size() - length);
      code.remove_suffix(length);
      return end;
    };
    std::vector<CudaModule> modules;
    while (!code.empty()) {
      if (take_end(mark.size()) != mark) refuse_corrupt("mark of a CUDA module");
      Lengths lengths{};
      std::memcpy(&lengths, take_end(sizeof lengths).data(), sizeof lengths);
      CudaModule& module = modules.emplace_back();
      module.ptx = take_end(lengths.ptx);
      module.cubin = take_end(lengths.cubin);
    }
    return modules;
  }

  /// The names of those in its PTX.
  std::vector<std::string> kernels() const {
    constexpr std::string_view keyword = ".entry ";
    std::vector<std::string> names;
    for (std::size_t at = ptx.find(keyword); at != std::string::npos; at = ptx.find(keyword, at)) {
      at += keyword.size();
      names.push_back(ptx.substr(at, ptx.find('(', at) - at));
    }
    return names;
  }

  /// Whether its PTX has instructions that no later GPU has.
  bool is_for_hopper_alone() const { return ptx.find(".target sm_90a") != std::string::npos; }

  /// Of a cubin with PTX.
  std::string bytes() const {
    const Lengths lengths{cubin.size(), ptx.size()};
    return (cubin + ptx).append(reinterpret_cast<const char*>(&lengths), sizeof lengths).append(mark);
  }

  struct Lengths {
    std::uint64_t cubin;
    std::uint64_t ptx;
  };
  static constexpr std::string_view mark = "with PTX";
};

}  // namespace tessera::detail
