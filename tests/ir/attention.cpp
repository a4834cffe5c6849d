// The builder's parts of a transformer, against their definitions in plain C++.

#include "support/check.hpp"

namespace tessera::test {
namespace {

using detail::product;

Numbers varied(const Dims& shape, std::uint64_t seed) {
  Random random(seed);
  Numbers numbers(product(shape));
  for (double& number : numbers) number = static_cast<double>(random.between(-8, 8)) / 8;
  return numbers;
}

double largest_difference(const Numbers& a, const Numbers& b) {
  REQUIRE(a.size() == b.size());
  double largest = 0;
  for (std::size_t n = 0; n < a.size(); ++n)
    largest = std::isnan(a[n] - b[n]) ? HUGE_VAL : std::max(largest, std::abs(a[n] - b[n]));
  return largest;
}

/// Two sequences, with four heads that share two of the keys'.
struct Example {
  static constexpr std::int64_t batch = 2;
  static constexpr std::int64_t heads = 4;
  static constexpr std::int64_t key_heads = 2;
  static constexpr std::int64_t width = 8;

  std::int64_t tokens = 1;
  std::int64_t capacity = 320;
  bool causal = false;
  std::optional<std::int64_t> window{};
  Numbers lengths{};
  bool has_alibi = false;
  std::int64_t page = 0;  ///< Its size, if the caches have pages. They are in reverse order.

  Dims query_shape() const { return {batch, tokens, heads, width}; }
  Dims cache_shape() const { return {batch, capacity, key_heads, width}; }
  std::int64_t length(std::int64_t row) const {
    return lengths.empty() ? capacity : static_cast<std::int64_t>(lengths[row]);
  }

  /// Of a key's first feature.
  std::int64_t place(std::int64_t row, std::int64_t key, std::int64_t head) const {
    const std::int64_t token = row * capacity + key;
    const std::int64_t stored = page == 0 ? token : (batch * capacity / page - 1 - token / page) * page + token % page;
    return (stored * key_heads + head / (heads / key_heads)) * width;
  }

  /// With what is no number, or is huge, wherever it is not in use.
  Numbers cache(std::uint64_t seed) const {
    Numbers numbers = varied(cache_shape(), seed);
    detail::for_each_index({batch, capacity, heads, width}, [&](const Dims& at) {
      if (at[1] >= length(at[0]))
        numbers[place(at[0], at[1], at[2]) + at[3]] = std::array<double, 3>{NAN, -HUGE_VAL, 3e38}[at[1] % 3];
    });
    return numbers;
  }

  bool sees(std::int64_t query, std::int64_t key) const {
    return (!causal || key <= query) && (!window || std::abs(query - key) < *window);
  }

  Numbers expected(const Numbers& q, const Numbers& k, const Numbers& v) const {
    Numbers result;
    detail::for_each_index({batch, tokens, heads}, [&](const Dims& at) {
      const std::int64_t query = length(at[0]) - tokens + at[1];
      const auto own = q.begin() + std::ssize(result);
      Numbers sums(width);
      double total = 0;
      for (std::int64_t key = 0; key < length(at[0]); ++key) {
        if (!sees(query, key)) continue;
        const std::int64_t first = place(at[0], key, at[2]);
        const double bias = has_alibi ? static_cast<double>((key - query) * at[2]) / 64 : 0;
        const double weight =
            std::exp(std::inner_product(own, own + width, k.begin() + first, 0.0) / std::sqrt(width) + bias);
        for (std::int64_t n = 0; n < width; ++n) sums[n] += weight * v[first + n];
        total += weight;
      }
      for (const double sum : sums) result.push_back(total == 0 ? 0 : sum / total);
    });
    return result;
  }

