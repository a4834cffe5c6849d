// Sorts, loops of short steps, tiny dimensions, lookups and functions of f64.

#include "cpu/passes.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

/// With ties, both zeros, and every bit of the others random.
Tensor keys_of(const TensorType& type) {
  Random random(type.elements());
  return detail::make_tensor(type, [&](const Dims& /*index*/) -> detail::Bits {
    if (random.one_in(3)) return detail::from_double(type.dtype(), random.among({-0.0, 0.0, 1.0, -2.0, HUGE_VAL}));
    const detail::Bits bits = (random.between(0, INT64_MAX - 1) * detail::Bits{3}) & detail::all_ones(type.dtype());
    return std::isnan(detail::to_double(type.dtype(), bits)) ? 0 : bits;
  });
}

/// The keys in their order, and where they came from.
Values sorted_with_places(const Value& keys, std::int64_t dim, bool is_descending = false) {
  const Body before = [&](const Values& v) { return Values{is_descending ? v[0] > v[1] : v[0] < v[1]}; };
  return sort({keys, keys.builder().iota({i32, keys.shape()}, dim)}, dim, before);
}

/// Compares with the standard library, since the interpreter is slow on long lines.
void check_window(const TensorType& type, std::int64_t start, std::int64_t kept) {
  const Computation program = program_of({type, TensorType(i32)}, [&](const Values& x) {
    return Values{dynamic_slice(sorted_with_places(x[0], 0)[1], {x[1]}, {kept})};
  });
  const Tensor keys = keys_of(type);
  const auto key = [&](std::int64_t n) { return detail::to_double(type.dtype(), keys.elements[n]); };
  Dims order = detail::sequence(type.elements());
  std::ranges::stable_sort(order, {}, key);
  const std::int64_t first = std::clamp<std::int64_t>(start, 0, type.elements() - kept);
  const Tensor expected{{i32, {kept}}, {order.begin() + first, order.begin() + first + kept}};
  const Outcome outcome = run(program, {keys, tensor_of(i32, {static_cast<double>(start)})});
  CHECK(read(outcome.results[0]) == expected);
}

std::string steps_of(const Computation& computation) { return Compiler().compile(computation, avx2()).to_string(); }

