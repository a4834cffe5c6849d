#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include <tessera/core/text.hpp>

namespace tessera {

/// The type of an array's elements. `i1` is stored as one byte, 0 or 1.
enum class DType : std::uint8_t { i1, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
using enum DType;

namespace detail {
inline constexpr std::array<std::string_view, 13> dtype_names{"i1",  "i8",  "i16", "i32",  "i64", "u8", "u16",
                                                              "u32", "u64", "f16", "bf16", "f32", "f64"};
inline constexpr std::array<int, 13> dtype_bits{1, 8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 64};
}  // namespace detail

constexpr int bit_width(DType type) { return detail::dtype_bits[static_cast<int>(type)]; }
constexpr bool is_float(DType type) { return type >= f16; }
constexpr bool is_signed(DType type) { return type >= i8 && type <= i64; }
constexpr bool is_unsigned(DType type) { return type >= u8 && type <= u64; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
constexpr std::string_view to_string(DType type) { return detail::dtype_names[static_cast<int>(type)]; }

/// Accepts MLIR's `ui32` and `si32` beside `u32` and `i32`.
inline DType parse_dtype(std::string name) {
  if (name.starts_with("ui")) name.erase(1, 1);
  if (name.starts_with("si")) name.erase(0, 1);
  return detail::parse_enum<DType>(name, detail::dtype_names, "element type");
}

/// C++ types that have a DType.
template <class T>
concept Element = std::integral<T> || std::same_as<T, float> || std::same_as<T, double>;

template <Element T>
inline constexpr DType dtype_of = [] {
  constexpr int rank = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
  if constexpr (std::same_as<T, bool>) return i1;
  else if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  else return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? i8 : u8) + rank);
}();

namespace detail {

constexpr int64_t element_bytes(DType type) { return (bit_width(type) + 7) / 8; }
constexpr bool is_half(DType type) { return type == f16 || type == bf16; }
constexpr DType unsigned_of_width(int bits) { return bits <= 8 ? u8 : bits == 16 ? u16 : bits == 32 ? u32 : u64; }
constexpr DType signed_of_width(int bits) { return bits <= 8 ? i8 : bits == 16 ? i16 : bits == 32 ? i32 : i64; }
constexpr int mantissa_bits(DType type) { return type == f16 ? 10 : type == bf16 ? 7 : type == f32 ? 23 : 52; }

}  // namespace detail
}  // namespace tessera

template <>
struct fmt::formatter<tessera::DType> : tessera::detail::EnumFormatter<tessera::DType> {};
