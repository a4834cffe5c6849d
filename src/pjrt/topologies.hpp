#pragma once

#include <deque>

#include "pjrt/entry.hpp"

struct PJRT_DeviceDescription {
  int id = 0;
  int host = 0;
  std::string kind;  ///< The processor.
  std::string name;
};

struct PJRT_TopologyDescription {
  explicit PJRT_TopologyDescription(tessera::Topology described);

  tessera::Topology topology;
  std::string version;  ///< JAX's cache has it in its keys, so it covers the compiler and the processor.
  std::deque<PJRT_DeviceDescription> devices;
  std::vector<PJRT_DeviceDescription*> addresses;
};

namespace tessera::pjrt {

inline constexpr std::string_view platform_name = "tessera";

/// The one of the process, which keeps its targets.
const Compiler& compiler();

}  // namespace tessera::pjrt
