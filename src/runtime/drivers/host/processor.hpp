#pragma once

#include <tessera/core/topology.hpp>

namespace tessera::detail {

/// This machine's CPU.
TargetDescription host_processor();

/// What code for `target` needs and this CPU lacks.
std::vector<std::string> missing_features(const TargetDescription& target);

}  // namespace tessera::detail
