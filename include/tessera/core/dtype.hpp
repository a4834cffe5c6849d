#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include <tessera/core/text.hpp>

namespace tessera {

/// The type of an array's elements. Saved executables hold these numbers, so none ever changes.
enum class DType : std::uint8_t {
  i1 = 0,  ///< Stored as one byte, 0 or 1.
  i8 = 1,
  i16 = 2,
  i32 = 3,
  i64 = 4,
  u8 = 5,
  u16 = 6,
  u32 = 7,
  u64 = 8,
  f16 = 9,
  bf16 = 10,
  f32 = 11,
  f64 = 12,
  f8E4M3FN = 13,  ///< It has no infinity: what is too large for it becomes NaN.
  f8E5M2 = 14,
  i4 = 15,  ///< Two share a byte, the first in its low bits.
  u4 = 16,
  complex64 = 17,  ///< A real and then an imaginary part in f32.
  complex128 = 18,
};
using enum DType;

namespace detail {

enum class NumberKind : std::uint8_t { boolean, signed_integer, unsigned_integer, real, complex };

/// All that is true of an element type.
struct TypeTraits {
  DType dtype;
  std::string_view name;
  NumberKind kind;
  int bits;
  int stored_bits;    ///< In an array. Elements of fewer than 8 share a byte.
  int mantissa_bits;  ///< Of a real type or of each part, without the leading one.
  DType computed_in;  ///< Functions convert to this type, and round their result back.
  std::string_view numpy_code;

