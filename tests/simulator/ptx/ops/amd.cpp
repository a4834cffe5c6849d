// AMD's intrinsics, which api/amd_code.cpp writes as instructions with the names that LLVM has for them.

#include "simulator/ptx/ops/floats.hpp"
#include "simulator/ptx/ops/fragments.hpp"

namespace simulator::ptx {
namespace {

template <auto Function>
Instruction unary(Line& line) {
  return on_floats<1>(line, line.take_type(), 1, Function);
}

Instruction fraction(Line& line) {
  const Type type = line.take_type();
  const double below_one = type.to_double(type.from_double(1) - 1);
  return on_floats<1>(line, type, 1, [=](double x) { return std::min(x - std::floor(x), below_one); });
}

Instruction split_float(Line& line) {
  const Type type = line.take_type();
  const bool wants_exponent = line.take("exp") && !line.take_one_of({"i16", "i32"}).empty();
  line.need(wants_exponent || line.take("mant"));
  return of_operands<1>(line, type, [=](Bits bits) {
    int exponent = 0;
    const double x = type.to_double(bits);
    const double mantissa = std::isfinite(x) ? std::frexp(x, &exponent) : x;
    return wants_exponent ? static_cast<Bits>(exponent) : type.from_double(mantissa);
  });
}

Instruction median(Line& line) {
  return on_floats<3>(line, line.take_type(), 1, [](double a, double b, double c) {
    if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return std::fmin(std::fmin(a, b), c);
    return std::clamp(c, std::min(a, b), std::max(a, b));
  });
}

/// 53 bits of 2/pi, from where they matter for reducing `x`, scaled.
Bits bits_of_two_over_pi(Bits x, Bits segment) {
  static constexpr std::array<Bits, 19> words{
      0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0,
      0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41, 0x3991D639835339F4,
      0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
      0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB};
  constexpr int digits = 53;
  constexpr int last_unshifted_exponent = 1077;
  constexpr int first_rescaled_exponent = 1968;
  constexpr int rescaling = 128;
  const auto exponent = static_cast<int>(x >> 52 & 0x7FF);
  const int skipped = static_cast<int>(segment & 31) * digits + std::max(exponent - last_unshifted_exponent, 0);
  Bits taken = 0;
  for (int bit = skipped; bit < skipped + digits; ++bit)
    taken = taken << 1 | (bit / 64 < std::ssize(words) ? words[bit / 64] >> (63 - bit % 64) & 1 : 0);
  const int scale = -digits - skipped + (exponent >= first_rescaled_exponent ? rescaling : 0);
  return bits_of(std::ldexp(static_cast<double>(taken), scale));
}

Instruction prepare_reduction(Line& line) {
  line.need(line.take("preop") && line.take("f64"));
  return of_operands<2>(line, b32, bits_of_two_over_pi);
}

/// The forms that make one square. A lane has one row of `a` and one column of `b` and of the sums, of which it holds
/// runs: of all its elements along the depth, and of four down the sums.
Instruction matrix_product(Line& line) {
  const Type sum_type = line.take("i32") ? s32 : f32;
  line.need(sum_type == s32 || line.take("f32"));
  Shape shape;
  int length = 0;
  const std::string text(line.take_next());
  line.need(std::sscanf(text.c_str(), "%dx%dx%d%n", &shape.m, &shape.n, &shape.k, &length) == 3);
  const std::string_view name = std::ssize(text) > length ? std::string_view(text).substr(length) : line.take_next();
  const std::optional<Type> type = name == "i8" ? s8 : name == "xf32" ? tf32 : Type::named(name);
  line.take("1k");
  line.need(type && shape.m == shape.n && (shape.m == 16 || shape.m == 32));
  for (const int broadcast : {4, 5, 6}) line.need(line.integer(broadcast) == 0);

  constexpr int run = 4;
  const int side = shape.m;
  const int groups = most_lanes / side;
  const Fragment::Place in_operand = [side, each = shape.k / groups](int lane, int element) {
    return std::pair(lane % side, lane / side * each + element);
  };
  const Fragment::Place in_sums = [=](int lane, int element) {
    return std::pair((element / run * groups + lane / side) * run + element % run, lane % side);
  };
  return warp_product(line, {line.regs(0), sum_type, side, side, in_sums},
                      {line.regs(1), *type, side, shape.k, in_operand},
                      {line.regs(2), *type, side, shape.k, in_operand}, {line.regs(3), sum_type, side, side, in_sums});
}

Instruction intrinsic(Line& line) {
  static const Decoders all = [] {
    Decoders table{{"canonicalize", unary<[](auto x) { return x; }>},
                   {"exp", unary<[](auto x) { return std::exp(x); }>},
                   {"exp2", unary<[](auto x) { return std::exp2(x); }>},
                   {"fmed3", median},
                   {"fract", fraction},
                   {"frexp", split_float},
                   {"log", unary<[](auto x) { return std::log(x); }>},
                   {"log10", unary<[](auto x) { return std::log10(x); }>},
                   {"log2", unary<[](auto x) { return std::log2(x); }>},
                   {"mfma", matrix_product},
                   {"rcp", unary<[](auto x) { return 1 / x; }>},
                   {"rsq", unary<[](double x) { return 1 / std::sqrt(x); }>},
                   {"trig", prepare_reduction}};
    table.merge(amd_wave_intrinsics());
    return table;
  }();
  const auto found = all.find(line.take_next());
  line.need(line.kernel().lanes == most_lanes && found != all.end());
  return found->second(line);
}

}  // namespace

Decoders amd_ops() { return {{"amdgcn", intrinsic}}; }

}  // namespace simulator::ptx
