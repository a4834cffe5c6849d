// Results that neither a sharding nor a rewrite may change.

#include "support/check.hpp"

namespace tessera::test {
namespace {

const double inf = HUGE_VAL;

Mesh pair() { return {{"x", 2}}; }

/// `then` of the sum of a vector that is split over two devices.
Computation after_sum(const std::function<Value(const Value&)>& then) {
  const Builder builder;
  return builder.build({then(sum(builder.parameter("x", {f32, {2}}, pair().shard("x"))))});
}

/// The largest relative error of `computation`, whose arguments are all `term`, against `exact(index)`.
double worst_error(const Computation& computation, const std::vector<Numbers>& terms,
                   const std::function<double(std::size_t)>& exact, const Setup& setup) {
  const Numbers got = numbers_from(computation, terms, setup)[0];
  double worst = 0;
  for (std::size_t n = 0; n < got.size(); ++n) worst = std::max(worst, std::abs(got[n] / exact(n) - 1));
  return worst;
}

/// Equal terms are the worst case: a sum that takes one after another is off by a percent at this length.
void check_long_sums(const Setup& setup) {
  constexpr std::int64_t length = 1 << 20;
  constexpr double term = 0.1F;
  constexpr double tolerance = 1e-5;
  const auto total = [](std::size_t) { return length * term; };
  for (const auto& [shape, dim] : {std::pair(Dims{length}, 0), {{2, length}, 1}, {{length, 3}, 0}, {{length, 16}, 0}}) {
    CAPTURE(detail::list(shape));
    const Builder builder;
    CHECK(worst_error(builder.build({sum(builder.parameter("x", {f32, shape}), {dim})}), {{term}}, total, setup) <
          tolerance);
  }
  for (const auto& [rows, columns] : {std::pair(1, 1), {1, 8}, {8, 8}}) {
    CAPTURE(rows * columns);
    const Builder builder;
    const Value a = builder.parameter("a", {f32, {rows, length}});
    const Value b = builder.parameter("b", {f32, {length, columns}});
    CHECK(worst_error(builder.build({matmul(a, b)}), {{term}, {1}}, total, setup) < tolerance);
  }
  for (const std::int64_t columns : {1, 4}) {
    const Builder builder;
    const Computation running =
        builder.build({cumulative(builder.parameter("x", {f32, {length, columns}}), Reduction::sum, 0)});
    const auto so_far = [&](std::size_t n) {
      const std::size_t terms = n / columns + 1;
      return static_cast<double>(terms) * term;
    };
    CHECK(worst_error(running, {{term}}, so_far, setup) < tolerance);
  }
}

TEST_CASE("long sums keep their digits on a GPU" * doctest::test_suite("gpu")) {
  Machine machine("opencl");
  try {
    machine.with(1);
  } catch (const DeviceError& missing) {
    MESSAGE("skipped: ", missing.what());
    return;
  }
  check_long_sums({.machine = &machine});
}

TEST_SUITE("passes") {
  TEST_CASE("long sums keep their digits") { check_long_sums({}); }

  TEST_CASE("a running sum of terms that are not negative never falls, and keeps an infinity") {
    Random random(1);
    Numbers terms(5000);
    for (double& term : terms) term = random.one_in(2) ? 0 : 1.0 / static_cast<double>(random.between(1, 1000));
    terms[4000] = inf;
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {std::ssize(terms)}});
    const Numbers sums = numbers_from(builder.build({cumulative(x, Reduction::sum, 0)}), {terms})[0];
    CHECK(std::is_sorted(sums.begin(), sums.end()));
    CHECK(std::count(sums.begin(), sums.end(), inf) == 1000);
  }

  TEST_CASE("long running sums agree with the interpreter in every direction") {
    for (const Dims& shape : {Dims{203}, {3, 131}, {131, 19}}) {
      for (const From from : {From::start, From::end}) {
        const Builder builder;
        const Value x = builder.parameter("x", {f32, shape}, pair().shard());
        const std::int64_t longest = std::max_element(shape.begin(), shape.end()) - shape.begin();
        const Value padded = pad(x, 1.0, Dims(shape.size(), 1), Dims(shape.size(), 2));
        CHECK_NO_FAULT(fault_of(builder.build({cumulative(padded, Reduction::sum, longest, from)})));
      }
    }
  }

