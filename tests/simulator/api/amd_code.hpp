#pragma once

#include "simulator/gpu/fault.hpp"

namespace simulator {

/// Turns the LLVM IR that an AMD code object keeps into PTX for waves of 64, one text for each module that was linked
/// into it. AMD's intrinsics become instructions of their own names.
std::vector<std::string> ptx_of_code_object(std::string_view object);

}  // namespace simulator
