#pragma once

#include "cli/npy.hpp"

namespace tessera::cli {

/// Describes the first element of row-major `bytes` that is not as expected, or returns nothing.
///
/// A float may differ by `tolerance` times its own expected magnitude. One that is small because its terms cancel
/// cannot be that exact, so the magnitude counts as at least 1, or as the median of the expected ones if that is less.
std::string difference(const TensorType& type, const std::string& bytes, const HostArray& expected, double tolerance);

}  // namespace tessera::cli
