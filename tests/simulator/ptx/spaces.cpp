#include "simulator/ptx/spaces.hpp"

namespace simulator::ptx {

Spaces::Spaces(const Kernel& kernel, const Task& task, const Order& order, std::vector<std::byte> parameters,
               int threads, int64_t dynamic_shared_bytes, bool is_checked)
    : task_(task),
      order_(order),
      is_checked_(is_checked),
      parameters_(std::move(parameters)),
      local_(kernel.local_bytes * threads),
      shared_(kernel.shared.back().bytes.begin + dynamic_shared_bytes),
      shared_shadow_(std::ssize(shared_), {}) {
  const auto add_read_only = [&](Address begin, std::vector<std::byte>& bytes, const char* name) {
    add({.begin = begin, .bytes = std::ssize(bytes), .data = bytes.data(), .name = name, .is_read_only = true});
  };
  add_read_only(window::parameters, parameters_, "the parameters");
  add_read_only(window::constants, *kernel.constants, "the constants");
  add({.begin = window::local,
       .bytes = kernel.local_bytes,
       .data = local_.data(),
       .name = "local memory",
       .thread_stride = kernel.local_bytes});
  for (const Variable& variable : kernel.shared) {
    const int64_t start = variable.bytes.begin;
    add({.begin = window::shared + start,
         .bytes = &variable == &kernel.shared.back() ? dynamic_shared_bytes : variable.bytes.size(),
         .data = shared_.data() + start,
         .name = variable.name,
         .shadow = is_checked ? &shared_shadow_ : nullptr,
         .shadow_offset = start});
  }
  mark_arguments(kernel);
}

void Spaces::start_block() {
  if (!is_checked_) return;
  shared_shadow_.clear();
  std::fill(shared_.begin(), shared_.end(), poison);
  std::fill(local_.begin(), local_.end(), poison);
}

void Spaces::add_global(Address begin, int64_t bytes, Address mark, std::string name) {
  Allocation* allocation = task_.memory.find(begin);
  if (allocation == nullptr || !task_.memory.is_reachable(*allocation, task_.gpu)) return;
  const auto offset = static_cast<int64_t>(begin - allocation->address());
  add({.begin = begin | mark,
       .bytes = std::min(bytes, allocation->bytes - offset),
       .data = allocation->data + offset,
       .name = std::move(name),
       .shadow = allocation->shadow && is_checked_ ? &*allocation->shadow : nullptr,
       .shadow_offset = offset});
}

void Spaces::mark_arguments(const Kernel& kernel) {
  for (std::size_t n = 0; n < kernel.parameters.size(); ++n) {
    const Interval place = kernel.parameters[n].bytes;
    if (place.size() != sizeof(Address)) continue;
    Address address = 0;
    std::memcpy(&address, &parameters_[place.begin], sizeof address);
    const CheckedBuffer* buffer = task_.buffer_at(address);
    if (buffer == nullptr) continue;
    const Address mark = Address{n + 1} << window::origin_shift;
    add_global(address_of(buffer->data), buffer->bytes, mark, formatted("the buffer of argument {}", n));
    address |= mark;
    std::memcpy(&parameters_[place.begin], &address, sizeof address);
  }
}

const Region* Spaces::at_or_before(Address address) const {
  const auto after = regions_.upper_bound(address);
  return after == regions_.begin() ? nullptr : &std::prev(after)->second;
}

bool Spaces::seek(Address address, int bytes) {
  const auto holds = [&](const Region* region) { return region != nullptr && region->holds(address, bytes); };
  const Region* region = at_or_before(address);
  if (const Allocation* allocation = holds(region) ? nullptr : task_.memory.find(address)) {
    add_global(allocation->address(), allocation->bytes, 0, "an allocation");
    region = at_or_before(address);
  }
  const bool is_aligned = address % bytes == 0;
  if (holds(region) && is_aligned) {
    last_ = region;
    return true;
  }
  if (!is_checked_) return false;
  if (!is_aligned) refuse(status::misaligned_address, formatted("a misaligned access of {} bytes", bytes), address);
  refuse(status::illegal_address, formatted("an access of {} bytes outside a buffer", bytes), address);
}

void Spaces::refuse(int code, std::string_view what, Address address) const {
  const auto is_near = [&](const Region* region) {
    return region != nullptr && region->begin >> window::shift == address >> window::shift;
  };
  const Region* region = at_or_before(address);
  if (const auto after = regions_.upper_bound(address); !is_near(region) && after != regions_.end())
    region = &after->second;
  if (!is_near(region)) throw Fault(code, "{}, at {:#x}, which this GPU cannot reach", what, address);
  throw Fault(code, "{}, at byte {} of {}, which has {}", what, static_cast<int64_t>(address - region->begin),
              region->name, region->bytes);
}

}  // namespace simulator::ptx
