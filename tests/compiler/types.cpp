// Complex numbers, floats of 8 bits and integers of 4.

#include <complex>

#include "support/modules.hpp"
#include "support/simulated.hpp"

namespace tessera::test {
namespace {

using Exact = std::complex<long double>;

struct ComplexFunction {
  std::string_view name;
  Value (*built)(const Input&);
  Exact (*exact)(const Exact&);
};

const std::vector<ComplexFunction> complex_functions{
    {"sqrt", sqrt, std::sqrt},    {"exp", exp, std::exp},       {"log", log, std::log},      {"sin", sin, std::sin},
    {"cos", cos, std::cos},       {"tan", tan, std::tan},       {"sinh", sinh, std::sinh},   {"cosh", cosh, std::cosh},
    {"tanh", tanh, std::tanh},    {"asin", asin, std::asin},    {"acos", acos, std::acos},   {"atan", atan, std::atan},
    {"asinh", asinh, std::asinh}, {"acosh", acosh, std::acosh}, {"atanh", atanh, std::atanh}};

/// Both sides of the cuts, the points where they begin, the unit circle, and the ends of the range.
std::vector<Numbers> hard_points(DType part) {
  const double epsilon = std::ldexp(1, -detail::mantissa_bits(part));
  const double huge = part == f32 ? 0x1.8p127 : 0x1.8p1023;
  const double overflowing = part == f32 ? 89 : 710;
  const Numbers sizes{0,           4 / huge, epsilon, 0x1p-6,      0.6,    0.8,  1 - epsilon, 1,
                      1 + epsilon, 3,        40,      overflowing, 0x1p40, huge, HUGE_VAL};
  Numbers line;
  for (const double size : sizes) {
    const double rounded = detail::to_double(part, detail::from_double(part, size));
    line.insert(line.end(), {rounded, -rounded});
  }
  std::vector<Numbers> parts(2);
  for (const double real : line) {
    parts[0].insert(parts[0].end(), line.size(), real);
    parts[1].insert(parts[1].end(), line.begin(), line.end());
  }
  return parts;
}

/// Each part counts by itself, so a small one cannot hide behind the other.
void check_complex_functions(DType part, const Setup& setup = {}) {
  constexpr double most_ulps = 12;
  const double epsilon = std::ldexp(1, -detail::mantissa_bits(part));
  const double least_normal = part == f32 ? 0x1p-126 : 0x1p-1022;
  const std::vector<Numbers> points = hard_points(part);
  const TensorType type(part, {std::ssize(points[0])});
  for (const ComplexFunction& function : complex_functions) {
    const auto body = [&](const Values& x) {
      const Value z = function.built(make_complex(x[0], x[1]));
      return Values{real(z), imag(z)};
    };
    const std::vector<Numbers> found = numbers_from(program_of({type, type}, body), points, setup);
    std::string faults;
    for (std::size_t n = 0; n < points[0].size(); ++n) {
      const Exact exact = function.exact({points[0][n], points[1][n]});
      const bool has_nan = std::isnan(exact.real()) || std::isnan(exact.imag());
      for (const auto& [got, whole] : {std::pair(found[0][n], exact.real()), {found[1][n], exact.imag()}}) {
        const double wanted = detail::to_double(part, detail::from_double(part, static_cast<double>(whole)));
        // Beside a NaN, C leaves the sign open.
        const bool is_same = has_nan ? std::abs(got) == std::abs(wanted) : got == wanted;
        const bool is_near =
            std::isfinite(wanted) && std::abs(got - wanted) <= most_ulps * (epsilon * std::abs(wanted) + least_normal);
        if (!is_same && !is_near && !(std::isnan(got) && std::isnan(wanted)))
          faults += fmt::format("{}({}, {}) has {} for {}\n", function.name, points[0][n], points[1][n], got, wanted);
      }
    }
    CHECK_NO_FAULT(faults.substr(0, 1000));
  }
}

std::string of_pair(const std::function<Value(const Value&, const Value&)>& function, const Numbers& a,
                    const Numbers& b) {
  const auto body = [&](const Values& x) {
    const Value z = function(make_complex(x[0], x[1]), make_complex(x[2], x[3]));
    return Values{real(z), imag(z)};
  };
  return text_from(program_of(std::vector(4, TensorType(f32)), body), {{a[0]}, {a[1]}, {b[0]}, {b[1]}});
}

void check_byte_floats(const Setup& setup = {}) {
  for (const DType dtype : {f8E4M3FN, f8E5M2}) {
    // Each value, and those at and around the middle between it and the next.
    Numbers values;
    Numbers between;
    for (unsigned code = 0; code < 256; ++code) values.push_back(detail::to_double(dtype, code));
    for (unsigned code = 0; code < 255; ++code) {
      const auto middle = static_cast<float>((values[code] + values[code + 1]) / 2);
      between.insert(between.end(), {std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 2 * middle)});
    }
    between.insert(between.end(), {464, 465, 61439, 61440, 1e30, -HUGE_VAL, 1e-40});
    const auto body = [&](const Values& x) { return Values{convert(x[0], f32), convert(x[1], dtype)}; };
    const Computation program = program_of({{dtype, {256}}, {f32, {std::ssize(between)}}}, body);
    const Tensor wide = tensor_of({f32, {std::ssize(between)}}, between);
    const auto rounded = [&](detail::Bits bits) { return detail::to_double(f32, bits); };
    const Tensors expected{tensor_of({f32, {256}}, values),
                           tensor_of({dtype, wide.type.shape()}, detail::mapped(wide.elements, rounded))};
    CHECK_NO_FAULT(disagreement(run(program, {tensor_of({dtype, {256}}, values), wide}, setup), expected, 0));
  }
}

/// `x * 3 - 1` with every other sharding and layout, which puts the ends of tiles into the middle of bytes.
void check_packed_arrays(const Client& client) {
  const Mesh mesh{{"x", 2}, {"y", 3}};
  Random random(4);
  for (int trial = 0; trial < 12; ++trial) {
    const DType dtype = random.among({i4, u4});
    const TensorType type(dtype, {random.between(1, 7), random.between(1, 9)});
    const auto placement = [&] {
      return Placement{.sharding = random_sharding(mesh, type.shape(), random),
                       .layout = Layout(random.shuffled(Dims{0, 1}))};
    };
    const Builder builder;
    const Value x = builder.parameter("x", type, placement());
    const Executable executable = Compiler().compile(builder.build({{"y", x * 3 - 1, placement()}}), client.topology());
    std::vector<std::int8_t> given;
    std::vector<std::int8_t> expected;
    const int least = dtype == i4 ? -8 : 0;
    for (std::int64_t n = 0; n < type.elements(); ++n) {
      given.push_back(static_cast<std::int8_t>(random.between(least, least + 15)));
      expected.push_back(static_cast<std::int8_t>(((given.back() * 3 - 1 - least) & 15) + least));
    }
    const TensorType bytes = type.with_dtype(detail::unpacked_type(dtype));
    const Array result = client.load(executable)(client.put({given.data(), bytes}, executable.parameter("x")))[0];
    for (const Array& array : {result, client.reshard(result, random_sharding(mesh, type.shape(), random))}) {
      std::vector<std::int8_t> found(given.size());
      array.copy_to({found.data(), bytes});
      CHECK(found == expected);
    }
    CHECK(result.spec().shard(0).bytes == (result.spec().tile_type().elements() + 1) / 2);
  }
}

TEST_SUITE("compiler") {
  TEST_CASE("complex functions are right in each part, near their cuts and at infinity") {
    check_complex_functions(f32);
    check_complex_functions(f64);
  }

  TEST_CASE("complex quotients and magnitudes neither overflow nor vanish in between") {
    const auto quotient = [](const Value& a, const Value& b) { return a / b; };
    CHECK(of_pair(quotient, {0x1p127, 0x1p127}, {0x1p127, -0x1p127}) == "0 | 1");
    CHECK(of_pair(quotient, {0x1p-100, 0}, {0x1p-100, 0x1p-100}) == "0.5 | -0.5");
    CHECK(of_pair(quotient, {1, -2}, {0, 0}) == "inf | -inf");
    CHECK(of_pair(quotient, {1, 2}, {HUGE_VAL, HUGE_VAL}) == "0 | 0");
    const auto ratio = [](const Value& a, const Value& b) { return abs(a) / abs(b); };
    CHECK(of_pair(ratio, {0x3p100, 0x4p100}, {0x1p100, 0}) == "5 | 0");
    CHECK(of_pair([](const Value& a, const Value& b) { return pow(a, b); }, {0, 0}, {0, 0}) == "1 | 0");
  }

  TEST_CASE("complex arrays are sharded and laid out like any other") {
    const Mesh mesh{{"x", 2}, {"y", 3}};
    const Client client = Client::host({.devices = 6});
    Random random(3);
    using Number = std::complex<float>;
    for (int trial = 0; trial < 6; ++trial) {
      const TensorType type(complex64, {5, 5});
      const auto placement = [&] {
        return Placement{.sharding = random_sharding(mesh, type.shape(), random),
                         .layout = Layout(random.shuffled(Dims{0, 1}))};
      };
      const Builder builder;
      const Value z = builder.parameter("z", type, placement());
      const Value w = matmul(z, conj(reverse(z, {0}))) + cumulative(z, Reduction::sum, 1) + builder.iota(type, 0);
      const Executable executable = Compiler().compile(builder.build({{"w", w, placement()}}), client.topology());
      std::vector<Number> given(25);
      for (Number& number : given)
        number = {static_cast<float>(random.between(-4, 4)), static_cast<float>(random.between(-4, 4))};
      std::vector<Number> expected;
      for (int row = 0; row < 5; ++row) {
        for (int column = 0; column < 5; ++column) {
          Number& total = expected.emplace_back(row);
          for (int k = 0; k < 5; ++k) total += given[row * 5 + k] * std::conj(given[(4 - k) * 5 + column]);
          for (int k = 0; k <= column; ++k) total += given[row * 5 + k];
        }
      }
      CHECK(client.load(executable)(client.put(given, executable.parameter("z")))[0].to_vector<Number>() == expected);
    }
  }

  TEST_CASE("floats of 8 bits have their values, and round to the nearest") {
    CHECK(detail::to_double(f8E4M3FN, 0x7E) == 448);
    CHECK(detail::to_double(f8E4M3FN, 0x01) == 0x1p-9);
    CHECK(detail::to_double(f8E5M2, 0x7B) == 57344);
    CHECK(detail::to_double(f8E5M2, 0xFC) == -HUGE_VAL);
    const auto through = [](DType dtype) {
      return program_of({{f32, {5}}}, [=](const Values& x) { return Values{convert(x[0], dtype)}; });
    };
    CHECK(text_from(through(f8E4M3FN), {{17, 19, 464, 465, HUGE_VAL}}) == "16 20 448 nan nan");
    CHECK(text_from(through(f8E5M2), {{9, 11, 61439, 61440, NAN}}) == "8 12 57344 inf nan");
    check_byte_floats();
  }

  TEST_CASE("a sum of floats of 8 bits rounds once") {
    const auto body = [](const Values& x) {
      return Values{sum(x[0]), matmul(x[0], transpose(x[0])), max(-x[0], {0, 1})};
    };
    CHECK(text_from(program_of({{f8E4M3FN, {1, 96}}}, body), {{1}}) == "96 | 96 | -1");
  }

  TEST_CASE("integers of 4 bits wrap, and floats saturate when they become them") {
    const auto body = [](const Values& x) {
      const Value wrapped = convert(convert(x[0], i32), i4);
      const Values narrow{convert(x[0], i4), convert(x[0], u4), wrapped, wrapped * wrapped,
                          shift_right_logical(wrapped, 1)};
      return detail::mapped(narrow, [](const Value& y) { return convert(y, i32); });
    };
    CHECK(text_from(program_of({{f32, {4}}}, body), {{-20, -1, 7, 9}}) ==
          "-8 -1 7 7 | 0 0 7 9 | -4 -1 7 -7 | 0 1 1 1 | 6 7 3 4");
  }

  TEST_CASE("a donated array becomes only a result of its own type, whatever stands in for it") {
    const auto alias_of = [](const TensorType& type, const std::function<Value(const Value&)>& function) {
      const Builder builder;
      const Value y = function(builder.parameter("x", type, {.donated = true}));
      return Compiler().compile(builder.build({y}), Client::host().topology()).parameters()[0].aliases;
    };
    CHECK(alias_of({i4, {8}}, [](const Value& x) { return x + 1; }) == 0);
    CHECK(!alias_of({i4, {8}}, [](const Value& x) { return convert(x, i8); }));
    CHECK(!alias_of({f8E5M2, {8}}, [](const Value& x) { return convert(x, u4); }));
    CHECK(!alias_of({complex64, {8}}, [](const Value& z) { return stack({imag(z), real(z)}, 1); }));
  }

  TEST_CASE("integers of 4 bits lie two to a byte, the first in its low bits") {
    const auto body = [](const Values& x) { return Values{bitcast(convert(x[0], u4), u8)}; };
    CHECK(text_from(program_of({{u8, {2, 2}}}, body), {{1, 2, 15, 0}}) == "33 15");
    const Client client = Client::host({.devices = 6});
    const std::vector<std::uint8_t> elements{1, 2, 3};
    const Array array = client.put({elements.data(), {u8, {3}}}, {{u4, {3}}, {}});
    CHECK(*static_cast<const std::uint8_t*>(array.shard_data(0)) == 0x21);
    check_packed_arrays(client);
  }
}

TEST_SUITE("simulated") {
  TEST_CASE("GPUs have complex numbers, floats of 8 bits and integers of 4") {
    for (const char* platform : {"cuda", "hip"}) {
      Machine machine(platform, {.gpu = on_simulator(platform)});
      check_byte_floats({.machine = &machine});
      check_packed_arrays(machine.with(6));
      try {
        check_complex_functions(f32, {.machine = &machine});
      } catch (const Unsupported& error) {
        CHECK(mentions(error.what(), "needs math functions from"));
        MESSAGE("skipped: the complex functions that need the vendor's library");
      }
    }
  }
}

}  // namespace
}  // namespace tessera::test
