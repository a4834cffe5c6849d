#pragma once

#include <string>
#include <vector>

#include <tessera/runtime/event.hpp>

namespace tessera {

namespace detail {
class Network;
}

struct ClusterOptions {
  /// The address of an `MPI_Comm`, which is duplicated. If null, the cluster is `MPI_COMM_WORLD`.
  const void* communicator = nullptr;
  double timeout_seconds = 300;  ///< After waiting this long for another process, a call fails and names it.
};

/// The processes that share a mesh. All of them make the same calls on it and on its clients, in the same order.
/// Once one has failed, every later call on every process throws DeviceError with the first cause.
class TESSERA_API Cluster {
public:
  /// Whether `mpirun` or Slurm started this process as one of several.
  static bool is_launched();
  /// Calls `MPI_Init_thread`, and `MPI_Finalize` at exit, unless MPI is already initialised.
  static Cluster mpi(const ClusterOptions& options = {});

  std::int64_t rank() const;
  std::int64_t size() const;

  /// Gives process 0 the `bytes` of each process, and the others nothing.
  std::vector<std::string> gather(std::string_view bytes) const;
  /// Gives every process the `bytes` of each.
  std::vector<std::string> all_gather(std::string_view bytes) const;
  /// Ends the work of the other processes with `message`.
  void fail(std::string_view message) const noexcept;

private:
  friend class Client;
  explicit Cluster(std::shared_ptr<detail::Network> network) : network_(std::move(network)) {}

  std::shared_ptr<detail::Network> network_;
  Stream stream_;
};

}  // namespace tessera
