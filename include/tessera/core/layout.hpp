#pragma once

#include <array>

#include <tessera/core/text.hpp>

namespace tessera {

/// The order of an array's dimensions in memory. Prints minor to major, as XLA does: `{1,0}` is row-major.
class TESSERA_API Layout {
public:
  using tessera_value = void;

  Layout() = default;
  TESSERA_DEFERRED explicit Layout(Dims minor_to_major);

  TESSERA_DEFERRED static Layout column_major(std::int64_t rank);
  TESSERA_DEFERRED static Layout row_major(std::int64_t rank);
  TESSERA_DEFERRED static Layout parse(std::string_view text);

  std::int64_t rank() const { return std::ssize(order_); }
  const Dims& minor_to_major() const { return order_; }

  /// The distance in elements between neighbours along each dimension of a dense array.
  TESSERA_DEFERRED Dims strides(const Dims& shape) const;

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Layout&) const = default;

private:
  Dims order_;
};

/// Where an array's bytes live.
enum class MemoryKind : std::uint8_t { device, pinned_host, unpinned_host };

namespace detail {
inline constexpr std::array<std::string_view, 3> memory_kind_names{"device", "pinned_host", "unpinned_host"};
}

constexpr std::string_view to_string(MemoryKind kind) { return detail::memory_kind_names[static_cast<int>(kind)]; }

inline MemoryKind parse_memory_kind(std::string_view name) {
  return detail::parse_enum<MemoryKind>(name, detail::memory_kind_names, "memory kind");
}

}  // namespace tessera

template <>
struct fmt::formatter<tessera::MemoryKind> : tessera::detail::EnumFormatter<tessera::MemoryKind> {};
