#include "support/differences.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

using Function = std::function<Value(const Value&)>;

/// Of the sum of `function` of these numbers.
std::string slopes(const Function& function, const Numbers& at, const Setup& setup = {}) {
  const auto body = [&](const Values& x) { return grad(sum(function(x[0])), x); };
  return text_from(program_of({{f32, {std::ssize(at)}}}, body), {at}, setup);
}

Function derivative(const Function& function) {
  return [function](const Value& x) { return grad(sum(function(x)), x); };
}

std::string fault_with(const std::vector<Dims>& shapes, const std::function<Value(const Values&)>& function) {
  const auto type = [](const Dims& shape) { return TensorType(f64, shape); };
  return gradient_fault(
      program_of(detail::mapped(shapes, type), [&](const Values& x) { return Values{sum(sin(function(x)))}; }));
}

template <class T>
std::size_t count_of(const Computation& program) {
  return all_of<T>(per_device(program).graph).size();
}

/// A scalar from attention over 256 tokens, which `wrap` may put into something.
Computation attention_gradient(const std::function<Value(const Function&, const Value&)>& wrap) {
  return program_of({{f32, {2, 256, 2, 8}}}, [&](const Values& x) {
    const Function attend = [](const Value& y) { return attention(y, y * 0.5, tanh(y), {.causal = true}); };
    return grad(sum(square(wrap(attend, x[0]))), x);
  });
}

