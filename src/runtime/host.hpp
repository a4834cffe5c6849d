#pragma once

#include <mutex>

#include <tessera/runtime/client.hpp>

#include "runtime/drivers/host/workers.hpp"

namespace tessera::detail {

/// What a client's arrays and executables share.
struct Host {
  Topology topology;
  std::shared_ptr<Allocator> allocator;
  Workers workers;

  Host(Topology devices, std::shared_ptr<Allocator> memory, int64_t threads, Executor executor)
      : topology(std::move(devices)), allocator(std::move(memory)), workers(threads, std::move(executor)) {}
};

/// The state of an Array.
struct Storage {
  std::shared_ptr<const ArraySpec> spec;
  std::vector<std::shared_ptr<std::byte>> shards;  ///< By position in the mesh.
  std::atomic<bool> donated = false;

  std::mutex mutex;  ///< Guards the events.
  Event written;
  std::vector<Event> reads;  ///< The last on each stream.
};

/// New, unwritten memory for `spec`.
std::shared_ptr<Storage> make_storage(const Host& host, std::shared_ptr<const ArraySpec> spec);

}  // namespace tessera::detail