  constexpr int exponent_bits() const { return bits - 1 - mantissa_bits; }
  constexpr int64_t bytes_of(int64_t elements) const {
    return stored_bits >= 8 ? elements * (stored_bits / 8) : ceil_div(elements, 8 / stored_bits);
  }
};

// clang-format off
/// In the order of their numbers.
inline constexpr std::array all_types{
    TypeTraits{i1,   "i1",   NumberKind::boolean,           1,  8,  0, i1,  "b1"},
    TypeTraits{i8,   "i8",   NumberKind::signed_integer,    8,  8,  0, i8,  "i1"},
    TypeTraits{i16,  "i16",  NumberKind::signed_integer,   16, 16,  0, i16, "i2"},
    TypeTraits{i32,  "i32",  NumberKind::signed_integer,   32, 32,  0, i32, "i4"},
    TypeTraits{i64,  "i64",  NumberKind::signed_integer,   64, 64,  0, i64, "i8"},
    TypeTraits{u8,   "u8",   NumberKind::unsigned_integer,  8,  8,  0, u8,  "u1"},
    TypeTraits{u16,  "u16",  NumberKind::unsigned_integer, 16, 16,  0, u16, "u2"},
    TypeTraits{u32,  "u32",  NumberKind::unsigned_integer, 32, 32,  0, u32, "u4"},
    TypeTraits{u64,  "u64",  NumberKind::unsigned_integer, 64, 64,  0, u64, "u8"},
    TypeTraits{f16,  "f16",  NumberKind::real,             16, 16, 10, f32, "f2"},
    TypeTraits{bf16, "bf16", NumberKind::real,             16, 16,  7, f32, "V2"},
    TypeTraits{f32,  "f32",  NumberKind::real,             32, 32, 23, f32, "f4"},
    TypeTraits{f64,  "f64",  NumberKind::real,             64, 64, 52, f64, "f8"},
    TypeTraits{f8E4M3FN,   "f8E4M3FN",   NumberKind::real,               8,   8,  3, f32,        "V1"},
    TypeTraits{f8E5M2,     "f8E5M2",     NumberKind::real,               8,   8,  2, f32,        "f1"},
    TypeTraits{i4,         "i4",         NumberKind::signed_integer,     4,   4,  0, i8,         ""},
    TypeTraits{u4,         "u4",         NumberKind::unsigned_integer,   4,   4,  0, u8,         ""},
    TypeTraits{complex64,  "complex64",  NumberKind::complex,           64,  64, 23, complex64,  "c8"},
    TypeTraits{complex128, "complex128", NumberKind::complex,          128, 128, 52, complex128, "c16"},
};
// clang-format on

/// Whether a number that comes from a file is that of a type.
constexpr bool is_known(DType type) { return static_cast<std::size_t>(type) < all_types.size(); }
constexpr const TypeTraits& traits_of(DType type) { return all_types[static_cast<std::size_t>(type)]; }

/// The narrowest type of `kind` with at least so many bits. It is packed only if that is its width.
constexpr DType type_with(NumberKind kind, int bits) {
  const TypeTraits* best = nullptr;
  for (const TypeTraits& row : all_types) {
    const bool fits = row.stored_bits < 8 ? row.bits == bits : row.bits >= bits;
    if (row.kind == kind && fits && (best == nullptr || row.bits < best->bits)) best = &row;
  }
  if (best == nullptr) throw InternalError("no type has {} bits", bits);
  return best->dtype;
}

}  // namespace detail

constexpr int bit_width(DType type) { return detail::traits_of(type).bits; }
constexpr bool is_float(DType type) { return detail::traits_of(type).kind == detail::NumberKind::real; }
constexpr bool is_signed(DType type) { return detail::traits_of(type).kind == detail::NumberKind::signed_integer; }
constexpr bool is_unsigned(DType type) { return detail::traits_of(type).kind == detail::NumberKind::unsigned_integer; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }
constexpr bool is_complex(DType type) { return detail::traits_of(type).kind == detail::NumberKind::complex; }
/// Floats and complex numbers, which have gradients.
constexpr bool is_inexact(DType type) { return is_float(type) || is_complex(type); }
/// That of the parts of a complex type. Any other stands for itself.
constexpr DType real_type(DType type) { return type == complex64 ? f32 : type == complex128 ? f64 : type; }
constexpr std::string_view to_string(DType type) { return detail::traits_of(type).name; }

/// Accepts MLIR's `ui32` and `si32` beside `u32` and `i32`.
inline DType parse_dtype(std::string name) {
  if (name.starts_with("ui")) name.erase(1, 1);
  if (name.starts_with("si")) name.erase(0, 1);
  return detail::parse_enum<DType>(name, detail::mapped(detail::all_types, &detail::TypeTraits::name), "element type");
}

/// C++ types that have a DType.
template <class T>
concept Element = std::integral<T> || std::same_as<T, float> || std::same_as<T, double>;

template <class T>
inline constexpr DType dtype_of = [] {
  static_assert(Element<T>, "no element type is stored as this");
  using enum detail::NumberKind;
  constexpr auto kind = std::floating_point<T> ? real : std::is_signed_v<T> ? signed_integer : unsigned_integer;
  return std::same_as<T, bool> ? i1 : detail::type_with(kind, 8 * sizeof(T));
}();

/// `std::complex<float>` and `std::complex<double>`, without their header.
template <class T>
concept ComplexElement = requires(const T number) {
  { number.imag() } -> std::same_as<typename T::value_type>;
  requires Element<typename T::value_type> && std::floating_point<typename T::value_type>;
  requires sizeof(T) == 2 * sizeof(typename T::value_type);
};

template <ComplexElement T>
inline constexpr DType dtype_of<T> = sizeof(T) == 2 * sizeof(float) ? complex64 : complex128;

namespace detail {

/// The size of an array.
constexpr int64_t bytes_of(DType type, int64_t elements) { return traits_of(type).bytes_of(elements); }
constexpr int64_t elements_in(DType type, int64_t bytes) {
  const int bits = traits_of(type).stored_bits;
  return bits >= 8 ? bytes / (bits / 8) : bytes * (8 / bits);
}
/// The least memory that holds one element, for addressing. Use `bytes_of` for sizes.
constexpr int64_t element_bytes(DType type) { return bytes_of(type, 1); }

constexpr bool is_narrow_float(DType type) { return is_float(type) && traits_of(type).computed_in != type; }
constexpr bool is_packed(DType type) { return traits_of(type).stored_bits < 8; }
/// The type that gives each element of a packed one a byte. Any other stands for itself.
constexpr DType unpacked_type(DType type) { return is_packed(type) ? traits_of(type).computed_in : type; }
constexpr bool is_byte_float(DType type) { return is_float(type) && bit_width(type) == 8; }
/// The narrowest complex type that holds the values of a float type.
constexpr DType complex_type(DType type) { return real_type(type) == f64 ? complex128 : complex64; }
constexpr DType unsigned_of_width(int bits) { return type_with(NumberKind::unsigned_integer, bits); }
constexpr DType signed_of_width(int bits) { return type_with(NumberKind::signed_integer, bits); }
constexpr int mantissa_bits(DType type) { return traits_of(type).mantissa_bits; }

}  // namespace detail
}  // namespace tessera

template <>
struct fmt::formatter<tessera::DType> : tessera::detail::EnumFormatter<tessera::DType> {};
