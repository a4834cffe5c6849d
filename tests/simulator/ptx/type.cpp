#include "simulator/ptx/type.hpp"

namespace simulator::ptx {
namespace {

constexpr Bits half_sign = 0x8000;
constexpr Bits half_nan = 0x7FFF;
constexpr Bits tf32_bits = 0xFFFFE000;

/// To a float of 16 bits, of which `mantissa` are the fraction.
Bits to_half(double value, int mantissa) {
  if (std::isnan(value)) return half_nan;
  const int bias = (1 << (14 - mantissa)) - 1;
  const Bits sign = std::signbit(value) ? half_sign : 0;
  const Bits infinity = half_nan >> mantissa << mantissa;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const auto units = static_cast<Bits>(std::abs(std::nearbyint(std::ldexp(value, mantissa - exponent))));
  const Bits magnitude = (static_cast<Bits>(exponent + bias - 1) << mantissa) + units;
  if (magnitude < infinity) return sign | magnitude;
  const bool rounds_outwards = std::nearbyint(std::copysign(0.75, value)) != 0;
  return sign | (rounds_outwards ? infinity : infinity - 1);
}

}  // namespace

std::optional<Type> Type::named(std::string_view name) {
  static const std::map<std::string, Type, std::less<>> all = [] {
    std::map<std::string, Type, std::less<>> types{{"pred", pred}, {"f16", f16}, {"bf16", bf16},
                                                   {"tf32", tf32}, {"f32", f32}, {"f64", f64}};
    types["f16x2"] = {Kind::ieee, 16, 2};
    types["bf16x2"] = {Kind::bfloat, 16, 2};
    types["f32x2"] = {Kind::ieee, 32, 2};
    types["u16x2"] = {Kind::unsigned_integer, 16, 2};
    types["s16x2"] = {Kind::signed_integer, 16, 2};
    for (const int width : {8, 16, 32, 64}) {
      types[formatted("b{}", width)] = {Kind::untyped, width};
      types[formatted("u{}", width)] = {Kind::unsigned_integer, width};
      types[formatted("s{}", width)] = {Kind::signed_integer, width};
    }
    return types;
  }();
  const auto found = all.find(name);
  return found != all.end() ? std::optional(found->second) : std::nullopt;
}

double Type::to_double(Bits value) const {
  switch (kind) {
    case Kind::bfloat: return as_f32(value << 16);
    case Kind::tf32: return as_f32(value & tf32_bits);
    case Kind::ieee:
      return bits == 64 ? as_f64(value) : bits == 32 ? as_f32(value) : tessera::detail::to_double(tessera::f16, value);
    case Kind::signed_integer: return static_cast<double>(static_cast<int64_t>(extend(value)));
    default: return static_cast<double>(extend(value));
  }
}

Bits Type::from_double(double value) const {
  if (bits == 64) return bits_of(value);
  if (bits == 32) return bits_of(static_cast<float>(value));
  return to_half(value, kind == Kind::bfloat ? 7 : 10);
}

}  // namespace simulator::ptx
