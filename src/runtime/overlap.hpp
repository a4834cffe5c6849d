#pragma once

#include "runtime/image.hpp"

namespace tessera::detail {

/// One step's place in the order in which a block runs.
struct Turn {
  std::size_t step = 0;
  bool waits = false;  ///< For the step that is running aside.
  bool aside = false;  ///< The next steps start while it runs.
};

/// Starts each `slow` step as early as the buffers allow, and lets it run beside the kernels that do not touch them.
/// It keeps to the planned memory, and to the order of the steps that are not kernels or copies.
std::vector<Turn> overlapped(const std::vector<Step>& steps, const std::vector<Buffer>& buffers,
                             const std::vector<bool>& slow);

}  // namespace tessera::detail
