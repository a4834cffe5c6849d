// What a training step moves and keeps.

#include "support/differences.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

/// Layers of two matrices with a residual connection, between an embedding and a mean square.
struct Model {
  Mesh mesh{{"data", 4}};
  std::int64_t layers = 8;
  std::int64_t width = 64;
  std::int64_t rows = 1024;
  DType dtype = f32;
  bool is_fsdp = false;
  bool constrains_batch = false;
  bool constrains_weights = false;
  bool is_stacked = false;  ///< The layers are a loop.
  bool recomputes = false;

  static constexpr std::int64_t vocabulary = 32;

  Values weights(const Builder& builder) const {
    const Split stored = is_fsdp ? Split("data") : whole;
    Values all{builder.parameter("embedding", {dtype, {vocabulary, width}}, mesh.shard(whole, stored))};
    for (std::int64_t layer = 0; layer < (is_stacked ? 1 : layers); ++layer) {
      for (const Dims& shape : {Dims{width, 4 * width}, Dims{4 * width, width}}) {
        all.push_back(is_stacked
                          ? builder.parameter("", {dtype, detail::joined({layers}, shape)}, mesh.shard(whole, stored))
                          : builder.parameter("", {dtype, shape}, mesh.shard(stored)));
      }
    }
    return all;
  }

  Value loss(const Values& weights, const Value& tokens, std::optional<DType> products = {}) const {
    const auto batch = [&](const Value& x) { return constrains_batch ? constrain(x, mesh.shard("data")) : x; };
    const auto linear = [&](const Value& x, const Value& matrix) {
      const Value rounded = convert(matrix, x.dtype());
      return batch(matmul(x, constrains_weights ? constrain(rounded, mesh.shard()) : rounded) / width);
    };
    const auto plain = [&](const Value& x, const Value& up, const Value& down) {
      return x + linear(tanh(linear(x, up)), down);
    };
    const auto block = [&](const Value& x, const Value& up, const Value& down) {
      return recomputes ? recompute(plain, x, up, down) : plain(x, up, down);
    };
    Value x = batch(convert(take(weights[0], tokens), products.value_or(dtype)));
    for (std::int64_t layer = 0; layer < (is_stacked ? 0 : layers); ++layer)
      x = block(x, weights[1 + 2 * layer], weights[2 + 2 * layer]);
    if (is_stacked) {
      x = for_loop(layers, {x}, [&](const Value& layer, const Values& state) {
        return Values{block(state[0], slab(weights[1], layer), slab(weights[2], layer))};
      })[0];
    }
    return mean(square(convert(x, dtype)));
  }

  static Value slab(const Value& stack, const Value& place) {
    Values starts(stack.rank(), stack.builder().full(i32, 0));
    starts[0] = place;
    const Dims shape = detail::pick(stack.shape(), detail::other_dims(stack.rank(), {0}));
    return reshape(dynamic_slice(stack, starts, detail::joined({1}, shape)), shape);
  }

  Computation forward() const {
    const Builder builder{"model"};
    const Values all = weights(builder);
    return builder.build({loss(all, builder.parameter("tokens", {i32, {rows}}, mesh.shard("data")))});
  }
  Computation step() const {
    const Computation program = forward();
    return gradient(program, detail::sequence(std::ssize(program.parameters()) - 1));
  }

  /// The sum of the gradients of several batches.
  Computation accumulation(std::int64_t batches, bool is_loop, std::optional<DType> products = {}) const {
    const Builder builder{"accumulate"};
    const Values all = weights(builder);
    const Value tokens = builder.parameter("tokens", {i32, {batches, rows}}, mesh.shard(whole, "data"));
    const auto add = [&](const Value& batch, Values totals) {
      const Values gradients = grad(loss(all, slab(tokens, batch), products), all);
      for (std::size_t n = 0; n < totals.size(); ++n) totals[n] = totals[n] + gradients[n];
      return totals;
    };
    Values totals = detail::mapped(all, [&](const Value& weight) { return builder.full(weight.type(), 0); });
    if (is_loop) totals = for_loop(batches, totals, add);
    for (std::int64_t batch = 0; batch < (is_loop ? 0 : batches); ++batch)
      totals = add(builder.full(i32, batch), totals);
    return builder.build({totals.begin(), totals.end()});
  }
};

