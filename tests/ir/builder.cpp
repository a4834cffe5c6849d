#include <thread>

#include "support/check.hpp"

namespace tessera::test {
namespace {

/// What the interpreter makes of a value with no parameters.
std::vector<double> numbers(const Value& value) {
  const Tensor tensor = detail::interpret(value.builder().build({value}).program(), {})[0];
  return detail::mapped(tensor.elements, [&](detail::Bits bits) { return detail::to_double(value.dtype(), bits); });
}

TEST_SUITE("ir") {
  TEST_CASE("functions mean what NumPy's do") {
    const Builder builder;
    const Value a = builder.constant(std::vector<float>{1, 2, 3, 4, 5, 6}, Dims{2, 3});
    const Value v = builder.constant(std::vector<float>{10, 30, 20});
    using Numbers = std::vector<double>;
    CHECK(numbers(a + v) == Numbers{11, 32, 23, 14, 35, 26});
    CHECK(numbers(matmul(a, v)) == Numbers{130, 310});
    CHECK(numbers(einsum("ij,kj,k->i", a, a, slice(v, {0}, {2}))) == Numbers{1100, 2630});
    CHECK(numbers(transpose(a)) == Numbers{1, 4, 2, 5, 3, 6});
    CHECK(numbers(einsum("ij->j", {a})) == Numbers{5, 7, 9});
    CHECK(numbers(mean(a, {0})) == Numbers{2.5, 3.5, 4.5});
    CHECK(numbers(select(a > 3, a, -1)) == Numbers{-1, -1, -1, 4, 5, 6});
    CHECK(numbers(pad(v, 0.0, {-1}, {1}, {1})) == Numbers{0, 30, 0, 20, 0});
    CHECK(numbers(cumulative(v, Reduction::sum, 0, From::end)) == Numbers{60, 50, 20});
    CHECK(numbers(argmax(v, 0)) == Numbers{1});
    CHECK(numbers(top_k(v, 2).indices) == Numbers{1, 2});
    CHECK(numbers(dynamic_slice(v, {builder.full(i32, 9)}, {2})) == Numbers{30, 20});
    CHECK(numbers(for_loop(3, {v}, [](const Value&, const Values& now) { return Values{now[0] * 2}; })[0]) ==
          Numbers{80, 240, 160});
    CHECK(numbers(sum(softmax(a)))[0] == doctest::Approx(2));
  }

  TEST_CASE("random bits match the published test vectors of Random123") {
    const Builder builder;
    const Value zeros = builder.full({u64, {3}}, 0);
    CHECK(numbers(random_bits(zeros, {u32, {4}}).bits) ==
          std::vector<double>{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8});
    CHECK(numbers(random_bits(slice(zeros, {0}, {2}), {u32, {2}}, RandomAlgorithm::threefry).bits) ==
          std::vector<double>{0x6B200159, 0x99BA4EFE});
  }

  TEST_CASE("a mistake throws at its call, and the builder stays usable") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {4, 6}});
    const Value n = builder.parameter("n", {i32, {4, 6}});
    CHECK_REFUSED("dot_general contracts dimension 1 of f32[4,6] with dimension 0 of f32[4,6]", matmul(x, x));
    CHECK_REFUSED("add of (f32[4,6], i32[4,6]): the element types differ", x + n);
    CHECK_REFUSED("the shapes do not broadcast", x * transpose(x));
    CHECK_REFUSED("not defined for i32[4,6]", exp(n));
    CHECK_REFUSED("0.5 is not a value of i32", n * 0.5);
    CHECK_REFUSED("f32[4,6]", reshape(x, {5, 5}));
    CHECK_REFUSED("has no dimension 2", sum(x, {2}));
    CHECK_REFUSED("another Builder", x + Builder().parameter("y", {f32, {4, 6}}));
    CHECK_REFUSED("only in a manual region", all_reduce(x, "x"));
    CHECK_REFUSED("an empty Value", Value() + 1);
    Value leaked;
    CHECK_REFUSED("while", for_loop(2, {x}, [&](const Value& i, const Values&) { return Values{leaked = i + 1}; }));
    CHECK_REFUSED("outside the region", leaked + 1);
    CHECK_NO_FAULT(fault_of(builder.build({x + convert(n, f32)})));
  }

  TEST_CASE("builders on different threads share nothing") {
    std::array<std::string, 4> texts;
    {
      std::vector<std::jthread> threads;
      threads.reserve(texts.size());
      for (std::string& text : texts) threads.emplace_back([&text] { text = increment().to_string(); });
    }
    for (const std::string& text : texts) CHECK(text == increment().to_string());
  }
}

}  // namespace
}  // namespace tessera::test
