// Slices and updates of split arrays, and what loops carry: they must be right, and cost no more than they need.

#include "support/check.hpp"

namespace tessera::test {
namespace {

Mesh four() { return {{"x", 4}}; }

std::int64_t bytes_moved(const Computation& computation, const Tensors& arguments) {
  CHECK_NO_FAULT(disagreement(computation, arguments));
  return run(computation, arguments).bytes_moved;
}

using Term = std::function<Value(const Value&)>;

/// For the sum of a `term` of each of `trips` batches, whose rows are split.
std::int64_t bytes_to_accumulate(int trips, const Dims& shape, const Term& term) {
  const Builder builder;
  const Value x = builder.parameter("x", {f32, {40, 16, 8}}, four().shard(whole, "x"));
  const Value zero = builder.full(i32, 0);
  const Value total = for_loop(trips, {builder.full({f32, shape}, 0)}, [&](const Value& trip, const Values& state) {
    return Values{state[0] + term(reshape(dynamic_slice(x, {trip, zero, zero}, {1, 16, 8}), {16, 8}))};
  })[0];
  const Computation program = builder.build({{"total", total, four().shard()}});
  return bytes_moved(program, arguments_for(program));
}

/// A loop whose two large carries go through random branches and updates, which read either.
Computation random_carries(Random& random) {
  const Builder builder;
  const TensorType type{f32, {32, 40}};
  const Values start{builder.parameter("a", type, {.donated = random.one_in(2)}), builder.parameter("b", type)};
  const Value zero = builder.full(i32, 0);
  const Values last = for_loop(builder.parameter("trips", i32) + 5, start, [&](const Value& trip, const Values& state) {
    Values seen = state;
    const auto change = [&](const Value& x) {
      const Value other = random.among(seen);
      switch (random.between(0, 5)) {
        case 0: return dynamic_update_slice(x, slice_in_dim(other, 0, 3, 4) + 1, {trip, zero});
        case 1: return 1 - x;
        case 2: return random.one_in(2) ? reverse(x, {0}) : maximum(x, other);
        case 3: return random.one_in(3) ? other : x;
        default: return x;
      }
    };
    Values next = state;
    for (std::int64_t steps = random.between(1, 4); steps > 0; --steps) {
      Value& x = next[random.one_in(4) ? 1 : 0];
      const Branch branch = [&] { return Values{change(x)}; };
      x = random.one_in(4) ? change(x) : if_else(equal(trip % random.between(2, 3), 0), branch, branch)[0];
      seen.push_back(x);
    }
    return next;
  });
  return builder.build({last[0], last[1]});
}

/// A slice or an update of a random window in a randomly split table, at starts that are arguments or constants.
Computation random_window(Random& random) {
  const Mesh mesh = random.among<Mesh>({{{"x", 2}}, {{"x", 3}}, {{"x", 4}}, {{"x", 2}, {"y", 3}}});
  const Dims shape =
      random.shuffled<std::int64_t>({random.between(2, 9), random.between(20, 40), random.between(30, 50)});
  const Dims sizes = detail::mapped(
      shape, [&](std::int64_t n) { return random.among({std::int64_t{1}, n, n, random.between(1, n)}); });
  const Builder builder;
  const Value table = builder.parameter("table", {f32, shape}, random_sharding(mesh, shape, random));
  const Values starts = detail::mapped(shape, [&](std::int64_t n) {
    if (random.one_in(3)) return builder.full(i32, random.between(-1, n));
    return builder.parameter("", i32, mesh.shard()) * random.between(1, 7);
  });
  if (random.one_in(2))
    return builder.build({{"window", dynamic_slice(table, starts, sizes), random_sharding(mesh, sizes, random)}});
  const Value update = builder.parameter("update", {f32, sizes}, random_sharding(mesh, sizes, random));
  return builder.build({dynamic_update_slice(table, update, starts)});
}

void check_against_interpreter(Computation (*random_program)(Random&)) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const Computation program = random_program(random);
    CHECK_NO_FAULT(disagreement(program, arguments_for(program, seed)));
  }
}

TEST_SUITE("passes") {
  TEST_CASE("windows of split arrays agree with the interpreter") { check_against_interpreter(random_window); }

  TEST_CASE("carries that share buffers agree with the interpreter") { check_against_interpreter(random_carries); }

  TEST_CASE("picking one layer of a split stack moves one layer") {
    const Builder builder;
    const Value stack = builder.parameter("stack", {f32, {8, 32, 32}}, four().shard("x"));
    const Value zero = builder.full(i32, 0);
    const Value layer =
        dynamic_slice(stack, {builder.parameter("index", i32, four().shard()), zero, zero}, {1, 32, 32});
    const Computation program = builder.build({{"layer", layer, four().shard()}});
    CHECK(bytes_moved(program, arguments_for(program)) == 3 * layer.type().bytes());
  }

  TEST_CASE("overwriting the interior of a field moves only edges") {
    const Builder builder;
    const Value field = builder.parameter("field", {f32, {64, 64}}, four().shard("x"));
    const Value one = builder.full(i32, 1);
    const Value interior = slice(field, {0, 1}, {62, 63}) + slice(field, {2, 1}, {64, 63});
    const Computation program =
        builder.build({{"next", dynamic_update_slice(field, interior, {one, one}), four().shard("x")}});
    CHECK(bytes_moved(program, arguments_for(program)) < field.type().bytes() / 4);
  }

  TEST_CASE("a sum over the trips of a loop is reduced once") {
    const Term gradient = [](const Value& batch) { return matmul(transpose(batch), batch); };
    const Term decayed = [&](const Value& batch) {
      return gradient(batch) + batch.builder().parameter("weights", {f32, {8, 8}}, four().shard());
    };
    const Term stacked = [&](const Value& batch) {
      const Builder builder = batch.builder();
      const Value zero = builder.full(i32, 0);
      return for_loop(30, {builder.full({f32, {30, 8, 8}}, 0)}, [&](const Value& layer, const Values& stack) {
        const Value own = gradient(minimum(batch, convert(layer, f32)));
        return Values{dynamic_update_slice(stack[0], expand_dims(own, 0), {layer, zero, zero})};
      })[0];
    };
    CHECK(bytes_to_accumulate(40, {8, 8}, gradient) == bytes_to_accumulate(1, {8, 8}, gradient));
    CHECK(bytes_to_accumulate(40, {8, 8}, decayed) == bytes_to_accumulate(1, {8, 8}, gradient));
    CHECK(bytes_to_accumulate(3, {30, 8, 8}, stacked) == 30 * bytes_to_accumulate(1, {8, 8}, gradient));
  }

  TEST_CASE("a carry that branches pass through stays in place") {
    const Builder builder;
    const Value log = builder.parameter("log", {f32, {256, 64}}, {.aliases = 0});
    const Value zero = builder.full(i32, 0);
    const Values last = for_loop(builder.parameter("trips", i32), {log}, [&](const Value& trip, const Values& state) {
      const Branch write = [&] {
        return Values{dynamic_update_slice(state[0], builder.full({f32, {1, 64}}, 5), {trip, zero})};
      };
      const Value written = if_else(equal(trip % 3, 0), write, [&] { return state; })[0];
      return if_else(trip > 4, [&] { return Values{written * 2}; }, [&] { return Values{written}; });
    });
    const Computation program = builder.build({last[0]});
    const Tensors arguments{arguments_for(program)[0], tensor_of(i32, {7})};
    CHECK_NO_FAULT(disagreement(program, arguments));
    CHECK(run(program, arguments).executable.figures().temp_bytes < log.type().bytes() / 4);
  }
}

}  // namespace
}  // namespace tessera::test
