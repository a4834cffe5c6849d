#pragma once

#include "simulator/ptx/kernel.hpp"

namespace simulator::ptx {

struct Module {
  int version = 0;                   ///< Such as 80 for PTX 8.0.
  int target = 0;                    ///< Such as 90.
  bool is_for_target_alone = false;  ///< Its target ends in `a`.
  std::map<std::string, Kernel, std::less<>> kernels;
};

/// Throws a Fault that names the line, for anything that it does not know. With 64 `lanes` it also knows AMD's
/// intrinsics, as instructions.
Module parse(std::string_view text, int lanes);

}  // namespace simulator::ptx
