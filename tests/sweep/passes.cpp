// Which programs become sweeps, and which sweeps.

#include "sweep/masks.hpp"
#include "sweep/programs.hpp"

namespace tessera::test {
namespace {

using detail::Sweep;

constexpr std::int64_t keys = 160;
const Setup roughly{.tolerance = 1e-3};

/// Such as `running 1, plain 3`, with the number of sums; and `dot` for each product that is left.
std::string sweeps_of(const Computation& computation) {
  std::vector<std::string> words;
  walk(per_device(computation).graph.body, [&](const detail::Node& node) {
    if (const auto* op = node.as<Sweep>())
      words.push_back(fmt::format("{} {}", op->is_running ? "running" : "plain", op->sums.size()));
    if (node.is<detail::Dot>()) words.emplace_back("dot");
  });
  return detail::separated(words, ", ");
}

/// The same for a program that also agrees with the interpreter.
std::string right_sweeps_of(const Computation& computation) {
  CHECK_NO_FAULT(fault_of(computation, roughly));
  return sweeps_of(computation);
}

std::string sweeps_of_head(const std::function<Values(const Head&)>& function, std::int64_t columns = keys) {
  const Builder builder;
  return right_sweeps_of(build(builder, function(head_of(builder, 20, columns))));
}

Values attend(const Head& head) { return {matmul(softmax(products_of(head)), head.v)}; }

/// `always` if hidden tiles can always be skipped, `checked` if that depends on the data, or `none`.
std::string masks_of(const std::function<Value(const Value& scores, const Value& shows)>& mask) {
  const Builder builder;
  const Head head = head_of(builder, 20, keys);
  const Value scores = products_of(head);
  const Computation program = builder.build({matmul(softmax(mask(scores, is_causal(scores))), head.v)});
  const Sweep op = all_of<Sweep>(per_device(program).graph).at(0);
  const std::vector<detail::Mask> masks = find_masks(op);
  return masks.empty() ? "none" : can_always_skip(op, masks) ? "always" : "checked";
}

Value slab_of(const Value& stack, const Value& place) {
  const Value zero = place.builder().full(i32, 0);
  return reshape(dynamic_slice(stack, {place, zero, zero}, {1, stack.extent(1), stack.extent(2)}),
                 {stack.extent(1), stack.extent(2)});
}

Value with_slab(const Value& stack, const Value& place, const Value& slab) {
  const Value zero = place.builder().full(i32, 0);
  return dynamic_update_slice(stack, expand_dims(slab, 0), {place, zero, zero});
}

/// As `jax.grad` writes it for a scan. `slab` says where each trip leaves its residuals.
Computation gradient_of_loop(const std::function<Value(const Value& trip)>& slab) {
  constexpr std::int64_t trips = 3;
  const Builder builder;
  const Head head = head_of(builder, keys, keys);
  const auto stack = [&](std::int64_t columns) { return builder.full({f32, {trips, keys, columns}}, 1); };
  const Values first =
      for_loop(trips, {head.q, stack(4), stack(keys), stack(1)}, [&](const Value& trip, const Values& now) {
        const Forward forward = causal_forward({now[0], head.k, head.v});
        return Values{matmul(forward.weights(), head.v), with_slab(now[1], slab(trip), now[0]),
                      with_slab(now[2], slab(trip), forward.exponentials),
                      with_slab(now[3], slab(trip), forward.totals)};
      });
  return build(builder, for_loop(trips, {first[0], head.k * 0}, [&](const Value& trip, const Values& now) {
                 const auto residual = [&](int number) { return slab_of(first[number], trips - 1 - trip); };
                 const Values gradients =
                     causal_backward({residual(1), head.k, head.v}, {residual(2), residual(3)}, now[0]);
                 return Values{gradients[0], now[1] + gradients[1] + gradients[2]};
               }));
}

TEST_SUITE("passes") {
  TEST_CASE("a softmax, its weighted sum and its logarithm are one running sweep") {
    CHECK(sweeps_of_head(attend) == "running 1");
    CHECK(sweeps_of_head([](const Head& head) {
            const Value scores = products_of(head);
            const Value shift = max(scores, {1}, keep_dims);
            const Value logarithm = shift + log(sum(exp(scores - shift), {1}, keep_dims));
            return Values{logarithm, matmul(exp(scores - logarithm), head.v * 2), matmul(softmax(scores), head.k)};
          }) == "running 2");
  }

  TEST_CASE("scores stay stored if they are few, needed, or summed over devices") {
    CHECK(sweeps_of_head(attend, 128) == "dot, dot");
    CHECK(sweeps_of_head([](const Head& head) { return Values{attend(head)[0], softmax(products_of(head))}; }) ==
          "dot, dot");
    CHECK(sweeps_of_head([](const Head& head) { return Values{attend(head)[0], argmax(products_of(head), 1)}; }) ==
          "dot, dot");
    CHECK(sweeps_of_head([](const Head& head) { return Values{matmul(softplus(products_of(head)), head.v)}; }) ==
          "dot, dot");
    const Builder builder;
    const Placement by_features{.sharding = Mesh{{"x", 2}}.shard(whole, "x")};
    CHECK(right_sweeps_of(build(builder, attend(head_of(builder, 20, keys, 4, by_features, by_features)))) ==
          "dot, dot");
  }

  TEST_CASE("scores that another softmax multiplies stay stored") {
    CHECK(sweeps_of_head([](const Head& head) {
            const Value mixing = einsum("sd,ud->su", head.k, head.v);
            return Values{matmul(softmax(matmul(softmax(products_of(head)), mixing)), head.v)};
          }) == "dot, running 1, dot");
    CHECK(sweeps_of_head([](const Head& head) {
            const Value others = softmax(products_of({head.q, head.v, head.v}));
            return Values{einsum("ts,ts->t", softmax(products_of(head)), others)};
          }).starts_with("dot"));
  }

  TEST_CASE("scores of very many products, or that are read very often, stay stored") {
    const auto of_products = [](int count) {
      return sweeps_of_head([&](const Head& head) {
        Value scores = products_of(head);
        for (int n = 1; n < count; ++n) scores = scores + products_of({head.q + n, head.k * n, head.v}) / 64;
        return Values{log(sum(exp(scores - max(scores, {1}, keep_dims)), {1}))};
      });
    };
    CHECK(of_products(8) == "running 0");
    CHECK_FALSE(mentions(of_products(9), "running"));
    CHECK_FALSE(mentions(sweeps_of_head([](const Head& head) {
                           const Value weights = softmax(products_of(head));
                           return detail::mapped(detail::sequence(40),
                                                 [&](std::int64_t n) { return matmul(weights, head.v + n); });
                         }),
                         "running"));
  }

  TEST_CASE("values that depend on a row's total wait for a second sweep") {
    CHECK(sweeps_of_head([](const Head& head) {
            const Value scores = products_of(head);
            const Value largest = max(max(scores, {1}), {0});
            return Values{matmul(softmax(scores), head.v + largest)};
          }) == "running 0, running 1");
    CHECK(sweeps_of_head([](const Head& head) {
            const Value scores = products_of(head);
            return Values{sum(softmax(scores) * log_softmax(scores), {1})};
          }) == "running 0, plain 1");
  }

  TEST_CASE("a gradient is one more sweep, which takes its common term from the forward result") {
    const Builder builder;
    CHECK(right_sweeps_of(causal_gradient(builder, head_of(builder, keys, keys))) == "running 1, plain 3");
  }

  TEST_CASE("a loop stacks no scores for its gradient, if it writes every slab") {
    CHECK(right_sweeps_of(gradient_of_loop([](const Value& trip) { return 2 - trip; })) ==
          "running 1, plain 2, plain 2");
    CHECK_FALSE(mentions(right_sweeps_of(gradient_of_loop([](const Value& trip) { return trip / 2; })), "running"));
  }

  TEST_CASE("a manual region returns no scores for its gradient") {
    const Builder builder;
    const Mesh mesh{{"x", 2}};
    const Sharding split = mesh.shard("x", whole);
    const Head all = head_of(builder, 2 * keys, 2 * keys, 4, {.sharding = split}, {.sharding = split});
    const auto splits = [&](std::size_t count) { return std::vector<ShardingConstraint>(count, split); };
    const Values first =
        manual(builder, mesh, {all.q, all.k, all.v}, {.in = splits(3), .out = splits(3)}, [](const Values& x) {
          const Forward forward = causal_forward({x[0], x[1], x[2]});
          return Values{matmul(forward.weights(), x[2]), forward.exponentials, forward.totals};
        });
    const Values gradients =
        manual(builder, mesh, detail::joined({all.q, all.k, all.v}, first), {.in = splits(6), .out = splits(3)},
               [](const Values& x) { return causal_backward({x[0], x[1], x[2]}, {x[4], x[5]}, x[3]); });
    CHECK(right_sweeps_of(build(builder, gradients)) == "running 1, plain 2, plain 2");
  }

  TEST_CASE("a softmax along joined scores is swept piece by piece") {
    CHECK(sweeps_of_head([](const Head& head) {
            const Value weights = softmax(concatenate({products_of(head), slice_in_dim(head.q, 1, 0, 1)}, 1));
            return Values{matmul(slice_in_dim(weights, 1, 0, keys), head.v)};
          }) == "running 1");
    CHECK(sweeps_of_head([](const Head& head) {
            const Value scores = concatenate({products_of(head), products_of({head.q, head.v, head.v})}, 1);
            return Values{matmul(softmax(scores), concatenate({head.v, head.k}, 0))};
          }) == "running 1, running 1");
  }

  TEST_CASE("a cross-entropy picks its labels in the sweep, and so does its gradient") {
    const Builder builder;
    const Head head = head_of(builder, 20, keys);
    const Value labels = builder.parameter("labels", {i32, {20, 1}}) * 30;  // Some are outside.
    const Value places = concatenate({builder.iota({i32, {20, 1}}), labels}, 1);
    const IndexingDims points{.collapsed_dims = {0, 1}, .indexed_dims = {0, 1}};
    const Value logits = products_of(head);
    const Value losses = -gather(log_softmax(logits), places, points, {1, 1});
    CHECK(right_sweeps_of(builder.build({losses})) == "running 1");

    const Value one_hot =
        scatter(builder.full(logits.type(), 0), places, builder.full({f32, {20}}, 1), points, Reduction::sum);
    const Value change = softmax(logits) - one_hot;
    CHECK(right_sweeps_of(builder.build({losses, matmul(change, head.k), einsum("ts,td->sd", change, head.q)})) ==
          "running 1, plain 2");
  }

  TEST_CASE("a mask is a condition that makes the score very low") {
    CHECK(masks_of([](const Value& x, const Value& shows) { return select(shows, x, -HUGE_VAL); }) == "always");
    CHECK(masks_of([](const Value& x, const Value& shows) { return x + select(~shows, -HUGE_VAL, 0); }) == "always");
    CHECK(masks_of([](const Value& x, const Value& shows) { return select(shows, x, -1e9); }) == "checked");
    CHECK(masks_of([](const Value& x, const Value& shows) { return x - convert(~shows, f32) * 1e4; }) == "checked");
    CHECK(masks_of([](const Value& x, const Value& shows) { return select(shows, x, -5); }) == "none");
    CHECK(masks_of([](const Value& x, const Value& shows) { return tanh(select(shows, x, -HUGE_VAL)); }) == "none");
    CHECK(masks_of([](const Value& x, const Value& /*shows*/) { return select(x > 0, x, -HUGE_VAL); }) == "none");
  }

  TEST_CASE("a sweep whose text has been changed is refused or still compiles") {
    const Builder builder;
    const std::string text =
        Compiler::partition(causal_gradient(builder, head_of(builder, keys, keys)), avx2()).to_string();
    const std::unique_ptr<detail::Backend> backend = backend_of(avx2());
    int refused = 0;
    for (std::size_t line = text.find("tessera.sweep"); line != std::string::npos;
         line = text.find("tessera.sweep", line + 1)) {
      for (std::size_t at = text.find("encoded", line); text[at] != '}'; ++at) {
        if (std::isdigit(text[at]) == 0) continue;
        std::string changed = text;
        changed[at] = text[at] == '1' ? '0' : '1';
        try {
          detail::Program program = import_stablehlo(changed).program();
          program.graph = plan_sweeps(program.graph, *backend).value();
          verify(make_stages(program, *backend));
        } catch (const ProgramError&) {
          ++refused;
        }
      }
    }
    CHECK(refused > 100);
  }
}

}  // namespace
}  // namespace tessera::test
