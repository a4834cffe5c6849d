#pragma once

#include "simulator/gpu/fault.hpp"

namespace simulator::ptx {

/// One of PTX's types. A register has 64 bits, of which an instruction heeds only those of its type.
struct Type {
  enum class Kind : std::uint8_t { untyped, unsigned_integer, signed_integer, ieee, bfloat, tf32, predicate };
  Kind kind = Kind::untyped;
  int bits = 32;  ///< Of each of its parts.
  int parts = 1;

  static std::optional<Type> named(std::string_view name);

  int bytes() const { return bits * parts / 8; }
  bool is_signed() const { return kind == Kind::signed_integer; }
  bool is_float() const { return kind == Kind::ieee || kind == Kind::bfloat || kind == Kind::tf32; }
  Bits mask() const { return ~Bits{0} >> (64 - bits); }

  Bits load(const std::byte* data) const {
    Bits value = 0;
    std::memcpy(&value, data, bytes());
    return value;
  }

  /// Applies `function` to each part of the operands.
  template <class Function, class... Operands>
  Bits by_parts(const Function& function, Operands... operands) const {
    if (parts == 1) return function(operands...);
    return function(operands >> bits...) << bits | (function(operands...) & mask());
  }

  /// To 64 bits, with its sign if it has one.
  Bits extend(Bits value) const {
    const int spare = 64 - bits * parts;
    return is_signed() ? static_cast<Bits>(static_cast<int64_t>(value << spare) >> spare) : value << spare >> spare;
  }
  /// Of integers.
  bool is_less(Bits a, Bits b) const {
    const int spare = 64 - bits;
    return is_signed() ? static_cast<int64_t>(a << spare) < static_cast<int64_t>(b << spare) : a << spare < b << spare;
  }

  /// Of the lowest part.
  double to_double(Bits value) const;
  /// One part of a float, rounded in the thread's present mode. Every NaN becomes the same.
  Bits from_double(double value) const;

  bool operator==(const Type&) const = default;
};

inline constexpr Type pred{Type::Kind::predicate, 1};
inline constexpr Type b32{Type::Kind::untyped, 32};
inline constexpr Type s8{Type::Kind::signed_integer, 8};
inline constexpr Type s32{Type::Kind::signed_integer, 32};
inline constexpr Type u32{Type::Kind::unsigned_integer, 32};
inline constexpr Type f16{Type::Kind::ieee, 16};
inline constexpr Type bf16{Type::Kind::bfloat, 16};
inline constexpr Type tf32{Type::Kind::tf32, 32};
inline constexpr Type f32{Type::Kind::ieee, 32};
inline constexpr Type f64{Type::Kind::ieee, 64};

inline float as_f32(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
inline double as_f64(Bits bits) { return std::bit_cast<double>(bits); }
inline Bits bits_of(float value) { return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<std::uint32_t>(value); }
inline Bits bits_of(double value) { return std::bit_cast<Bits>(value); }

}  // namespace simulator::ptx
