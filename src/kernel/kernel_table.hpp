#pragma once

#include "kernel/kernel.hpp"
#include "kernel/staged_script.hpp"

namespace tessera::detail {

/// A kernel with the script's buffer for each of its arguments.
struct BoundKernel {
  Kernel kernel;
  Dims arguments;
};

/// A kernel whose statements name the buffers of a script.
struct UnboundKernel {
  Dims grid;
  Statements body;
  std::map<int64_t, KernelBuffer> own;  ///< Those that each task has for itself, with their spaces and lines.
  int64_t threads = 0;
};
/// Gives it buffers of its own.
BoundKernel with_own_buffers(UnboundKernel unbound, const std::vector<Buffer>& buffers);
/// One kernel whose tasks are those of each part in turn. Requires: the parts are independent, and have as many
/// threads.
BoundKernel side_by_side(std::span<const BoundKernel> parts);

/// The call of a kernel that has no number yet.
KernelCall call_of(const BoundKernel& bound);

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
