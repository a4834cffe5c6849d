#pragma once

// What the runtime asks of the ways between processes. Devices of one process read each other's buffers instead.

#include <span>

#include <tessera/core/dims.hpp>
#include <tessera/core/dtype.hpp>
#include <tessera/runtime/cluster.hpp>

namespace tessera::detail {

class GpuStream;

struct Message {
  int64_t peer = 0;
  int64_t offset = 0;  ///< In the outbox or the inbox.
  int64_t bytes = 0;   ///< Far below 2 GiB.
};

/// The messages that an end of a transport sends and receives at once.
struct Post {
  /// In a collective, both lists have an entry for every end of the group in order, and for this one too.
  enum class Pattern : std::uint8_t { pairs, all_to_all, all_gather };
  Pattern pattern = Pattern::pairs;
  int64_t group = 0;
  std::vector<Message> sends;
  std::vector<Message> receives;
};

/// A post with the memory and the stream of the end that it belongs to.
struct Parcel {
  const Post* post = nullptr;
  const std::byte* outbox = nullptr;
  std::byte* inbox = nullptr;
  GpuStream* stream = nullptr;
};

/// An array of each end in a group, of which all get the sum.
struct SharedSum {
  int64_t group = 0;
  DType dtype = f32;
  int64_t elements = 0;
};

/// It connects ends: processes, or their GPUs. The ends of one process have neighbouring numbers.
class Transport {
public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// How many posts may be on their way.
  static constexpr int slots = 2;

  virtual int64_t ends_of_process() const { return 1; }

  /// The number of the groups of this process's ends, when those of equal `colors` form groups. All processes call it
  /// together. With `is_collective`, some group will post an all-gather or a sum.
  virtual int64_t group(const Dims& colors, bool is_collective) = 0;
  /// There is a parcel for each end of this process.
  virtual void start_all(int slot, std::span<const Parcel> parcels) = 0;
  /// Later work of the ends may read what the slot has brought. Errors name `step`.
  virtual void wait(int slot, std::string_view step) = 0;
  /// Returns when the work of its last parcels or sums has ended.
  virtual void drain(std::string_view /*step*/) {}

  /// Whether it should add such arrays up itself.
  virtual bool adds(DType /*dtype*/) const { return false; }
  /// Each end's array is its outbox, and its inbox gets the sum.
  virtual void start_sum(const SharedSum& /*sum*/, std::span<const Parcel> /*parcels*/) {}

  /// After a failure: ends the work that it has queued, which may be waiting for messages that will never come.
  virtual void abandon() noexcept {}
};

/// The transport for host memory, which also tells the processes about each other's faults.
class Network : public Transport {
public:
  virtual int64_t rank() const = 0;
  virtual int64_t size() const = 0;
  virtual void start(int slot, const Post& post, const std::byte* outbox, std::byte* inbox) = 0;
  void start_all(int slot, std::span<const Parcel> parcels) final {
    start(slot, *parcels[0].post, parcels[0].outbox, parcels[0].inbox);
  }
  /// The same for the processes on one machine.
  virtual std::string machine() const = 0;

  /// Polls `done`. Throws if another process fails first, or the time runs out.
  virtual void watch(const std::function<bool()>& done, std::string_view step) = 0;
  virtual void barrier(std::string_view step) = 0;
  virtual void fail(std::string_view message) noexcept = 0;
  /// If it has failed, messages may yet arrive in `memory`, so it is never freed.
  virtual void keep_if_failed(std::shared_ptr<void> memory) noexcept = 0;
};

/// What `libtessera-mpi` exports as `tessera_make_mpi_network`.
using MakeNetwork = Network* (*)(const ClusterOptions&);

/// Gives the `bytes` of each process to every process, or to the first alone.
enum class GatherTo : std::uint8_t { all, first };
std::vector<std::string> gather(Network& network, std::string_view bytes, GatherTo where, std::string_view step);

/// Runs `work`, and ends the other processes with what it throws. `network` may be null.
template <class Work>
decltype(auto) sharing_faults(Network* network, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    if (network != nullptr) network->fail(error.what());
    throw;
  } catch (...) {
    if (network != nullptr) network->fail("an unknown exception");
    throw;
  }
}

}  // namespace tessera::detail
