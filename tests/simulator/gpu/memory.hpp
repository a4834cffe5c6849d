#pragma once

#include <set>

#include "runtime/drivers/gpu/checker.hpp"
#include "simulator/gpu/shadow.hpp"

namespace simulator {

using Address = std::uint64_t;
using tessera::detail::CheckedBuffer;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

/// What memory holds until it is written. All ones are a NaN in every type of float.
inline constexpr std::byte poison{0xFF};

/// Pages that the system backs only when they are touched.
class Allocation {
public:
  enum class Kind : std::uint8_t { device, pinned, managed };
  Allocation(int64_t size, Kind place, int owner, bool is_checked);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  /// That of device memory has a bit set that makes the host crash on it, as it would with a GPU.
  Address address() const { return address_of(data) | (kind == Kind::device ? device_bit : 0); }
  static constexpr Address device_bit = Address{1} << 48;

  /// Unless `tenant` already has `range`, it takes it, and finds nothing written there.
  void let(Interval range, int64_t tenant);

  int64_t bytes;
  Kind kind;
  int gpu;
  std::byte* data;
  std::optional<Shadow> shadow;

private:
  struct Lease {
    int64_t end;
    int64_t tenant;
  };
  std::map<int64_t, Lease> leases_;  ///< By their starts.
};

/// The allocations of all GPUs.
class Memory {
public:
  Allocation& allocate(int64_t bytes, Allocation::Kind kind, int gpu, bool is_checked);
  void free(const Allocation& allocation);
  int64_t used_on(int gpu) { return used_[gpu]; }

  /// The one that holds the byte, or null.
  Allocation* find(Address address) const;
  bool is_reachable(const Allocation& allocation, int gpu) const {
    return allocation.kind != Allocation::Kind::device || allocation.gpu == gpu ||
           peers.contains({gpu, allocation.gpu});
  }

  std::set<std::pair<int, int>> peers;  ///< The first may use the memory of the second.

private:
  std::map<Address, std::unique_ptr<Allocation>> allocations_;
  std::map<int, int64_t> used_;
};

/// One piece of work on a stream, while it runs.
struct Task {
  Memory& memory;
  Time& clock;
  int gpu;
  std::size_t stream;
  const Horizon& horizon;  ///< What it comes after.
  std::span<const CheckedBuffer> buffers;

  Stamp stamp() const { return {.time = clock, .stream = stream}; }
  /// Whether an access by other work has ended, as far as anything has told this stream.
  bool follows(Stamp other) const { return !other || other.stream == stream || horizon.includes(other); }
  /// The largest of the declared buffers that holds the byte, or null.
  const CheckedBuffer* buffer_at(Address address) const;

  // Whole ranges, for copies and libraries. They check the bounds and the order of streams.
  void check_bounds(Address address, int64_t bytes) const;
  enum class Unwritten : std::uint8_t { is_fault, is_allowed };
  const std::byte* read(Address address, int64_t bytes, Unwritten unwritten) const;
  /// Padding need not have been written, but something must have.
  const std::byte* read_for_host(Address address, int64_t bytes) const;
  std::byte* write(Address address, int64_t bytes) const;
  /// What was never written in the source counts as never written in the copy.
  void copy(Address to, Address from, int64_t bytes) const;
  /// The parts of a range that were never written, as offsets in it.
  std::vector<Interval> unwritten_parts(Address address, int64_t bytes) const;
  /// Lets each of the `buffers` that is on its GPU to its tenant.
  void let_buffers() const;
};

}  // namespace simulator