TEST_SUITE("ir") {
  TEST_CASE("the gradients of generated programs agree with finite differences") {
    Machine host;
    for (std::uint64_t seed = 0; seed < 40; ++seed) CHECK_NO_FAULT(check_generated_gradient(seed, host));
    // In less memory, a loop that reads one stack drops another.
    CHECK_NO_FAULT(check_generated_gradient(5080, host));
  }

  TEST_CASE("ties and kinks go as in JAX") {
    CHECK(slopes([](const Value& x) { return maximum(x, 1); }, {0, 1, 2}) == "0 0.5 1");
    CHECK(slopes([](const Value& x) { return abs(x); }, {-1, 0, 1}) == "-1 1 1");
    CHECK(slopes([](const Value& x) { return relu(x); }, {-1, 0, 1}) == "0 0 1");
    CHECK(slopes([](const Value& x) { return clamp(x, 0, 2); }, {-1, 0, 1, 2, 3}) == "0 0 1 0 0");
    CHECK(slopes([](const Value& x) { return softplus(x); }, {-HUGE_VAL, 0, HUGE_VAL}) == "0 0.5 1");
    CHECK(slopes(derivative([](const Value& x) { return softplus(x); }), {0}) == "0.25");
    const Function written_out = [](const Value& x) { return 1 / (1 + exp(-x)); };
    CHECK(slopes(written_out, {-200, 0, 200}) == "0 0.25 0");
    CHECK(slopes([&](const Value& x) { return log(written_out(x)); }, {-64 * std::numbers::ln2}) == "1");
    const Function log_add_exp = [](const Value& x) {
      const Value row = expand_dims(x, 0);
      const Value zeros = x.builder().full({f32, {2, 1}}, 0) + 0 * stop_gradient(row);
      return maximum(zeros, row) + log1p(exp(-abs(zeros - row)));
    };
    CHECK(slopes(log_add_exp, {0, 0}) == "1 1");
    CHECK(slopes([](const Value& x) { return maximum(x, 0) + 0.25 * log1p(exp(4 * -abs(x))); }, {0}) == "0.5");
    CHECK(slopes([](const Value& x) { return max(x, {0}); }, {3, 1, 3, 3, 3}) == "0.25 0 0.25 0.25 0.25");
    CHECK(slopes([](const Value& x) { return reduce_window(x, Reduction::max, {2}); }, {1, 1, 1}) == "1 1 0");
    CHECK(slopes([](const Value& x) { return cumulative(x, Reduction::max, 0); }, {1, 1}) == "1.5 0.5");
    CHECK(slopes([](const Value& x) { return top_k(x, 2).values; }, {1, 5, 1, 1}) == "1 1 0 0");
    CHECK(slopes([](const Value& x) { return reduce(x, Reduction::product, {0}); }, {2, 0, 3}) == "0 6 0");
    CHECK(slopes(derivative(derivative([](const Value& x) { return pow(x, 2); })), {0}) == "0");
    CHECK(slopes([](const Value& x) { return pow(0, x); }, {2}) == "0");
    CHECK(slopes([](const Value& x) { return bessel_i1e(x); }, {0}) == "0.5");
    CHECK(slopes([](const Value& x) { return reduce_precision(x, 5, 2); }, {0.3}) == "1");

    const auto written = [](std::optional<Reduction> kind) -> Function {
      return [kind](const Value& x) {
        return put_along_axis(x.builder().full({f32, {2}}, 1), x.builder().constant<int>({0, 0, 1, 2}), x, 0, kind);
      };
    };
    CHECK(slopes(written({}), {4, 4, 1, 9}) == "0 1 1 0");
    CHECK(slopes(written(Reduction::max), {4, 4, 1, 9}) == "0.5 0.5 0.5 0");
  }

  TEST_CASE("JAX's relu and softplus keep their own gradients") {
    const Computation program = import_stablehlo(R"mlir(
      func.func public @main(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = call @relu_2(%x) : (tensor<f32>) -> tensor<f32>
        %1 = stablehlo.maximum %y, %zero : tensor<f32>
        %2 = stablehlo.subtract %y, %zero : tensor<f32>
        %3 = stablehlo.abs %2 : tensor<f32>
        %4 = stablehlo.negate %3 : tensor<f32>
        %5 = stablehlo.exponential %4 : tensor<f32>
        %6 = stablehlo.log_plus_one %5 : tensor<f32>
        %7 = stablehlo.add %1, %6 : tensor<f32>
        %8 = stablehlo.add %0, %7 : tensor<f32>
        return %8 : tensor<f32>
      }
      func.func private @relu_2(%x: tensor<f32>) -> tensor<f32> {
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %0 = stablehlo.maximum %x, %zero : tensor<f32>
        return %0 : tensor<f32>
      })mlir");
    const std::vector<Numbers> results = numbers_from(gradient(program, {0, 1}), {{0}, {0}});
    CHECK(results[1] == Numbers{0});
    CHECK(results[2] == Numbers{0.5});
  }

  TEST_CASE("JAX's frexp has a gradient, though it works on bits") {
    const Computation program = import_stablehlo(R"mlir(
      func.func public @main(%x: tensor<f32>) -> tensor<f32> {
        %0:2 = call @frexp(%x) : (tensor<f32>) -> (tensor<f32>, tensor<i32>)
        return %0#0 : tensor<f32>
      }
      func.func private @frexp(%x: tensor<f32>) -> (tensor<f32>, tensor<i32>) {
        %exponent = stablehlo.constant dense<3> : tensor<i32>
        %step = stablehlo.constant dense<25165824> : tensor<i32>
        %0 = stablehlo.bitcast_convert %x : (tensor<f32>) -> tensor<i32>
        %1 = stablehlo.subtract %0, %step : tensor<i32>
        %2 = stablehlo.bitcast_convert %1 : (tensor<i32>) -> tensor<f32>
        return %2, %exponent : tensor<f32>, tensor<i32>
      })mlir");
    CHECK(text_from(gradient(program, {0}), {{6}}) == "0.75 | 0.125");
  }

  TEST_CASE("masked infinities give no NaN") {
    const Function first_weight = [](const Value& x) { return slice(softmax(select(x < 5, x, -HUGE_VAL)), {0}, {1}); };
    CHECK(slopes(first_weight, {1, 1, 7}) == "0.25 -0.25 0");

    // The first query sees nothing, and the last key and value are not in use.
    const Computation program = program_of({{f32, {1, 2, 1, 1}}, {f32, {1, 2, 1, 1}}}, [](const Values& x) {
      return grad(sum(attention(x[0], x[1], x[1], {.causal = true, .lengths = x[0].builder().full(i32, 1)})), x);
    });
    CHECK(text_from(program, {{1, 2}, {3, NAN}}) == "0 0 | 1 0");
  }

  TEST_CASE("the shift of a softmax gets no gradient, and any other maximum does") {
    const auto comparisons = [](const Function& function) {
      const Computation program =
          program_of({{f32, {4, 6}}}, [&](const Values& x) { return grad(sum(sin(function(x[0]))), x); });
      return mentions(ops_of(per_device(program).graph), "compare EQ");
    };
    const Function shifted = [](const Value& x) { return exp(x - max(x, {1}, keep_dims)); };
    CHECK_FALSE(comparisons([](const Value& x) { return softmax(x) + log_softmax(x, 0); }));
    CHECK_FALSE(comparisons([&](const Value& x) {
      const Value weights = shifted(x);
      return matmul(weights, transpose(x)) / sum(weights, {1}, keep_dims);
    }));
    CHECK_FALSE(comparisons([&](const Value& x) {
      const Value weights = select(x > 0, shifted(x), 0);
      return weights / sum(weights, {1}, keep_dims);
    }));
    const Function across = [&](const Value& x) {
      const Value weights = shifted(x);
      return weights / sum(weights, {0}, keep_dims);
    };
    CHECK(comparisons(shifted));
    CHECK(comparisons(across));
    CHECK_NO_FAULT(fault_with({{5, 5}}, [&](const Values& x) { return across(x[0]); }));
  }

  TEST_CASE("special functions have gradients of any order") {
    CHECK_NO_FAULT(fault_with({{6}}, [](const Values& x) {
      const Function special = [](const Value& y) { return lgamma(3 + y) + erf_inv(y / 2) + bessel_i1e(30 * y); };
      return derivative(derivative(special))(x[0]) / 1000;
    }));
    CHECK(text_from(program_of({f32}, [](const Values& x) { return Values{round(1000 * grad(digamma(x[0]), x[0]))}; }),
                    {{1}}) == "1645");
  }

  TEST_CASE("combiners of the user's have gradients") {
    const Body both = [](const Values& v) { return Values{v[0] * v[2] - v[1] * v[3], v[0] * v[3] + v[1] * v[2]}; };
    const auto unit = [](const Value& x) { return Values{x.builder().full(f64, 1), x.builder().full(f64, 0)}; };
    CHECK_NO_FAULT(
        fault_with({{3, 5}, {3, 5}}, [&](const Values& x) { return reduce_with(x, unit(x[0]), {1}, both)[0]; }));
    for (const std::int64_t low : {1, 4}) {
      CHECK_NO_FAULT(fault_with({{5}, {5}}, [&](const Values& x) {
        return reduce_window(x, unit(x[0]), {low + 1}, {.low = {low}}, both)[1];
      }));
    }
    CHECK_NO_FAULT(fault_with({{5}, {3}}, [](const Values& x) {
      const IndexingDims dims{
          .collapsed_dims = {0}, .indexed_dims = {0}, .index_vector_dim = 1, .unique_indices = true};
      return scatter(x[0], x[0].builder().constant<int>({3, 9, 0}), x[1], dims, Reduction::product);
    }));
  }

  TEST_CASE("a loop stacks the fewest bytes, and neither its counter nor what it only reads") {
    const auto layers = [](const Values& x) {
      const Value zero = x[0].builder().full(i32, 0);
      return for_loop(20, {x[0]}, [&](const Value& layer, const Values& state) {
        const Value weights = reshape(dynamic_slice(x[1], {layer, zero, zero}, {1, 6, 6}), {6, 6});
        return Values{gelu(matmul(state[0], weights)) + convert(layer, f64) / 50};
      })[0];
    };
    CHECK_NO_FAULT(fault_with({{4, 6}, {20, 6, 6}}, layers));
    const Computation program =
        program_of({{f64, {4, 6}}, {f64, {20, 6, 6}}}, [&](const Values& x) { return grad(sum(layers(x)), x); });
    const detail::Graph& graph = program.program().graph;
    const auto loop = std::ranges::find_if(graph.body.nodes, &detail::Node::is<detail::While>);
    CHECK(detail::list(graph.types_of(loop->results)) == "(i32[], f64[4,6], i32[], f64[20,4,6], f64[20,4,6])");
  }

  TEST_CASE("a gradient can be taken inside a loop, of a value from before it, and twice") {
    const Computation program = program_of({f32}, [](const Values& x) {
      const Value cube = for_loop(2, x, [&](const Value&, const Values& state) { return Values{state[0] * x[0]}; })[0];
      const Value total = for_loop(3, {x[0] * 0}, [&](const Value& i, const Values& state) {
        return Values{state[0] + grad(cube * convert(i, f32), x[0])};
      })[0];
      return Values{cube, total, grad(total, x[0]), grad(square(cube), cube)};
    });
    CHECK(text_from(program, {{2}}) == "8 | 36 | 36 | 16");
  }

  TEST_CASE("manual regions: copies, values from around them, nesting, and no sum that is not needed") {
    const Mesh mesh{{"x", 2}, {"y", 3}};
    CHECK_NO_FAULT(fault_with({{4, 6}, {2}, {}}, [&](const Values& x) {
      const Builder builder = x[0].builder();
      const auto inner = [&](const Values& tiles) { return Values{all_reduce(sin(tiles[0] * tiles[1] * x[2]), "y")}; };
      const auto outer = [&](const Values& tiles) {
        return manual(builder, mesh, tiles, {{mesh.shard(whole, "y"), mesh.shard()}, {mesh.shard()}, "y"}, inner);
      };
      return manual(builder, mesh, {x[0], x[1]}, {{mesh.shard("x"), mesh.shard()}, {mesh.shard("x")}, "x"}, outer)[0];
    }));

    const Builder builder;
    const Value x = builder.parameter("x", {f32, {6}}, mesh.shard("y"));
    const Value total = manual(builder, mesh, {x}, {{mesh.shard("y")}, {mesh.shard()}},
                               [](const Values& tile) { return Values{square(all_reduce(sum(tile[0]), "y"))}; })[0];
    const Computation program = builder.build({total, grad(total, x)});
    CHECK(text_from(program, {{1}}) == "36 | 12 12 12 12 12 12");
    CHECK(count_of<detail::Communicate>(program) == 1);
  }

  TEST_CASE("the gradient of attention stores no scores, wherever it stands") {
    const Mesh mesh{{"x", 2}};
    const auto in_loop = [](const Function& f, const Value& x) {
      return for_loop(3, {x}, [&](const Value&, const Values& state) { return Values{f(state[0])}; })[0];
    };
    const auto by_hand = [&](const Function& f, const Value& x) {
      return manual(x.builder(), mesh, {x}, {{mesh.shard("x")}, {mesh.shard("x")}},
                    [&](const Values& tile) { return Values{f(tile[0])}; })[0];
    };
    for (const Computation& program :
         {attention_gradient([](const Function& f, const Value& x) { return f(x); }),
          attention_gradient([](const Function& f, const Value& x) { return recompute(f, x); }),
          attention_gradient(in_loop), attention_gradient(by_hand)}) {
      CHECK(count_of<detail::Dot>(program) == 0);
      CHECK(count_of<detail::Sweep>(program) >= 2);
    }
  }

  TEST_CASE("stop_gradient, with_gradient and recompute, also after printing") {
    CHECK(slopes([](const Value& x) { return x * stop_gradient(x); }, {3}) == "3");

    int calls = 0;
    const CustomKernel twice = [&](const CallContext& call) {
      *static_cast<float*>(call.results[0].data) = 2 * *static_cast<const float*>(call.operands[0].data);
      ++calls;
    };
    const Setup setup{.kernels = {{{"twice", twice}, {"log", twice}}}};
    // It claims to be an exponential.
    const Function own = [](const Value& x) {
      const auto rule = [](const Values& results, const Values& cotangents) {
        return Values{results[0] * cotangents[0]};
      };
      return with_gradient(custom_call(x.builder(), "twice", {x}, {x.type()}), {x}, rule)[0];
    };
    CHECK(slopes(own, {3}, setup) == "6");
    CHECK(slopes(derivative(own), {3}, setup) == "6");

    const Computation program = program_of({f32}, [&](const Values& x) {
      const auto block = [&](const Value& y) {
        custom_call(y.builder(), "log", {y}, {y.type()}, {.has_side_effect = true});
        return own(y) + relu(y) + stop_gradient(y);
      };
      return Values{recompute(block, x[0])};
    });
    calls = 0;
    CHECK(text_from(gradient(import_stablehlo(program.to_string()), {0}), {{3}}, setup) == "12 | 7");
    CHECK(calls == 3);
  }

  TEST_CASE("what has no gradient is refused by name and place, and only if it is needed") {
    const Builder builder;
    const Value x = builder.parameter("x", f32);
    const Value count = builder.parameter("count", i32);
    const auto trip = [](const Value&, const Values& state) { return Values{sin(state[0])}; };
    const std::string next_line = fmt::format("gradients.cpp:{}:", __LINE__ + 1);
    const Value looped = for_loop(count, {x}, trip)[0];
    const Value called = custom_call(builder, "mine", {x}, {f32})[0];
    CHECK_REFUSED("a while loop has a gradient only if its count is known", grad(looped, x));
    CHECK_REFUSED(next_line.c_str(), grad(looped, x));
    CHECK_REFUSED("custom call mine has no gradient; give it one by with_gradient", grad(called, x));
    CHECK_REFUSED("grad needs a float scalar, not f32[2]", grad(broadcast(x, {2}), x));
    CHECK_REFUSED("input 1 of a gradient is i32[]", grad(x, {x, count}));
    CHECK_REFUSED("comes from another Builder", grad(x, {x, Builder().parameter("y", f32)}));
    CHECK_REFUSED("the types of the outputs, (f32[]), not ()", vjp({x}, {}, {x}));
    CHECK_REFUSED("returns the types of the inputs, (f32[]), not ()",
                  with_gradient({called}, {x}, [](const Values&, const Values&) { return Values{}; }));
    CHECK(text_from(builder.build({grad(x * stop_gradient(looped) + x * floor(looped), x)}), {{2}, {0}}) == "4");

    const Computation program = builder.build({x * x});
    CHECK_REFUSED("parameter 2, but there are 2", gradient(program, {2}));
    CHECK_REFUSED("'count', which is i32[]", gradient(program, {1}));
    CHECK_REFUSED("parameter 0 twice", gradient(program, {0, 0}));
    CHECK_REFUSED("a float scalar as the first result, not i32[]", gradient(builder.build({count}), {0}));
    CHECK_REFUSED("before it is partitioned", gradient(Compiler::partition(program, avx2()), {0}));
  }
}

}  // namespace
}  // namespace tessera::test