  TEST_CASE("activations and log_softmax give what their formulas give, also far from zero") {
    const Numbers inputs{-100, -20, -3, -0.5, 0, 0.25, 1, 4, 30, 100};
    const auto check = [&](const std::function<Value(const Value&)>& function, double (*exact)(double)) {
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {std::ssize(inputs)}}, pair().shard("x"));
      const Numbers got = numbers_from(builder.build({function(x)}), {inputs})[0];
      for (std::size_t n = 0; n < inputs.size(); ++n) {
        CAPTURE(inputs[n]);
        CHECK(got[n] == doctest::Approx(exact(inputs[n])).epsilon(1e-5).scale(1e-30));
      }
    };
    check([](const Value& x) { return silu(x); }, [](double x) { return x / (1 + std::exp(-x)); });
    check([](const Value& x) { return softplus(x); }, [](double x) { return std::log1p(std::exp(x)); });
    check([](const Value& x) { return gelu_exact(x); }, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; });
    check([](const Value& x) { return log_softmax(x); }, [](double x) { return x - 100; });

    const Builder builder;
    const Computation columns = builder.build({log_softmax(builder.parameter("x", {f32, {2, 2}}), 0)});
    const Numbers got = numbers_from(columns, {{0, 5, std::log(3), 5}})[0];
    for (std::size_t n = 0; const double share : {0.25, 0.5, 0.75, 0.5})
      CHECK(std::exp(got[n++]) == doctest::Approx(share));
  }

  TEST_CASE("a partial sum is reduced before it is scaled") {
    CHECK(text_from(after_sum([](const Value& total) { return total / 0; }), {{3, 0}}) == "inf");
    CHECK(text_from(after_sum([](const Value& total) { return total * 1e35; }), {{1e6, -1e6}}) == "0");

    const Builder builder;
    const Value table = builder.parameter("table", {f32, {4, 2}}, pair().shard("x"));
    const Value rows = take(table, builder.parameter("ids", {i32, {2}}, pair().shard()));
    CHECK(text_from(builder.build({rows * inf}), {{1, 2, 3, 4, 5, 6, -7, 8}, {0, 3}}) == "inf inf -inf inf");
  }

  TEST_CASE("a difference of lookups keeps the sign of its zero") {
    const Builder builder;
    const Value ids = builder.parameter("ids", {i32, {1}}, pair().shard());
    const auto row = [&](const char* name) {
      return take(builder.parameter(name, {f32, {64, 2}}, pair().shard("x")), ids);
    };
    const Value first = row("first");
    CHECK(text_from(builder.build({1 / (first - row("second"))}), {{3}, {-0.0}, {0}}) == "-inf -inf");
  }

  TEST_CASE("a scatter drops all of a window that is partly outside") {
    for (const Sharding& sharding : {pair().shard(), pair().shard("x")}) {
      const Builder builder;
      const Value table = builder.parameter("table", {f32, {6}}, sharding);
      const Value starts = builder.parameter("starts", {i32, {3, 1}});
      const Value updates = builder.parameter("updates", {f32, {3, 3}});
      const Value added = scatter(table, starts, updates, {.window_dims = {1}, .indexed_dims = {0}}, Reduction::sum);
      CHECK(text_from(builder.build({{"added", added, sharding}}), {{0}, {-1, 2, 4}, {1}}) == "0 0 1 1 1 0");
    }
  }

  TEST_CASE("a scatter adds f16 and bf16 in f32") {
    for (const DType dtype : {f16, bf16}) {
      const Builder builder;
      const Value ids = builder.parameter("ids", {i32, {4096, 1}});
      const Value ones = builder.parameter("ones", {dtype, {4096}}, pair().shard("x"));
      const IndexingDims dims{.collapsed_dims = {0}, .indexed_dims = {0}};
      const Value counts = scatter(builder.full({dtype, {2}}, 0), ids, ones, dims, Reduction::sum);
      CHECK(text_from(builder.build({counts}), {{1}, {1}}) == "0 4096");
    }
  }

  TEST_CASE("an infinity reaches only the outputs of a transposed convolution that depend on it") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {1, 3, 1}});
    const Value filter = builder.parameter("filter", {f32, {3, 1, 1}});
    const Value y = convolution(x, filter, {.window = {.low = {2}, .high = {2}, .base_dilation = {2}}});
    CHECK(text_from(builder.build({y}), {{1, inf, 2}, {1}}) == "1 1 inf inf inf 2 2");
  }
}

}  // namespace
}  // namespace tessera::test