Executable compile(const Computation& program, const CompileOptions& options = {}, const Topology& topology = avx2()) {
  return Compiler().compile(program, topology, options);
}

std::int64_t bytes_moved(const Computation& program) { return run(program, arguments_for(program)).bytes_moved; }

TEST_SUITE("compiler") {
  TEST_CASE("a training step fits into 60% of its peak, and gives the same") {
    for (const bool is_stacked : {false, true}) {
      const Computation step = Model{.rows = 2048, .is_stacked = is_stacked}.step();
      const Outcome free = run(step, arguments_for(step));
      const std::int64_t limit = free.executable.device_bytes() * 6 / 10;
      const Outcome fitted = run(step, arguments_for(step), {{.device_memory = limit}});
      CHECK(fitted.executable.device_bytes() <= limit);
      CHECK_NO_FAULT(disagreement(fitted, detail::mapped(free.results, read), 1e-4));
      CHECK(fitted.bytes_moved == free.bytes_moved);
      // No more than the forward pass runs again.
      CHECK(fitted.executable.figures().flops <= free.executable.figures().flops * 4 / 3);

      const std::int64_t gpu_limit = compile(step, {.gpu = {.blas = false}}, hopper()).device_bytes() * 6 / 10;
      CHECK(compile(step, {.device_memory = gpu_limit, .gpu = {.blas = false}}, hopper()).device_bytes() <= gpu_limit);
    }
  }

  TEST_CASE("a limit costs only as much as it must") {
    const Computation step = Model{}.step();
    const Executable free = compile(step);
    const auto flops_within = [&](std::int64_t percent) {
      return compile(step, {.device_memory = free.device_bytes() * percent / 100}).figures().flops;
    };
    CHECK(flops_within(100) == free.figures().flops);
    CHECK(flops_within(90) < flops_within(75));
  }

  TEST_CASE("the body of a loop over batches is fitted too") {
    const Computation step = Model{.rows = 4096}.accumulation(3, /*is_loop=*/true);
    const Outcome free = run(step, arguments_for(step));
    const Outcome fitted = run(step, arguments_for(step), {{.device_memory = free.executable.device_bytes() * 6 / 10}});
    CHECK_NO_FAULT(disagreement(fitted, detail::mapped(free.results, read), 1e-4));
  }

  TEST_CASE("what does not fit says what fills the memory") {
    const Computation step = Model{.layers = 2}.step();
    CHECK_REFUSED("over the device_memory of 1000: 271360 of arguments, 270340 of results",
                  compile(step, {.device_memory = 1000}));
    CHECK_REFUSED("The largest temporaries at the peak are:\n  ", compile(step, {.device_memory = 600'000}));
    CHECK_REFUSED("training.cpp:", compile(step, {.device_memory = 600'000}));
  }

  TEST_CASE("recompute keeps only what a block takes") {
    for (const bool is_stacked : {false, true}) {
      const Figures plain = compile(Model{.is_stacked = is_stacked}.step()).figures();
      const Figures again = compile(Model{.is_stacked = is_stacked, .recomputes = true}.step()).figures();
      CHECK(again.temp_bytes < plain.temp_bytes * 6 / 10);
      CHECK_NO_FAULT(gradient_fault(
          Model{.layers = 3, .width = 4, .rows = 8, .dtype = f64, .is_stacked = is_stacked, .recomputes = true}
              .forward()));
    }
  }

  TEST_CASE("FSDP needs no constraint, and keeps no gathered weights") {
    for (const bool is_stacked : {false, true}) {
      const Model model{.width = 384, .is_fsdp = true, .is_stacked = is_stacked};
      Model by_hand = model;
      by_hand.constrains_batch = by_hand.constrains_weights = true;
      const Figures plain = compile(model.step()).figures();
      const Figures constrained = compile(by_hand.step()).figures();
      CHECK(plain.bytes_moved <= constrained.bytes_moved);
      // Two gathers and a reduce-scatter, each of three quarters to each of four devices. A loop counts once.
      const std::int64_t layer = 8 * model.width * model.width * 4;
      const std::int64_t embedding = Model::vocabulary * model.width * 4;
      CHECK(constrained.bytes_moved <= 3 * 3 * ((is_stacked ? 1 : model.layers) * layer + embedding) + 64);

      Model replicated = model;
      replicated.is_fsdp = false;
      CHECK(plain.temp_bytes < compile(replicated.step()).figures().temp_bytes + model.layers * layer / 4);
    }
    CHECK_NO_FAULT(gradient_fault(Model{.layers = 2, .width = 4, .rows = 8, .dtype = f64, .is_fsdp = true}.forward()));
  }

  TEST_CASE("a gradient that is written out is reduced before the next is made") {
    constexpr std::int64_t width = 256;
    const Mesh mesh{{"data", 8}};
    const Builder builder;
    Values gradients;
    for (int layer = 0; layer < 16; ++layer) {
      const Value x = builder.parameter("", {f32, {2048, width}}, mesh.shard("data"));
      gradients.push_back(transpose(matmul(transpose(x), sin(x))));
    }
    const Value clipping = builder.parameter("clipping", f32);
    const auto clipped = [&](const Value& gradient) { return Result("", gradient * clipping, mesh.shard("data")); };
    CHECK(compile(builder.build(detail::mapped(gradients, clipped))).figures().temp_bytes < 8 * width * width * 4);
  }

  TEST_CASE("the gradients of several batches are reduced once") {
    const Model plain{.layers = 3, .width = 16, .rows = 512};
    Model stacked = plain;
    stacked.is_stacked = true;
    const std::int64_t once = bytes_moved(plain.accumulation(1, /*is_loop=*/false));
    CHECK(bytes_moved(plain.accumulation(4, /*is_loop=*/false)) == once);
    CHECK(bytes_moved(plain.accumulation(4, /*is_loop=*/true)) == once);
    CHECK(bytes_moved(plain.accumulation(4, /*is_loop=*/true, bf16)) == once);
    CHECK(bytes_moved(stacked.accumulation(4, /*is_loop=*/true)) == once);
  }

  TEST_CASE("options give a program other shardings, or another mesh") {
    const Computation step = Model{.layers = 1, .width = 8, .rows = 12, .constrains_batch = true}.step();
    const Mesh grid{{"data", 2}, {"model", 3}};
    CompileOptions options{.shardings = {{"parameter2", grid.shard("model")}}};
    options.set("mesh=data=2,model=3").set("sharding.parameter1=_,model").set("sharding.embedding=auto");
    const Executable executable = compile(step, options);
    CHECK(executable.parameter("tokens").sharding() == grid.shard("data"));
    CHECK(executable.parameter("parameter1").sharding() == grid.shard(whole, "model"));
    CHECK(executable.result("result3").sharding() == grid.shard("model", whole));
    CHECK(executable.fingerprint() != compile(step, {.mesh = grid}).fingerprint());
    CHECK_NO_FAULT(fault_of(Compiler::place(step, options), {.tolerance = 1e-4}));
    CHECK(Compiler::place(step, {.mesh = Mesh{{"other", 2}}}).devices() == 2);

    CHECK_REFUSED("the option sharding.tokens, on the mesh <[\"data\"=4]>",
                  compile(step, CompileOptions().set("sharding.tokens=model")));
    CHECK_REFUSED("'token', which is no parameter or result",
                  compile(step, CompileOptions().set("sharding.token=data")));
    const Builder builder;
    const Computation by_hand = builder.build({manual(builder, grid, {}, {.out = {grid.shard()}},
                                                      [&](const Values&) { return Values{builder.full(f32, 1)}; })[0]});
    CHECK_REFUSED("cannot move a manual_computation", compile(by_hand, {.mesh = Mesh{{"data", 6}}}));
  }
}

}  // namespace
}  // namespace tessera::test
