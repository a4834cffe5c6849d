#include "support/check.hpp"

namespace tessera::test {
namespace {

Computation without_parameters(const std::function<Values(const Builder&)>& function) {
  const Builder builder;
  const Values results = function(builder);
  return builder.build({results.begin(), results.end()});
}

Value counting(const Builder& builder, const Dims& shape) {
  return reshape(builder.iota({f32, {detail::product(shape)}}), shape);
}
Value integers(const Builder& builder, const std::vector<std::int32_t>& numbers, const Dims& shape) {
  return builder.constant(numbers, shape);
}
Value seed(const Builder& builder) { return builder.constant(std::vector<std::uint64_t>{7, 0}); }

TEST_SUITE("compiler") {
  TEST_CASE("take_along_axis and put_along_axis broadcast, clamp and drop") {
    CHECK(text_from(without_parameters([](const Builder& b) {
            const Value x = counting(b, {2, 3});
            return Values{take_along_axis(x, integers(b, {2, 9, 0, -1}, {2, 2}), -1),
                          take_along_axis(x, integers(b, {1}, {1, 1}), 0),
                          put_along_axis(x, integers(b, {2, 3}, {2, 1}), -1, 1),
                          put_along_axis(x, integers(b, {1, 1}, {1, 2}), counting(b, {2}) + 10, 1, Reduction::sum)};
          })) == "2 2 3 3 | 3 4 5 | 0 1 -1 3 4 5 | 0 22 2 3 25 5");
    const Builder b;
    CHECK(put_along_axis(counting(b, {2, 0}), integers(b, {0}, {1, 1}), 1, 1).shape() == Dims{2, 0});
    CHECK_REFUSED("the empty dimension 1", take_along_axis(counting(b, {2, 0}), integers(b, {0}, {1, 1}), 1));
    CHECK_REFUSED("needs integers of rank 2", take_along_axis(counting(b, {2, 3}), integers(b, {1}, {1}), 0));
    CHECK_REFUSED("dimension 0 does not broadcast",
                  put_along_axis(counting(b, {2, 3}), integers(b, {1, 1, 1}, {3, 1}), 0, 1));
  }

  TEST_CASE("write_cache writes each sequence's rows at its own place, and drops those that have none") {
    CHECK(text_from(without_parameters([](const Builder& b) {
            const Value rows = counting(b, {2, 2, 1}) + 1;
            const Value cache = b.full({bf16, {2, 3, 1}}, 0);
            const Value pool = b.full({f32, {3, 2, 1}}, 0);
            const Value pages = integers(b, {2, 0, 1, -1}, {2, 2});
            return Values{write_cache(cache, rows, integers(b, {2, -1}, {2})), write_cache(cache, rows, b.full(i32, 1)),
                          write_cache(pool, rows, b.full(i32, 1), pages),
                          write_cache(pool, rows, integers(b, {3, -1}, {2}), pages)};
          })) == "0 0 1 4 0 0 | 0 1 2 0 3 4 | 2 0 0 3 0 1 | 0 1 4 0 0 0");
    const Builder b;
    CHECK(write_cache(counting(b, {3, 2}), counting(b, {1, 1}), b.full(i32, 0), b.full({i32, {1, 0}}, 0)).shape() ==
          Dims{3, 2});
    CHECK_REFUSED("a pool needs its pages", write_cache(counting(b, {3, 2}), counting(b, {2, 1}), b.full(i32, 0)));
  }

  TEST_CASE("einsum takes an ellipsis, which broadcasts, and a result type") {
    const Computation program = program_of({{f32, {2, 1, 3, 4}}, {f32, {5, 4, 2}}}, [](const Values& x) {
      return Values{einsum("...ij,...jk->...ik", x[0], x[1]) - matmul(x[0], x[1]),
                    einsum("a...->...a", x[1]) - transpose(x[1], {1, 2, 0}),
                    einsum("...k->k", x[1]) - sum(x[1], {0, 1})};
    });
    for (const Tensor& difference : interpret(program.program(), arguments_for(program)))
      CHECK(std::ranges::all_of(difference.elements,
                                [](detail::Bits bits) { return detail::to_double(f32, bits) == 0; }));
    CHECK(text_from(without_parameters([](const Builder& b) {
            const Value bytes = b.full({i8, {300}}, 100);
            return Values{einsum("i,i->", bytes, bytes, i32),
                          einsum("i,i->", b.full({bf16, {300}}, 1), b.full({f32, {300}}, 1.25), f32)};
          })) == "3000000 | 375");
    const Builder b;
    CHECK_REFUSED("does not broadcast: 3 meets 2", einsum("...i,...i->...", counting(b, {2, 4}), counting(b, {3, 4})));
    CHECK_REFUSED("cannot sum f32[2] in i32", einsum("i,i->", counting(b, {2}), counting(b, {2}), i32));
    CHECK_REFUSED("one letter for each dimension", einsum("...ij->i", counting(b, {2})));
  }

  TEST_CASE("quantize rounds to within half a step, and quantized_matmul multiplies by what that leaves") {
    for (const Quantization format : {Quantization{8, 32}, {4, 32}, {4, 6}}) {
      const Computation program = without_parameters([&](const Builder& b) {
        const Value weights = random_normal(seed(b), {f32, {24, 96}}).value * convert(b.iota({i32, {24, 1}}) > 0, f32);
        const auto [codes, scales] = quantize(weights, format);
        const Value rounded = dequantize(codes, scales, format);
        const Value errors = max(reshape(abs(rounded - weights), {24, -1, format.group}), {2});
        const Value x = random_uniform(seed(b), {f32, {2, 3, 96}}).value;
        const Value difference = quantized_matmul(x, codes, scales, format) - matmul(x, transpose(rounded));
        return Values{max(errors / maximum(abs(convert(scales, f32)), 1e-9), {0, 1}), max(abs(difference), {0, 1, 2}),
                      mean(abs(rounded - weights))};
      });
      const std::vector<Numbers> found = numbers_from(program);
      // With 4 bits, a weight that is as far from zero as the farthest, but on the other side, has no code.
      CHECK(found[0][0] <= (format.bits == 8 ? 0.501 : 1.01));
      CHECK(found[1][0] < 1e-4);
      CHECK(found[2][0] < (format.bits == 8 ? 0.006 : 0.09));
    }
    const Builder b;
    CHECK_REFUSED("takes 4 or 8 bits", quantize(counting(b, {32}), {.bits = 3}));
    CHECK_REFUSED("a multiple of the group of 32", quantize(counting(b, {48})));
    CHECK_REFUSED("need codes of u8[1,16]", dequantize(b.full({i8, {1, 32}}, 0), b.full({f16, {1}}, 1), {.bits = 4}));
  }

  TEST_CASE("random numbers have their distributions, and the state moves on") {
    constexpr std::int64_t count = 40'000;
    const std::vector<Numbers> found = numbers_from(without_parameters([](const Builder& b) {
      const RandomValue uniform = random_uniform(seed(b), {f32, {count}}, 2, 4);
      const Value normal = random_normal(uniform.state, {f32, {count}}).value;
      const Value narrow = convert(random_uniform(seed(b), {bf16, {count}}).value, f32);
      const Value dice = random_uniform(seed(b), {i8, {count}}, -2, 4).value;
      const Value logits = broadcast(log(b.constant(std::vector<float>{1, 0, 3})), {count, 3});
      const Value picks = expand_dims(random_categorical(seed(b), logits).value, 1);
      return Values{stack({mean(uniform.value), mean(square(uniform.value - 3)), mean(normal), mean(square(normal)),
                           mean(normal * uniform.value)},
                          0),
                    max(narrow, {0}), stack({min(dice, {0}), max(dice, {0})}, 0),
                    mean(equal(picks, b.iota({i32, {3}})), {0})};
    }));
    const Numbers moments{3, 1.0 / 3, 0, 1, 0};
    for (std::size_t n = 0; n < moments.size(); ++n) CHECK(std::abs(found[0][n] - moments[n]) < 0.05);
    CHECK(found[1][0] == 1 - 0x1p-8);
    CHECK(found[2] == Numbers{-2, 3});
    CHECK(std::abs(found[3][0] - 0.25) < 0.01);
    CHECK(found[3][1] == 0);
    const Builder b;
    CHECK_REFUSED("cannot give u8[2] from 0 up to 300", random_uniform(seed(b), {u8, {2}}, 0, 300));
  }

  TEST_CASE("uniform floats stay in a range whose ends their type lacks, or whose span it cannot hold") {
    const std::vector<Numbers> found = numbers_from(without_parameters([](const Builder& b) {
      const Value narrow = convert(random_uniform(seed(b), {bf16, {10'000}}, 0.7, 0.9).value, f32);
      const Value wide = random_uniform(seed(b), {f32, {10'000}}, -3e38, 3e38).value;
      return Values{min(narrow, {0}), max(narrow, {0}), mean(wide > 1.5e38)};
    }));
    CHECK(found[0][0] == 180.0 / 256);
    CHECK(found[1][0] == 230.0 / 256);
    CHECK(std::abs(found[2][0] - 0.25) < 0.02);
    const Builder b;
    CHECK_REFUSED("cannot give f16[2]", random_uniform(seed(b), {f16, {2}}, -1e5, 1));
    CHECK_REFUSED("cannot give bf16[2]", random_uniform(seed(b), {bf16, {2}}, 0.7, 0.701));
  }
}

}  // namespace
}  // namespace tessera::test
