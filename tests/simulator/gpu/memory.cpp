#include "simulator/gpu/memory.hpp"

#include <sys/mman.h>

namespace simulator {
namespace {

/// A write that everything comes after.
constexpr Stamp by_host{.time = 1};

/// After each allocation, so that a step beyond it does not land in another.
constexpr int64_t gap_bytes = int64_t{1} << 20;

std::byte* map_pages(int64_t bytes) {
  void* pages =
      ::mmap(nullptr, bytes + gap_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw Fault(status::out_of_memory, "the host cannot map {} bytes", bytes);
  ::madvise(pages, bytes, MADV_NOHUGEPAGE);  // A sample touches a few bytes here and there.
  return static_cast<std::byte*>(pages);
}

/// Some bytes of an allocation.
struct Range {
  Allocation& allocation;
  Interval offsets;

  std::byte* data() const { return allocation.data + offsets.begin; }
  void for_each_cell(const std::function<void(Cell&, Interval)>& visit) const {
    if (allocation.shadow) allocation.shadow->for_each(offsets, visit);
  }
};

Range range_of(const Task& task, Address address, int64_t bytes) {
  Allocation* allocation = task.memory.find(address);
  if (allocation == nullptr) throw Fault(status::illegal_address, "{:#x} is outside all allocations", address);
  const auto offset = static_cast<int64_t>(address - allocation->address());
  int64_t room = allocation->bytes - offset;
  if (const CheckedBuffer* buffer = task.buffer_at(address))
    room = std::min(room, static_cast<int64_t>(address_of(buffer->data) + buffer->bytes - address));
  if (bytes > room)
    throw Fault(status::illegal_address, "{} bytes reach outside a buffer that has {} left", bytes, room);
  return {*allocation, {offset, offset + bytes}};
}

void require_order(const Task& task, Stamp other, const char* what) {
  if (!task.follows(other)) throw Fault(status::launch_failed, "a race with another stream's {}", what);
}

}  // namespace

Allocation::Allocation(int64_t size, Kind place, int owner, bool is_checked)
    : bytes(size), kind(place), gpu(owner), data(map_pages(size)) {
  if (!is_checked) return;
  // The host's writes cannot be seen, so all that it can reach counts as written.
  shadow.emplace(bytes, Cell{.write = kind == Kind::device ? Stamp{} : by_host});
  if (kind == Kind::device) std::fill_n(data, bytes, poison);
}

Allocation::~Allocation() { ::munmap(data, bytes + gap_bytes); }

void Allocation::let(Interval range, int64_t tenant) {
  if (!shadow || range.size() == 0) return;
  auto lease = leases_.lower_bound(range.begin);
  if (lease != leases_.end() && lease->first == range.begin && lease->second.end == range.end &&
      lease->second.tenant == tenant)
    return;
  if (lease != leases_.begin() && std::prev(lease)->second.end > range.begin) --lease;
  leases_.erase(lease, leases_.lower_bound(range.end));
  leases_[range.begin] = {range.end, tenant};
  // Whoever used the memory last must still have ended before the tenant writes, so that stamp stays as a read.
  shadow->for_each(range, [](Cell& cell, Interval /*bytes*/) {
    cell = {.read = cell.read.time > cell.write.time ? cell.read : cell.write};
  });
  std::fill_n(data + range.begin, range.size(), poison);
}

Allocation& Memory::allocate(int64_t bytes, Allocation::Kind kind, int gpu, bool is_checked) {
  auto allocation = std::make_unique<Allocation>(bytes, kind, gpu, is_checked);
  if (kind == Allocation::Kind::device) used_[gpu] += bytes;
  const Address address = allocation->address();
  return *(allocations_[address] = std::move(allocation));
}

void Memory::free(const Allocation& allocation) {
  if (allocation.kind == Allocation::Kind::device) used_[allocation.gpu] -= allocation.bytes;
  allocations_.erase(allocation.address());
}

Allocation* Memory::find(Address address) const {
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(after);
  return address < start + allocation->bytes ? allocation.get() : nullptr;
}

const CheckedBuffer* Task::buffer_at(Address address) const {
  const CheckedBuffer* found = nullptr;
  for (const CheckedBuffer& buffer : buffers) {
    const bool holds = address - address_of(buffer.data) < static_cast<Address>(buffer.bytes);
    if (holds && (found == nullptr || buffer.bytes > found->bytes)) found = &buffer;
  }
  return found;
}

void Task::check_bounds(Address address, int64_t bytes) const { range_of(*this, address, bytes); }

std::vector<Interval> Task::unwritten_parts(Address address, int64_t bytes) const {
  const Range range = range_of(*this, address, bytes);
  std::vector<Interval> parts;
  range.for_each_cell([&](const Cell& cell, Interval at) {
    if (cell.write) return;
    const int64_t begin = at.begin - range.offsets.begin;
    if (parts.empty() || parts.back().end != begin) parts.push_back({begin, begin});
    parts.back().end += at.size();
  });
  return parts;
}

const std::byte* Task::read(Address address, int64_t bytes, Unwritten unwritten) const {
  const Range range = range_of(*this, address, bytes);
  range.for_each_cell([&](Cell& cell, Interval /*bytes*/) {
    if (!cell.write && unwritten == Unwritten::is_fault)
      throw Fault(status::launch_failed, "a read of what was never written");
    require_order(*this, cell.write, "write");
    if (follows(cell.read)) cell.read = stamp();
  });
  return range.data();
}

const std::byte* Task::read_for_host(Address address, int64_t bytes) const {
  if (unwritten_parts(address, bytes) == std::vector<Interval>{{0, bytes}})
    throw Fault(status::launch_failed, "the host is given {} bytes that were never written", bytes);
  return read(address, bytes, Unwritten::is_allowed);
}

std::byte* Task::write(Address address, int64_t bytes) const {
  const Range range = range_of(*this, address, bytes);
  range.for_each_cell([&](const Cell& cell, Interval /*bytes*/) {
    require_order(*this, cell.write, "write");
    require_order(*this, cell.read, "read");
  });
  if (range.allocation.shadow) range.allocation.shadow->set(range.offsets, {.write = stamp()});
  return range.data();
}

void Task::copy(Address to, Address from, int64_t bytes) const {
  require(to + bytes <= from || from + bytes <= to, "a copy overlaps its source");
  const Range target = range_of(*this, to, bytes);
  const bool is_for_host = target.allocation.kind != Allocation::Kind::device && buffer_at(to) == nullptr;
  const std::byte* source = is_for_host ? read_for_host(from, bytes) : read(from, bytes, Unwritten::is_allowed);
  std::copy_n(source, bytes, write(to, bytes));
  if (is_for_host || !target.allocation.shadow) return;
  for (const Interval part : unwritten_parts(from, bytes))
    target.allocation.shadow->set({target.offsets.begin + part.begin, target.offsets.begin + part.end},
                                  {.read = stamp()});
}

void Task::let_buffers() const {
  for (const CheckedBuffer& buffer : buffers) {
    if (buffer.bytes == 0) continue;
    const Range range = range_of(*this, address_of(buffer.data), buffer.bytes);
    if (range.allocation.gpu != gpu) continue;
    if (buffer.tenant != CheckedBuffer::no_tenant) range.allocation.let(range.offsets, buffer.tenant);
    if (!buffer.has_padding) continue;
    range.for_each_cell([](Cell& cell, Interval /*bytes*/) {
      if (!cell.write) cell.write = by_host;
    });
  }
}

}  // namespace simulator