TEST_SUITE("compiler") {
  TEST_CASE("a sort by a key is stable, for every type, direction and dimension") {
    for (const DType dtype : {i1, i8, u16, bf16, i32, f32, u64, f64}) {
      const std::int64_t dim = bit_width(dtype) == 16 ? 0 : 1;
      const TensorType type(dtype, dim == 0 ? Dims{530, 2} : Dims{2, 530});
      const Computation program = program_of(
          {type}, [&](const Values& x) { return sorted_with_places(x[0], dim, is_float(dtype) == (dim == 0)); });
      CHECK_NO_FAULT(disagreement(program, {keys_of(type)}));
      CHECK_FALSE(mentions(to_text(staged(program, *backend_of(avx2()))), "sort over"));
    }
  }

  TEST_CASE("a comparator that has no key is still merged") {
    const Computation program = program_of({{i32, {300}}, {i32, {300}}}, [](const Values& x) {
      return sort(x, 0, [](const Values& v) { return Values{(v[0] < v[1]) | (equal(v[0], v[1]) & (v[2] > v[3]))}; });
    });
    CHECK_NO_FAULT(fault_of(program));
    CHECK(mentions(to_text(staged(program, *backend_of(avx2()))), "sort over"));
  }

  TEST_CASE("a sort of which only a part is taken gives that part, in chunks and among ties") {
    for (const std::int64_t start : {-5, 0, 130, 333, 9999}) check_window({f32, {700}}, start, 200);
    check_window({i8, {700}}, 250, 3);
    check_window({f64, {700}}, 77, 400);
    check_window({f32, {40}}, 7, 20);
    check_window({f32, {100'003}}, 20'000, 70'001);
    const Computation top =
        program_of({{f32, {3, 600}}}, [](const Values& x) { return Values{top_k(x[0], 90).indices}; });
    CHECK_NO_FAULT(disagreement(top, {keys_of({f32, {3, 600}})}));
  }

  TEST_CASE("each device sorts only its part of a line that is split") {
    const Sharding split = Mesh{{"x", 4}}.shard("x");
    const auto sorting = [&](std::int64_t length) {
      const Builder builder;
      return builder.build({{"sorted", sort(builder.parameter("x", {f32, {length}}, split)), split}});
    };
    CHECK_NO_FAULT(disagreement(sorting(1200), {keys_of({f32, {1200}})}));
    constexpr std::int64_t length = 1 << 20;
    CHECK(Compiler().compile(sorting(length), avx2()).figures().temp_bytes < 6 * length);
  }

  TEST_CASE("the passes over many lines need no whole temporaries") {
    const TensorType type(f32, {16, 32'000});
    const Computation program = program_of({type}, [](const Values& x) {
      const Body before = [](const Values& pair) { return Values{pair[0] < pair[1]}; };
      return Values{sort({x[0], x[0].builder().iota({i32, x[0].shape()}, 1)}, 1, before)[1]};
    });
    CHECK(Compiler().compile(program, avx2()).figures().temp_bytes < type.bytes() / 4);
  }

  TEST_CASE("a loop of short steps is one kernel, with its branches and the loops that data decides") {
    const auto looping = [](std::int64_t width) {
      return program_of({{i32, {width}}, {i32, {40, width}}}, [&](const Values& x) {
        return for_loop(40, {x[0], x[0] * 2, x[1]}, [&](const Value& n, const Values& now) {
          const Value zero = n.builder().full(i32, 0);
          const Value row = reshape(dynamic_slice(now[2], {n, zero}, {1, width}), {width});
          const Value halved = while_loop(
              {now[0] + row * 1000}, [](const Values& y) { return max(y[0], {0}) > 50; },
              [](const Values& y) { return Values{y[0] / 2}; })[0];
          const Values chosen = switch_case(
              sum(row) % 5,
              {[&] { return Values{halved + 1}; }, [&] { return Values{now[1]}; }, [&] { return Values{-halved}; }});
          return Values{chosen[0], now[0], dynamic_update_slice(now[2], expand_dims(halved, 0), {n, zero})};
        });
      });
    };
    CHECK_NO_FAULT(fault_of(looping(9)));
    CHECK(mentions(steps_of(looping(9)), ": loop of 40 trips"));
    CHECK_FALSE(mentions(steps_of(looping(9)), "case"));
    CHECK(mentions(steps_of(looping(1 << 18)), "case"));
  }

  TEST_CASE("tiny matrices and interleaved colours are written out along their batch") {
    for (const std::int64_t side : {2, 3, 4}) {
      const TensorType matrices(f32, {83, side, side});
      const Computation products =
          program_of({matrices, matrices}, [](const Values& x) { return Values{matmul(x[0], x[1])}; });
      CHECK_NO_FAULT(fault_of(products));
      for (const DType dtype : {u8, f32, f64}) {
        CHECK_NO_FAULT(fault_of(program_of({{dtype, {2, 77, side}}, {dtype, {side, 77}}}, [](const Values& x) {
          return Values{transpose(x[0]), transpose(x[1]), max(x[0], {2}), argmax(x[0], 2)};
        })));
      }
    }
    const Computation planes = program_of({{f32, {512, 3}}}, [](const Values& x) { return Values{transpose(x[0])}; });
    CHECK(mentions(to_text(only_kernel(planes, avx2())), "map over i0 < 512  (i0 in 8 lanes)"));
  }

  TEST_CASE("a sum of rows that are looked up in a split table moves only its result") {
    const auto bags = [](std::int64_t rows, std::int64_t count) {
      const Mesh mesh{{"x", 2}};
      const Builder builder;
      const Value table = builder.parameter("table", {f32, {rows, 64}}, mesh.shard("x"));
      return builder.build(
          {{"sums", sum(take(table, builder.parameter("ids", {i32, {count, 32}}, mesh.shard())), {1}), mesh.shard()}});
    };
    CHECK_NO_FAULT(fault_of(bags(6, 5)));
    CHECK(Compiler().compile(bags(200'000, 4096), avx2()).figures().bytes_moved == 2 * 4096 * 64 * 4);
  }

  TEST_CASE("functions of f64 are within four units of the last place, with their special values") {
    Numbers inputs{0.0,    -0.0,   1,      -1,     HUGE_VAL, -HUGE_VAL, NAN,    5e-324, -5e-324, 1e-310,
                   709.78, 709.79, -745.1, -745.2, -708.5,   1e300,     -1e300, 1e6,    2e6};
    Random random(1);
    while (inputs.size() < 20'000) {
      const double fraction = static_cast<double>(random.between(-(1LL << 53), 1LL << 53)) / 0x1p53;
      inputs.push_back(std::ldexp(
          fraction, static_cast<int>(random.one_in(8) ? random.between(-1070, 1020) : random.between(-6, 10))));
      if (random.one_in(8)) inputs.push_back(1 + fraction * 0x1p-10);
      if (random.one_in(8)) inputs.push_back(std::round(fraction * 1e5) * std::numbers::pi / 2);
    }
    using enum detail::Fn;
    for (const detail::Fn fn : {exp, expm1, log, log1p, tanh, sin, cos}) {
      const Computation program =
          program_of({{f64, {std::ssize(inputs)}}}, [&](const Values& x) { return Values{detail::apply(fn, x[0])}; });
      const Numbers results = numbers_from(program, {inputs})[0];
      std::string fault;
      for (std::size_t n = 0; n < inputs.size(); ++n) {
        const double wanted = detail::info(fn).real(inputs[n], 0);
        const double unit = std::abs(wanted) - std::nextafter(std::abs(wanted), 0);
        const bool is_close =
            results[n] == wanted || (std::isfinite(wanted) && std::abs(results[n] - wanted) <= 4 * unit);
        const bool is_right =
            std::isnan(wanted) ? std::isnan(results[n]) : is_close && std::signbit(results[n]) == std::signbit(wanted);
        if (!is_right) fault = fmt::format("{} of {} is {}, not {}", short_name(fn), inputs[n], results[n], wanted);
      }
      CHECK_MESSAGE(fault.empty(), fault);
    }
  }
}

}  // namespace
}  // namespace tessera::test
