#include "simulator/ptx/traffic.hpp"

namespace simulator::ptx {
namespace {

constexpr int banks = 32;
constexpr int bank_bytes = 4;

/// The different values of `address / unit` among some lanes. The unit is a power of two.
class Distinct {
public:
  Distinct(const Addresses& addresses, Mask lanes, int unit) {
    const int shift = std::countr_zero(static_cast<unsigned>(unit));
    for (; lanes != 0; lanes &= lanes - 1) values_[size_++] = addresses[std::countr_zero(lanes)] >> shift;
    if (!std::is_sorted(values_.begin(), values_.begin() + size_)) std::sort(values_.begin(), values_.begin() + size_);
    size_ = std::unique(values_.begin(), values_.begin() + size_) - values_.begin();
  }

  int64_t size() const { return size_; }
  std::span<const Address> values() const { return std::span(values_).first(size_); }

private:
  Addresses values_;
  int64_t size_ = 0;
};

/// Shared memory serves as many lanes at once as fill its banks. Different words in one bank take a pass each.
int64_t bank_conflicts(const Addresses& addresses, Mask lanes, int bytes) {
  const int word = std::max(bytes, bank_bytes);
  const int at_once = banks * bank_bytes / word;
  int64_t conflicts = 0;
  for (int first = 0; first < most_lanes - std::countl_zero(lanes); first += at_once) {
    const Distinct words(addresses, lanes & ((Mask{1} << at_once) - 1) << first, word);
    std::array<std::uint8_t, banks> passes{};
    int most = 1;
    for (const Address number : words.values()) most = std::max<int>(most, ++passes[number & (at_once - 1)]);
    conflicts += most - 1;
  }
  return conflicts;
}

}  // namespace

void count_traffic(const Addresses& addresses, Mask lanes, int bytes, Use use, Counts& counts) {
  Mask global = 0;
  Mask shared = 0;
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    if (window::of(addresses[lane]) == 0) global |= Mask{1} << lane;
    if (window::of(addresses[lane]) == window::shared) shared |= Mask{1} << lane;
  }
  if (shared != 0) counts.bank_conflicts += bank_conflicts(addresses, shared, bytes);
  if (global == 0) return;
  Traffic& traffic = writes(use) ? counts.stores : counts.loads;
  traffic.sectors += Distinct(addresses, global, sector_bytes).size();
  traffic.bytes += Distinct(addresses, global, bytes).size() * bytes;
}

}  // namespace simulator::ptx