  double error() const {
    const Builder builder;
    const Dims stored = page == 0 ? cache_shape() : Dims{batch * capacity / page, page, key_heads, width};
    const Value q = builder.parameter("q", {f32, query_shape()});
    const Value k = builder.parameter("k", {f32, stored});
    const Value v = builder.parameter("v", {f32, stored});
    std::vector arguments{varied(query_shape(), 1), cache(2), cache(3)};
    AttentionOptions options{.causal = causal, .window = window};
    if (!lengths.empty()) {
      options.lengths = builder.parameter("lengths", {i32, {batch}});
      arguments.push_back(lengths);
    }
    if (page > 0) options.pages = reshape(reverse(builder.iota({i32, {stored[0]}}), {0}), {batch, -1});
    if (has_alibi) {
      options.score = [](const Value& scores, const ScorePositions& at) {
        return scores + convert((at.key - at.query) * at.head, f32) / 64;
      };
    }
    const Numbers found = numbers_from(builder.build({attention(q, k, v, options)}), arguments)[0];
    return largest_difference(found, expected(arguments[0], arguments[1], arguments[2]));
  }
};

TEST_SUITE("ir") {
  TEST_CASE("attention sees what its options say, whether its scores are stored or not") {
    for (const std::int64_t capacity : {48, 320}) {
      const auto most = static_cast<double>(capacity);
      int number = 0;
      for (Example example :
           {Example{.tokens = 3}, Example{.tokens = capacity, .causal = true},
            Example{.tokens = capacity + 5, .causal = true}, Example{.tokens = 40, .causal = true, .window = 7},
            Example{.tokens = 40, .window = 7, .lengths = {20, most}},
            Example{.causal = true, .lengths = {most - 9, 1}}, Example{.tokens = 2, .lengths = {0, 33}},
            Example{.tokens = 20, .causal = true, .lengths = {5, 41}, .has_alibi = true},
            Example{.causal = true, .lengths = {most, 17}, .page = 16}}) {
        CAPTURE(capacity);
        CAPTURE(number++);
        example.capacity = capacity;
        CHECK(example.error() < 1e-5);
      }
    }
  }

  TEST_CASE("rms_norm scales each row by its gain, and rounds once") {
    const Builder builder;
    const Value x = builder.parameter("x", {f16, {2, 2}});
    const Value gain = builder.constant(std::vector{2.0F, -1.0F});
    CHECK(text_from(builder.build({rms_norm(x, 0), rms_norm(x, gain, 0)}), {{1000, -1000, 0.25, 0.25}}) ==
          "1 -1 1 1 | 2 1 2 -1");
  }

  TEST_CASE("rope turns each pair by its position") {
    const auto turned = [](const Dims& shape, const Dims& positions, RopeOptions options, bool is_partial = false) {
      const Builder builder;
      if (is_partial) options.frequencies = builder.constant(std::vector{0.5F});
      const Value x = reshape(builder.iota({f32, {product(shape)}}) + 1, shape);
      return numbers_from(builder.build({rope(x, builder.constant(positions), options)}))[0];
    };
    const auto pair = [](double a, double b, double angle) {
      return Numbers{a * std::cos(angle) - b * std::sin(angle), b * std::cos(angle) + a * std::sin(angle)};
    };
    const Numbers first = pair(1, 3, 3);
    const Numbers second = pair(2, 4, 0.3);
    const Numbers by_halves{first[0], second[0], first[1], second[1], 5, 6, 7, 8};
    CHECK(largest_difference(turned({1, 2, 1, 4}, {3, 0}, {.base = 100}), by_halves) < 1e-5);
    CHECK(largest_difference(turned({2, 1, 1, 4}, {3, 0}, {.base = 100}), by_halves) < 1e-5);
    CHECK(largest_difference(turned({1, 1, 1, 4}, {3}, {.base = 100, .interleaved = true}),
                             detail::joined(pair(1, 2, 3), pair(3, 4, 0.3))) < 1e-5);
    CHECK(largest_difference(turned({1, 1, 1, 5}, {3}, {}, true), detail::joined(pair(1, 2, 1.5), {3, 4, 5})) < 1e-5);
  }

  TEST_CASE("attention, rms_norm and rope say what is wrong with their arguments") {
    const Builder builder;
    const auto array = [&](const Dims& shape, DType dtype = f32) { return builder.full({dtype, shape}, 1); };
    const Value q = array({2, 5, 4, 8});
    const Value k = array({2, 7, 2, 8});
    CHECK_REFUSED("[batch, tokens, heads, features]", attention(array({5, 8}), k, k));
    CHECK_REFUSED("of floats", attention(q, convert(k, i8), k));
    CHECK_REFUSED("may differ only in their features", attention(q, k, q));
    CHECK_REFUSED("queries and keys differ in their features", attention(array({2, 5, 4, 6}), k, k));
    CHECK_REFUSED("a multiple of the key heads", attention(array({2, 5, 3, 8}), k, k));
    CHECK_REFUSED("needs the option pages", attention(array({1, 5, 4, 8}), k, k));
    CHECK_REFUSED("window must be positive", attention(q, k, k, {.window = 0}));
    CHECK_REFUSED("integers of [2], not i32[3]", attention(q, k, k, {.lengths = array({3}, i32)}));
    CHECK_REFUSED("integers of [2, pages], not f32[2,1]", attention(q, k, k, {.pages = array({2, 1})}));
    const ScoreFunction narrows = [](const Value& scores, const ScorePositions& /*at*/) {
      return convert(scores, bf16);
    };
    CHECK_REFUSED("must return f32[2,4,5,7]", attention(q, k, k, {.score = narrows}));
    CHECK_REFUSED("rms_norm needs an array of floats", rms_norm(array({3}, i32)));
    CHECK_REFUSED("even number of features", rope(array({2, 5, 4, 7}), array({5}, i32)));
    CHECK_REFUSED("positions of [2, 5] or [5], not i32[2]", rope(q, array({2}, i32)));
  }
}

}  // namespace
}  // namespace tessera::test
