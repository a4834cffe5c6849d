#pragma once

#include "simulator/ptx/order.hpp"

namespace simulator::ptx {

inline constexpr std::size_t widest_access = 32;

/// A range of generic addresses within which an access must stay.
struct Region {
  Address begin = 0;
  int64_t bytes = 0;
  std::byte* data = nullptr;
  std::string name;
  Shadow* shadow = nullptr;  ///< Null if races are not sought there.
  int64_t shadow_offset = 0;
  int64_t thread_stride = 0;  ///< Each thread has its own local memory.
  bool is_read_only = false;

  bool holds(Address address, int length) const {
    return length <= bytes && address - begin <= static_cast<Address>(bytes - length);
  }
};

enum class Use : std::uint8_t {
  read,
  /// LLVM joins neighbouring loads into one that is wider than they are. So in shared memory, only the first byte of
  /// an `ld` must have been written. The others may be poison.
  read_with_gaps,
  write,
  update
};

constexpr bool writes(Use use) { return use == Use::write || use == Use::update; }

/// All memory that the threads of a launch can reach.
class Spaces {
public:
  /// Marks each address among `parameters` that lies in a declared buffer, so that it can reach only that.
  Spaces(const Kernel& kernel, const Task& task, const Order& order, std::vector<std::byte> parameters, int threads,
         int64_t dynamic_shared_bytes, bool is_checked);

  void start_block();

  /// Checks an access that must be aligned to its size, and returns its bytes.
  std::byte* access(Address address, int bytes, Use use, Stamp stamp) {
    const Place place = find(address, bytes, static_cast<int>(stamp.thread));
    if (writes(use) && last_->is_read_only) refuse(status::illegal_address, "a store to constants", address);
    try {
      for (Cell& cell : place.cells) {
        if (!cell.write && use == Use::read_with_gaps && window::of(address) == window::shared &&
            &cell != place.cells.data())
          continue;
        if (use != Use::write) order_.read(cell, stamp);
        if (writes(use)) order_.write(cell, stamp);
      }
    } catch (const Fault& fault) {
      refuse(fault.status, formatted("thread {} meets {}", Bits{stamp.thread}, fault.what()), address);
    }
    return place.data;
  }

  struct Place {
    std::byte* data;
    std::span<Cell> cells;
  };
  /// Checks only the bounds and the alignment.
  Place find(Address address, int bytes, int thread) {
    if ((!last_->holds(address, bytes) || (address & (bytes - 1)) != 0) && !seek(address, bytes))
      return {nowhere_.data(), {}};
    const auto offset = static_cast<int64_t>(address - last_->begin);
    return {last_->data + offset + thread * last_->thread_stride,
            last_->shadow != nullptr ? last_->shadow->cells(last_->shadow_offset + offset, bytes) : std::span<Cell>{}};
  }

  [[noreturn]] void refuse(int code, std::string_view what, Address address) const;

private:
  void add(Region region) { last_ = &(regions_[region.begin] = std::move(region)); }
  void add_global(Address begin, int64_t bytes, Address mark, std::string name);
  void mark_arguments(const Kernel& kernel);
  /// Sets `last_`. If it cannot, it throws, or returns false if nothing is checked.
  bool seek(Address address, int bytes);
  const Region* at_or_before(Address address) const;

  const Task& task_;
  const Order& order_;
  bool is_checked_;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> local_;
  std::vector<std::byte> shared_;
  Shadow shared_shadow_;
  std::map<Address, Region> regions_;
  const Region* last_ = nullptr;
  std::array<std::byte, widest_access> nowhere_{};  ///< Where an access goes that is wrong, if nothing is checked.
};

}  // namespace simulator::ptx
