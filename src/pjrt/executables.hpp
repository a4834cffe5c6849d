#pragma once

#include <mutex>

#include "pjrt/client.hpp"

/// An executable, and the answers about it that the caller gets addresses of.
struct PJRT_Executable {
  explicit PJRT_Executable(tessera::Executable compiled);

  tessera::Executable executable;
  std::vector<PJRT_Buffer_Type> result_types;
  std::vector<std::int64_t> result_extents;  ///< Of all results' tiles in a row.
  std::vector<std::size_t> result_ranks;
  std::vector<const char*> result_memories;
  std::vector<std::size_t> result_memory_lengths;
  std::vector<PJRT_NamedValue> costs;
  std::once_flag has_signature;
  std::string signature;
};

struct PJRT_LoadedExecutable {
  PJRT_LoadedExecutable(PJRT_Client& owner, const tessera::Executable& executable);

  PJRT_Client* client;
  bool calls_python;
  tessera::LoadedExecutable loaded;
  std::vector<PJRT_Device*> devices;  ///< By partition.
  /// For each parameter, the partition at each position of its mesh.
  std::vector<tessera::Dims> partitions;
  std::atomic<bool> is_deleted = false;
  std::atomic<bool> is_busy = false;  ///< With a call that goes into Python.
};
