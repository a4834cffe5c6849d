#pragma once

#include "kernel/kernel.hpp"
#include "kernel/staged_script.hpp"

namespace tessera::detail {

/// A kernel with the script's buffer for each of its arguments.
struct BoundKernel {
  Kernel kernel;
  Dims arguments;
};

/// The different kernels of a script.
class KernelTable {
public:
  /// The call of that kernel, or of an equal one that is there. It does the work of the whole-array `stages`.
  /// `info` has what only the backend knows.
  KernelCall add(BoundKernel bound, std::span<const Stage> stages, KernelInfo info);

  std::vector<Kernel> kernels;
  std::vector<KernelInfo> infos;

private:
  std::unordered_map<std::string, int64_t> numbers_;  ///< By their texts.
};

}  // namespace tessera::detail
