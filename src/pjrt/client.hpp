#pragma once

#include "pjrt/topologies.hpp"

struct PJRT_Memory {
  int id = 0;
  PJRT_Device* device = nullptr;
  tessera::MemoryKind kind = tessera::MemoryKind::device;
  std::string name;
};

struct PJRT_Device {
  PJRT_Client* client = nullptr;
  PJRT_DeviceDescription* description = nullptr;
  tessera::Mesh alone;
  std::vector<PJRT_Memory*> memories{};  ///< By kind.

  int id() const { return description->id; }
  PJRT_Memory* memory(tessera::MemoryKind kind = tessera::MemoryKind::device) const {
    return memories[static_cast<std::size_t>(kind)];
  }
};

/// All its calls and copies run on the stream of `client`, in the order in which they were made.
struct PJRT_Client {
  PJRT_Client(tessera::Client opened, tessera::pjrt::Settings options);

  PJRT_Device* device(std::int64_t id) const;

  tessera::Client client;
  tessera::pjrt::Settings compile_options;
  PJRT_TopologyDescription topology;
  std::vector<PJRT_Device*> devices;
  std::vector<PJRT_Memory*> memories;

private:
  std::deque<PJRT_Device> owned_devices_;
  std::deque<PJRT_Memory> owned_memories_;
};
