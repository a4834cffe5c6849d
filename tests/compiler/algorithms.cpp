// Fourier transforms, factorisations and ragged ops, against their definitions.

#include <complex>

#include "support/passes.hpp"
#include "support/simulated.hpp"

namespace tessera::test {
namespace {

using Function = std::function<Value(const Values&)>;

Numbers noise(std::int64_t count, std::uint64_t seed) {
  Random random(seed);
  return detail::mapped(detail::sequence(count),
                        [&](std::int64_t) { return static_cast<double>(random.between(-1024, 1024)) / 1024; });
}

/// The largest magnitude that `function` gives for arrays of noise.
double residual(const std::vector<TensorType>& types, const Function& function, const Setup& setup = {}) {
  std::vector<Numbers> arguments;
  for (const TensorType& type : types) arguments.push_back(noise(type.elements(), arguments.size() + 1));
  const auto body = [&](const Values& x) {
    const Value error = abs(function(x));
    return Values{max(error, detail::sequence(error.rank()))};
  };
  return numbers_from(program_of(types, body), arguments, setup)[0][0];
}

/// The mean error of the transform of three lines, by their definition, over the root of the length.
double fourier_error(std::int64_t length, DType part, const Setup& setup = {}) {
  constexpr std::int64_t lines = 3;
  constexpr std::int64_t samples = 40;
  const TensorType type(part, {lines, length});
  const std::vector<Numbers> given{noise(lines * length, 1), noise(lines * length, 2)};
  const auto body = [](const Values& x) {
    const Value z = fft(make_complex(x[0], x[1]));
    return Values{real(z), imag(z)};
  };
  const std::vector<Numbers> found = numbers_from(program_of({type, type}, body), given, setup);
  Random random(5);
  long double worst = 0;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t first = random.between(0, lines - 1) * length;
    const std::int64_t k = random.between(0, length - 1);
    std::complex<long double> error(-found[0][first + k], -found[1][first + k]);
    for (std::int64_t j = 0; j < length; ++j) {
      const long double angle = -2 * std::numbers::pi_v<long double> * (j * k % length) / length;
      error += std::complex<long double>(given[0][first + j], given[1][first + j]) * std::polar(1.0L, angle);
    }
    worst = std::isnan(std::abs(error)) ? HUGE_VAL : std::max(worst, std::abs(error));
  }
  return static_cast<double>(worst) / std::sqrt(length);
}

Value adjoint_of(const Value& x) { return conj(transpose(x, {0, 2, 1})); }
Value diagonal_offset(const Value& like) {
  const TensorType type(i32, like.shape());
  return like.builder().iota(type, like.rank() - 2) - like.builder().iota(type, like.rank() - 1);
}
Value identity_like(const Value& x) { return convert(equal(diagonal_offset(x), 0), x.dtype()); }
Value definite(const Value& x) { return matmul(x, adjoint_of(x)) + identity_like(x) * x.extent(1); }

/// The first two arrays as one complex one, or the first alone.
Value numbers(const Values& x, bool is_complex) { return is_complex ? make_complex(x[0], x[1]) : x[0]; }

void check_factorisations(std::int64_t size, bool is_complex, const Setup& setup = {}) {
  constexpr double tolerance = 1e-10;
  const TensorType square(f64, {2, size, size});
  const auto of_cholesky = [&](const Values& x) {
    const Value a = definite(numbers(x, is_complex));
    const Value l = cholesky(select(diagonal_offset(a) >= 0, a, 1000));
    return abs(matmul(l, adjoint_of(l)) - a) + abs(select(diagonal_offset(l) < 0, l, 0));
  };
  CHECK(residual({square, square}, of_cholesky, setup) < tolerance);

  for (const TensorType& type : {TensorType(f64, {2, size + 3, size}), TensorType(f64, {2, size, size + 3})}) {
    const auto of_qr = [&](const Values& x) {
      const Value a = numbers(x, is_complex);
      const auto [q, r] = qr(a);
      const Value gram = matmul(adjoint_of(q), q);
      return sum(abs(matmul(q, r) - a)) + sum(abs(gram - identity_like(gram))) +
             sum(abs(select(diagonal_offset(r) > 0, r, 0)));
    };
    CHECK(residual({type, type}, of_qr, setup) < tolerance);
  }
}

void check_solve(std::int64_t size, const SolveOptions& options, const Setup& setup = {}) {
  const TensorType square(f64, {2, size, size});
  const TensorType sides(f64, options.from_right ? Dims{2, 5, size} : Dims{2, size, 5});
  const auto of_solve = [&](const Values& x) {
    const Value a = make_complex(x[0], x[1]) / size + 2 * identity_like(convert(x[0], complex128));
    const Value b = convert(x[2], complex128);
    const Value offset = options.lower ? diagonal_offset(a) : -diagonal_offset(a);
    Value triangle = select(offset > 0, a, options.unit_diagonal ? identity_like(a) : a * identity_like(a));
    if (options.transposed) triangle = transpose(triangle, {0, 2, 1});
    const Value solved = triangular_solve(a, b, options);
    return (options.from_right ? matmul(solved, triangle) : matmul(triangle, solved)) - b;
  };
  CHECK(residual({square, square, sides}, of_solve, setup) < 1e-12);
}

/// How far the gradient of a scalar is from its finite difference along one direction, relative to that.
double gradient_error(const std::vector<TensorType>& types, const Function& function) {
  constexpr double step = 1e-6;
  const auto loss = [&](const Values& x) {
    const Value y = function(x);
    return sum(sin(real(y)) + cos(imag(y) + 1));
  };
  const auto error = [&](const Values& all) {
    const Values x(all.begin(), all.begin() + std::ssize(types));
    const Values slopes = grad(loss(x), x);
    Values ahead;
    Values behind;
    Value predicted = x[0].builder().full(f64, 0);
    for (std::size_t n = 0; n < x.size(); ++n) {
      const Value& direction = all[x.size() + n];
      ahead.push_back(x[n] + step * direction);
      behind.push_back(x[n] - step * direction);
      predicted = predicted + sum(slopes[n] * direction);
    }
    return predicted / ((loss(ahead) - loss(behind)) / (2 * step)) - 1;
  };
  return residual(detail::joined(types, types), error);
}

/// Each row by its own matrix, the plain way.
Value dense_ragged_dot(const Value& rows, const Value& matrices, const Value& sizes) {
  const Value ends = expand_dims(cumulative(sizes, Reduction::sum, 0), 0);
  const Value places = rows.builder().iota({i32, {rows.extent(0), 1}});
  const Value is_member = (places >= ends - expand_dims(sizes, 0)) & (places < ends);
  return einsum("mg,mk,gkn->mn", {convert(is_member, rows.dtype()), rows, matrices});
}

void check_ragged_dots(const Setup& setup = {}) {
  const Mesh mesh{{"x", 2}, {"y", 2}};
  Random random(6);
  for (const Numbers& sizes :
       std::vector<Numbers>{{0, 0, 0, 0}, {37, 0, 0, 0}, {0, 1, 20, 3}, {9, 9, 9, 10}, {30, 30, 0, 1}}) {
    const auto program_with = [&](const Function& product) {
      const Builder builder;
      const auto parameter = [&](const char* name, const TensorType& type) {
        return builder.parameter(name, type, {.sharding = random_sharding(mesh, type.shape(), random)});
      };
      const Values x{parameter("rows", {f32, {37, 6}}), parameter("matrices", {f32, {4, 6, 5}}),
                     parameter("sizes", {i32, {4}})};
      const Value y = product(x);
      const Values slopes = grad(sum(square(y)), {x[0], x[1]});
      return builder.build({y, slopes[0], slopes[1]});
    };
    const Computation program = program_with([](const Values& x) { return ragged_dot(x[0], x[1], x[2]); });
    const Computation dense = program_with([](const Values& x) { return dense_ragged_dot(x[0], x[1], x[2]); });
    Tensors arguments = arguments_for(program);
    arguments[2] = tensor_of({i32, {4}}, sizes);
    const Tensors expected = detail::interpret(dense.program(), arguments);
    CHECK_NO_FAULT(disagreement(run(program, arguments, setup), expected, 0));
  }
}

void check_ragged_exchange(const Setup& setup = {}) {
  const Mesh mesh{{"x", 2}};
  const auto body = [&](const Values& x) {
    const ManualOptions options{.in = {6, mesh.shard("x")}, .out = {mesh.shard("x")}};
    const Value received = manual(x[0].builder(), mesh, x, options, [](const Values& own) {
      return Values{ragged_all_to_all(own[0], own[1], {own[2], own[3], own[4], own[5]}, "x")};
    })[0];
    return detail::joined({received}, grad(sum(received * x[0].builder().iota(received.type())), {x[0], x[1]}));
  };
  const TensorType list(i32, {4});
  // Device 0 keeps one row and sends two. Device 1 sends one and keeps none.
  CHECK(text_from(program_of({{f32, {6}}, {f32, {8}}, list, list, list, list}, body),
                  {{1, 2, 3, 4, 5, 6}, {-1}, {0, 1, 2, 0}, {1, 2, 1, 0}, {0, 1, 3, 0}, {1, 1, 2, 0}},
                  setup) == "1 -1 -1 6 -1 2 3 -1 | 0 5 6 0 0 3 | 0 1 2 0 4 0 0 7");
}

Executable compiled_for(std::int64_t devices, const Computation& program) {
  return Compiler().compile(program, Topology::host("x86-64-v3", {1, devices}));
}

TEST_SUITE("compiler") {
  TEST_CASE("fft is right for any length") {
    // One kernel with each radix; a prime; a large prime factor; two kernels.
    for (const std::int64_t length : {1, 2, 60, 1001, 2048, 17, 2 * 1009, 3 << 13}) {
      CAPTURE(length);
      CHECK(fourier_error(length, f32) < 3e-6);
      CHECK(fourier_error(length, f64) < 1e-14);
    }
  }

  TEST_CASE("fft takes n log n time for any length") {
    for (const std::int64_t length : {1 << 20, 1'000'003}) {
      const Computation program =
          program_of({{complex64, {length}}}, [](const Values& z) { return Values{fft(z[0])}; });
      CHECK(compiled_for(1, program).figures().flops < 100 * length * 20);
    }
  }

  TEST_CASE("the other transforms agree with fft") {
    for (const std::int64_t length : {1, 6, 19, 20}) {
      const TensorType type(f64, {9, 4, length});
      CHECK(residual({type}, [](const Values& x) {
              return ifft(fft(x[0], {0, 2}), {2, 0}) - convert(x[0], complex128);
            }) < 1e-13);
      CHECK(residual({type}, [&](const Values& x) {
              return rfft(x[0], {0, 2}) - slice_in_dim(fft(x[0], {0, 2}), 2, 0, length / 2 + 1);
            }) < 1e-13);
      CHECK(residual({type}, [&](const Values& x) { return irfft(rfft(x[0], {1, 2}), length, {1, 2}) - x[0]; }) <
            1e-13);
    }
  }

  TEST_CASE("fft along a split dimension exchanges its data, and gathers none") {
    const Mesh mesh{{"x", 4}};
    for (const Dims& shape : {Dims{64, 32}, Dims{4096}}) {
      const TensorType type(f32, shape);
      const auto program = [&](const Placement& placement) {
        const Builder builder;
        const Value z = fft(builder.parameter("x", type, placement), detail::sequence(type.rank()));
        return builder.build({{"real", real(z), placement}, {"imaginary", imag(z), placement}});
      };
      const Tensors arguments = arguments_for(program({}));
      const Outcome split = run(program({.sharding = mesh.shard("x")}), arguments);
      CHECK_NO_FAULT(disagreement(split, detail::mapped(run(program({}), arguments).results, read), 1e-3));
      const std::int64_t all_to_all = 2 * type.bytes() * 3 / 4;
      CHECK(split.bytes_moved <= (type.rank() == 1 ? 3 : 2) * all_to_all);
      CHECK(split.executable.replications().empty());
    }
  }

  TEST_CASE("Cholesky and QR give their factors, in one block or several") {
    for (const std::int64_t size : {1, 7, 70, 129}) check_factorisations(size, false);
    check_factorisations(37, true);
    const auto factor = [](const Values& x) { return Values{cholesky(x[0])}; };
    CHECK(text_from(program_of({{f32, {2, 2, 2}}}, factor), {{4, 0, 2, 10, 1, 0, 2, 1}}) == "2 0 1 3 nan 0 nan nan");
    CHECK_REFUSED("square", program_of({{f32, {2, 3}}}, factor));
  }

  TEST_CASE("triangular_solve solves each of its equations") {
    for (int kind = 0; kind < 16; ++kind) {
      const auto has = [&](int bit) { return (kind >> bit & 1) != 0; };
      check_solve(kind % 5 == 0 ? 33 + 7 * kind : 6, {has(0), has(1), has(2), has(3)});
    }
  }

  TEST_CASE("a factorisation needs room for a few matrices, however many blocks it has") {
    const TensorType matrix{f32, {512, 512}};
    const auto matrices_for = [&](const auto& function) {
      const Computation program = program_of({matrix}, [&](const Values& x) { return Values{function(x[0])}; });
      return static_cast<double>(compiled_for(1, program).figures().temp_bytes) / (4 * 512 * 512);
    };
    CHECK(matrices_for([](const Value& a) { return cholesky(a); }) < 2);
    CHECK(matrices_for([](const Value& a) { return triangular_solve(a, a); }) < 3);
    CHECK(matrices_for([](const Value& a) { return qr(a).q; }) < 7);
  }

  TEST_CASE("a batch of factorisations is split without communication") {
    const Builder builder;
    const Value a = builder.parameter("a", {f32, {4, 40, 40}}, Mesh{{"x", 4}}.shard("x"));
    const Value solved = triangular_solve(cholesky(a), qr(a).q);
    CHECK(compiled_for(4, builder.build({{"x", solved}})).figures().bytes_moved == 0);
  }

  TEST_CASE("ragged_dot and its gradients are those of the masked product, however it is sharded") {
    check_ragged_dots();
  }

  TEST_CASE("ragged_dot costs the rows that it has") {
    const auto body = [](const Values& x) { return Values{ragged_dot(x[0], x[1], x[2])}; };
    const Computation program = program_of({{f32, {4096, 256}}, {f32, {16, 256, 256}}, {i32, {16}}}, body);
    const Client client = Client::host();
    const Executable executable = Compiler().compile(program, client.topology());
    const auto flops_for = [&](std::int32_t each) {
      const std::array arguments{client.zeros(executable.parameter("x0")), client.zeros(executable.parameter("x1")),
                                 client.put(std::vector(16, each), executable.parameter("x2"))};
      std::array<Array, 1> results;
      const auto profile = std::make_shared<Profile>();
      client.load(executable).execute(arguments, results, {.profile = profile}).wait();
      std::int64_t flops = 0;
      for (const StepTime& step : profile->steps) flops += step.flops;
      return static_cast<double>(flops) / (2.0 * 4096 * 256 * 256);
    };
    CHECK(flops_for(256) == doctest::Approx(1).epsilon(0.1));
    CHECK(flops_for(128) == doctest::Approx(0.5).epsilon(0.1));
    CHECK(flops_for(0) < 0.01);
  }

  TEST_CASE("ragged_all_to_all sends its runs, and their gradients come back") { check_ragged_exchange(); }

  TEST_CASE("the gradients of transforms, factorisations and complex functions agree with finite differences") {
    constexpr double tolerance = 1e-5;
    const TensorType square(f64, {2, 5, 5});
    const TensorType tall(f64, {2, 6, 4});
    const auto z = [](const Values& x) { return make_complex(x[0], x[1]); };
    CHECK(gradient_error({tall, tall}, [&](const Values& x) { return ifft(fft(z(x), {1}), {2}); }) < tolerance);
    CHECK(gradient_error({square}, [](const Values& x) { return rfft(x[0]); }) < tolerance);
    CHECK(gradient_error({tall, tall}, [&](const Values& x) { return irfft(z(x), 6); }) < tolerance);
    const auto of_parts = [&](const Values& x) {
      return make_complex(abs(z(x)), imag(z(x))) / pow(conj(z(x)) + 3, z(x));
    };
    CHECK(gradient_error({square, square}, of_parts) < tolerance);
    using Unary = Value (*)(const Input&);
    for (const Unary function :
         std::initializer_list<Unary>{sqrt, rsqrt, exp, expm1, log, log1p, sigmoid, sin, cos, tan, sinh, cosh, tanh,
                                      asin, acos, atan, asinh, acosh, atanh})
      CHECK(gradient_error({square, square}, [&](const Values& x) { return function(z(x)); }) < tolerance);
    for (const bool is_complex : {false, true}) {
      CAPTURE(is_complex);
      const auto a = [&](const Values& x) { return numbers(x, is_complex); };
      CHECK(gradient_error({square, square}, [&](const Values& x) { return cholesky(definite(a(x))); }) < tolerance);
      CHECK(gradient_error({square, square}, [&](const Values& x) {
              return triangular_solve(definite(a(x)), a(x), {.lower = false});
            }) < tolerance);
      CHECK(gradient_error({tall, tall}, [&](const Values& x) { return qr(a(x)).q; }) < tolerance);
      CHECK(gradient_error({tall, tall}, [&](const Values& x) { return qr(adjoint_of(a(x))).r; }) < tolerance);
    }
  }
}

TEST_SUITE("simulated") {
  TEST_CASE("GPUs have transforms, factorisations and ragged ops") {
    for (const char* platform : {"cuda", "hip"}) {
      Machine machine(platform, {.gpu = on_simulator(platform)});
      const Setup setup{.machine = &machine};
      for (const std::int64_t length : {60, 17, 4096}) CHECK(fourier_error(length, f32, setup) < 3e-6);
      check_factorisations(5, false, setup);
      check_solve(6, {}, setup);
      check_ragged_dots(setup);
      check_ragged_exchange(setup);
    }
  }
}

}  // namespace
}  // namespace tessera::test
