#pragma once

#include <cstring>

#include <tessera/core/codec.hpp>

namespace tessera::detail {

/// The code of a CUDA executable: a cubin, PTX, or both, for drivers and GPUs that cannot load the cubin. Both are
/// stored as the cubin, which NVIDIA's tools then still read, the encoded PTX, the cubin's length, and a mark.
struct CudaCode {
  std::string cubin;
  std::vector<std::string> ptx;  ///< Modules, each with some of the kernels.

  static CudaCode parse(std::string_view code) {
    if (!code.starts_with("\177ELF")) return {"", {std::string(code)}};
    std::uint64_t length = 0;
    if (code.size() < mark.size() + sizeof length || !code.ends_with(mark)) return {std::string(code), {}};
    code.remove_suffix(mark.size() + sizeof length);
    std::memcpy(&length, code.data() + code.size(), sizeof length);
    if (length > code.size()) throw ProgramError("the executable is corrupt: it has a wrong length of its cubin");
    return {std::string(code.substr(0, length)), decoded<std::vector<std::string>>(code.substr(length))};
  }

  /// Of a cubin with PTX.
  std::string bytes() const {
    const std::uint64_t length = cubin.size();
    return cubin + encoded(ptx) + std::string(reinterpret_cast<const char*>(&length), sizeof length) +
           std::string(mark);
  }

  static constexpr std::string_view mark = "with PTX";
};

}  // namespace tessera::detail
