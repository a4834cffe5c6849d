// What sweeps give, and what they cost in memory, traffic and instructions.

#include "runtime/on_simulator.hpp"
#include "support/attention_generator.hpp"
#include "sweep/programs.hpp"

namespace tessera::test {
namespace {

constexpr std::int64_t keys = 512;

/// The result of one query of 1 over keys and values of one feature. `mask` is given the positions of the keys.
double attended(const Numbers& k, const Numbers& v,
                const std::function<Value(const Value& scores, const Value& at)>& mask) {
  const Builder builder;
  const Head head = head_of(builder, 1, std::ssize(k), 1);
  const Value scores = products_of(head);
  const Value weights = softmax(mask(scores, builder.iota({i32, scores.shape()}, 1)));
  return numbers_from(builder.build({matmul(weights, head.v)}), {{1}, k, v})[0][0];
}

/// With another number at the end.
Numbers ending_in(double most, double last) {
  Numbers numbers(keys, most);
  numbers.back() = last;
  return numbers;
}

std::int64_t temp_bytes_of(const Computation& computation, const Topology& topology) {
  return Compiler().compile(computation, topology).figures().temp_bytes;
}

/// Compares a program whose long vectors go in chunks with the same program when it stores its scores.
void check_chunks(const Computation& computation) {
  const Computation swept = Compiler::partition(computation, avx2(), {.memory_limit = std::int64_t{1} << 40});
  REQUIRE(mentions(swept.to_string(), "tessera.sweep"));
  REQUIRE_FALSE(mentions(Compiler::partition(computation, avx2()).to_string(), "tessera.sweep"));
  const Tensors arguments = arguments_for(computation);
  const Tensors expected = detail::mapped(run(computation, arguments).results, read);
  CHECK_NO_FAULT(disagreement(run(swept, arguments), expected, 1e-3));
}

/// Of all kernels of one call on a simulated GPU.
double instructions_of(const Computation& computation, const std::vector<Numbers>& arguments) {
  simulator::reset({.gpus = 1, .counts = true});
  Machine gpu("cuda", {.gpu = on_simulator("cuda")});
  numbers_from(computation, arguments, {.machine = &gpu});
  double total = 0;
  for (const simulator::Counts& launch : simulator::record().counts)
    total += static_cast<double>(launch.warp_instructions);
  return total;
}

TEST_SUITE("passes") {
  TEST_CASE("generated attention agrees with the interpreter") {
    Machine host;
    for (std::uint64_t seed = 0; seed < 30; ++seed) CHECK_NO_FAULT(check_attention(seed, host));
  }

  TEST_CASE("a row that sees nothing gives what the plain ops give") {
    const Numbers zeros(keys, 0);
    const Numbers values = ending_in(0, keys);
    CHECK(attended(zeros, values, [](const Value& x, const Value& at) { return select(at < 0, x, -1e30); }) == 1);
    CHECK(attended(zeros, values, [](const Value& x, const Value& at) { return x + select(at < 0, 0, -1e9); }) == 1);
    CHECK(std::isnan(
        attended(zeros, values, [](const Value& x, const Value& at) { return select(at < 0, x, -HUGE_VAL); })));
  }

  TEST_CASE("attention with whole rows needs no pass after it, and a row that sees nothing is still NaN") {
    const Builder builder;
    const Head head = head_of(builder, 1024, keys, 1);
    const Value scores = products_of(head);
    const TensorType places(i32, scores.shape());
    const Value shown = select(builder.iota(places, 1) < builder.iota(places, 0), scores, -HUGE_VAL);
    const Computation program = builder.build({matmul(softmax(shown), head.v)});
    const std::string steps = Compiler().compile(program, avx2()).to_string();
    CHECK(mentions(steps.substr(steps.rfind("kernel")), "sweep"));
    const Numbers means = numbers_from(program, {{1}, {0}, {3}})[0];
    CHECK(std::isnan(means[0]));
    CHECK(means[1] == 3);
  }

  TEST_CASE("a score may outweigh its mask, or lie below it") {
    const Numbers values = ending_in(1, 7);
    const auto added = [](const Value& x, const Value& at) { return x + select(at < 10, 0, -1e9); };
    CHECK(attended(ending_in(0, 2e9), values, added) == 7);
    CHECK(attended(ending_in(0, 5e8), values, added) == 1);
    const auto chosen = [](const Value& x, const Value& at) { return select(at < keys - 1, x, -1e9); };
    CHECK(attended(Numbers(keys, -2e9), values, chosen) == 7);
  }

  TEST_CASE("what is not finite spreads only from where it is seen") {
    for (const double low : {-HUGE_VAL, -1e9}) {
      for (const std::int64_t length : {std::int64_t{10}, keys - 1}) {
        const auto chosen = [&](const Value& x, const Value& at) { return select(at < length, x, low); };
        const auto added = [&](const Value& x, const Value& at) { return x + select(at < length, 0, low); };
        CHECK(attended(ending_in(0, NAN), ending_in(2, HUGE_VAL), chosen) == 2);
        CHECK(attended(ending_in(0, HUGE_VAL), ending_in(2, NAN), added) == 2);
      }
    }
    const auto all_but_first = [](const Value& x, const Value& at) { return select(at > 0, x, -HUGE_VAL); };
    CHECK(std::isnan(attended(ending_in(0, -1000), ending_in(2, NAN), all_but_first)));
    CHECK(std::isnan(attended(ending_in(0, HUGE_VAL), ending_in(2, 2), all_but_first)));
  }

  TEST_CASE("weights that are replaced by 0 leave the others as the plain ops have them") {
    const Builder builder;
    const Head head = head_of(builder, 1, keys, 1);
    const Value scores = products_of(head);
    const Value shows = builder.iota({i32, scores.shape()}, 1) < builder.parameter("length", i32);
    const auto mean_with = [&](const Value& shift) {
      const Value weights = select(shows, exp(scores - shift), 0);
      return matmul(weights / sum(weights, {1}, keep_dims), head.v);
    };
    const Value greatest = max(scores, {1}, keep_dims);
    const Value greatest_seen = max(select(shows, scores, -HUGE_VAL), {1}, keep_dims);
    const Computation far_below = builder.build({mean_with(greatest_seen), greatest});
    CHECK(numbers_from(far_below, {{1}, ending_in(0, 500), ending_in(2, 7), {16}})[0][0] == 2);
    CHECK(std::isnan(numbers_from(builder.build({mean_with(greatest)}), {{1}, {0}, {2}, {0}})[0][0]));
  }

  TEST_CASE("a long row keeps the digits of its small weights") {
    constexpr std::int64_t columns = 1 << 20;
    constexpr double small = -21;
    Numbers k(columns, small);
    Numbers v(columns, 0);
    k[0] = 0;
    v[0] = 1;
    const double expected = 1 / (1 + (columns - 1) * std::exp(small));
    CHECK(std::abs(attended(k, v, [](const Value& x, const Value& /*at*/) { return x; }) - expected) < 1e-5);
  }

  TEST_CASE("attention of 128k tokens needs less than its inputs, forward and backward") {
    constexpr std::int64_t tokens = 128 << 10;
    constexpr std::int64_t width = 128;
    for (const Topology& topology : {avx2(), hopper()}) {
      const Builder many;
      const TensorType type(bf16, {1, tokens, 32, width});
      const Value x = many.parameter("x", type);
      CHECK(temp_bytes_of(many.build({attention(x, x, x, {.causal = true})}), topology) < type.bytes() * 5 / 4);
      const Builder one;
      const Head head = head_of(one, tokens, tokens, width);
      CHECK(temp_bytes_of(causal_gradient(one, head), topology) < 3 * head.q.type().bytes());
    }
  }

  TEST_CASE("the logits of long vectors are made in chunks") {
    const Builder builder;
    const Head head = head_of(builder, 8192, 50257, 1024);
    const Value logits = products_of(head);
    const Computation program =
        builder.build({matmul(softmax(logits), head.k), einsum("ts,td->sd", softmax(logits), head.q)});
    CHECK(temp_bytes_of(program, avx2()) < logits.type().bytes() / 4);
  }

  TEST_CASE("chunks of columns, and the rest after them, give what stored scores give") {
    constexpr std::int64_t width = 520;
    const Builder builder;
    const Value features = builder.iota({f32, {width}});
    const auto matrix = [&](const char* name, std::int64_t rows) {
      return sin(builder.parameter(name, {f32, {rows, 1}}) * features + builder.iota({f32, {rows, 1}}));
    };
    const Head head{matrix("q", 2048), matrix("k", 2 * 2048 + 100), matrix("v", 2 * 2048 + 100)};
    const Value weights = softmax(products_of(head) / 64);
    const auto sampled = [](const Value& x) { return slice_in_dim(x, 1, 0, 3); };
    check_chunks(builder.build({sampled(matmul(weights, head.v)), sampled(einsum("ts,td->sd", weights, head.q))}));
  }

  TEST_CASE("a chunk keeps apart two products of the same matrices in different types") {
    const Builder builder;
    const Value q = builder.parameter("q", {i8, {3, 520}});
    const Value k = builder.parameter("k", {i8, {200, 520}});
    const DotDims over_features{.lhs_contracting = {1}, .rhs_contracting = {1}};
    const Value bias = convert(dot_general(q, k, over_features, i32) % 3, f32);
    const Value weights = softmax(dot_general(q, k, over_features, f32) / 256 + bias);
    check_chunks(builder.build({matmul(weights, convert(k, f32))}));
  }

  TEST_CASE("the keys of a split sequence go round, and no device holds them all") {
    constexpr std::int64_t devices = 8;
    const Placement split{.sharding = Mesh{{"x", devices}}.shard("x", whole)};
    const Builder large;
    const Head head = head_of(large, 32768, 32768, 64, split, split);
    CHECK(temp_bytes_of(large.build({matmul(causal_forward(head).weights(), head.v)}), avx2()) < head.k.type().bytes());

    const Builder small;
    const Head few = head_of(small, 256, 256, 4, split, split);
    const Computation gradient = causal_gradient(small, few);
    CHECK_NO_FAULT(fault_of(gradient, {.tolerance = 1e-3}));
    // Keys and values in both passes, and their gradients.
    CHECK(run(gradient, arguments_for(gradient)).bytes_moved == 6 * (devices - 1) * few.k.type().bytes());
  }

  TEST_CASE("a split cache stays where it is") {
    const Mesh mesh{{"x", 4}};
    const Builder builder;
    const Head head = head_of(builder, 1, 1001, 8, {.sharding = mesh.shard()}, {.sharding = mesh.shard("x", whole)});
    const Computation step = builder.build({matmul(softmax(products_of(head)), head.v)});
    CHECK_NO_FAULT(fault_of(step, {.tolerance = 1e-4}));
    CHECK(run(step, arguments_for(step)).bytes_moved < 16 * head.q.type().bytes());
  }
}

TEST_SUITE("simulated") {
  TEST_CASE("generated attention agrees with the interpreter on simulated GPUs") {
    for (std::uint64_t seed = 100; const char* platform : simulated_platforms) {
      simulator::reset({.gpus = 2});
      Machine machine(platform, {.gpu = on_simulator(platform)});
      for (const std::uint64_t end = seed + 8; seed < end; ++seed) CHECK_NO_FAULT(check_attention(seed, machine));
    }
  }

  TEST_CASE("hidden tiles take no instructions") {
    const auto prefill = [](const AttentionOptions& options) {
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {1, 768, 1, 16}});
      return instructions_of(builder.build({attention(x, x, x, options)}), {{0.5}});
    };
    const double all = prefill({});
    CHECK(prefill({.causal = true}) < 0.7 * all);
    CHECK(prefill({.causal = true, .window = 16}) < 0.3 * all);

    const auto step = [](const Numbers& lengths) {
      const Builder builder;
      const Value q = builder.parameter("q", {f32, {2, 1, 4, 16}});
      const Value cache = builder.parameter("cache", {f32, {2, 4096, 1, 16}});
      const Value out = attention(q, cache, cache, {.lengths = builder.parameter("lengths", {i32, {2}})});
      return instructions_of(builder.build({out}), {{0.5}, {0.5}, lengths});
    };
    const double full = step({4096, 4096});
    CHECK(step({100, 4096}) < 0.6 * full);
    CHECK(step({100, 100}) < 0.2 * full);
  }
}

}  // namespace
}  // namespace tessera::test
