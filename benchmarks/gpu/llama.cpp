// Llama-8B's products, attention and caches, in bf16. It has no rotary embedding and no gains.

#include "gpu/workloads.hpp"

namespace benchmark {
namespace {

using namespace tessera;

struct Extents {
  std::int64_t layers;
  std::int64_t width;
  std::int64_t hidden;
  std::int64_t head_width;
  std::int64_t key_heads;
  std::int64_t vocabulary;
  std::int64_t context;
  Mesh mesh;

  /// Of an array with `rank` dimensions, of which the one that is so far from the end is split.
  Placement split(std::size_t rank, std::size_t from_end, std::optional<std::int64_t> result = {}) const {
    if (mesh.size() == 1) return {.aliases = result};
    std::vector<std::string> dims(rank, "{}");
    dims[rank - from_end] = R"({"model"})";
    return {.sharding = Sharding::parse(fmt::format("[{}]", fmt::join(dims, ", ")), mesh), .aliases = result};
  }
};

using Weights = std::map<std::string, Value>;

/// Each matrix has the shape `stack` in front, and elements that keep the variance of what it multiplies.
Weights declare_weights(Draft& draft, const Extents& size, const Dims& stack, std::string_view suffix) {
  const std::int64_t key_width = size.key_heads * size.head_width;
  const std::vector<std::tuple<std::string, std::int64_t, std::int64_t>> matrices{
      {"q", size.width, size.width},    {"k", size.width, key_width},      {"v", size.width, key_width},
      {"o", size.width, size.width},    {"gate", size.width, size.hidden}, {"up", size.width, size.hidden},
      {"down", size.hidden, size.width}};
  Weights weights;
  for (const auto& [name, rows, columns] : matrices) {
    const double limit = std::sqrt(3.0 / static_cast<double>(rows));
    weights[name] = draft.input(name + std::string(suffix), {bf16, detail::joined(stack, {rows, columns})}, -limit,
                                limit, size.split(stack.size() + 2, name == "o" || name == "down" ? 2 : 1));
  }
  return weights;
}

/// `remember` is given a cache's number and its new rows, and returns all the rows that it then has.
Value layer(const Value& x, const Weights& w, const Extents& size, const Value& start,
            const std::function<Value(int, const Value&)>& remember) {
  const Value normed = rms_norm(x);
  const auto heads = [&](const char* name) {
    return reshape(matmul(normed, w.at(name)), {x.extent(0), x.extent(1), -1, size.head_width});
  };
  const Value keys = remember(0, heads("k"));
  const Value values = remember(1, heads("v"));
  const Value attended = attention(heads("q"), keys, values, {.causal = true, .lengths = start + x.extent(1)});
  const Value y = x + matmul(reshape(attended, x.shape()), w.at("o"));
  const Value h = rms_norm(y);
  return y + matmul(silu(matmul(h, w.at("gate"))) * matmul(h, w.at("up")), w.at("down"));
}

Value slice_of_stack(const Value& stack, const Value& number) {
  Values starts(stack.rank(), stack.builder().full(i32, 0));
  starts[0] = number;
  Dims shape = stack.shape();
  shape[0] = 1;
  return reshape(dynamic_slice(stack, starts, shape), {shape.begin() + 1, shape.end()});
}

/// Each returns the last layer's output, and then the caches.
Values unrolled(Draft& draft, const Extents& size, const Dims& cache_shape, const Value& x, const Value& start) {
  const Value zero = draft.builder.full(i32, 0);
  Values results{x};
  for (std::int64_t n = 0; n < size.layers; ++n) {
    const auto remember = [&](int cache, const Value& rows) {
      const Value old = draft.input(fmt::format("cache{}.{}", cache, n), {bf16, cache_shape}, -1, 1,
                                    size.split(cache_shape.size(), 2, std::ssize(results)));
      return results.emplace_back(dynamic_update_slice(old, rows, {zero, start, zero, zero}));
    };
    const Value output =
        layer(Value(results[0]), declare_weights(draft, size, {}, fmt::format(".{}", n)), size, start, remember);
    results[0] = output;
  }
  return results;
}

Values looped(Draft& draft, const Extents& size, const Dims& cache_shape, const Value& x, const Value& start) {
  const Value zero = draft.builder.full(i32, 0);
  const Weights stacked = declare_weights(draft, size, {size.layers}, "");
  const TensorType caches{bf16, detail::joined({size.layers}, cache_shape)};
  const Values first{x, draft.input("cache0", caches, -1, 1, size.split(caches.rank(), 2, 1)),
                     draft.input("cache1", caches, -1, 1, size.split(caches.rank(), 2, 2))};
  return for_loop(size.layers, first, [&](const Value& n, Values state) {
    Weights w;
    for (const auto& [name, stack] : stacked) w[name] = slice_of_stack(stack, n);
    const auto remember = [&](int cache, const Value& rows) {
      Value& all = state[1 + cache];
      all = dynamic_update_slice(all, expand_dims(rows, 0), {n, zero, start, zero, zero});
      return slice_of_stack(all, n);
    };
    state[0] = layer(state[0], w, size, start, remember);
    return state;
  });
}

}  // namespace

Values llama_8b(Draft& draft, LlamaStep step) {
  const Extents size{.layers = draft.layers(llama_layers),
                     .width = draft.pick(4096, 128),
                     .hidden = draft.pick(14336, 192),
                     .head_width = draft.pick(128, 16),
                     .key_heads = draft.pick(8, 2),
                     .vocabulary = draft.pick(128256, 200),
                     .context = draft.pick(4096, 160),
                     .mesh = Mesh{{"model", step.devices}}};
  const std::int64_t length = step.is_prefill ? size.context : 1;
  const double position = step.is_prefill ? 0 : static_cast<double>(size.context) / 2;
  const Value tokens = draft.input("tokens", {i32, {step.batch, length}}, 0, static_cast<double>(size.vocabulary));
  const Value start = draft.input("start", i32, position, position + 1);
  const Value embedding = draft.input("embedding", {bf16, {size.vocabulary, size.width}}, -1, 1, size.split(2, 2));

  const Dims cache_shape{step.batch, size.context, size.key_heads, size.head_width};
  Values results = (step.loops ? looped : unrolled)(draft, size, cache_shape, take(embedding, tokens), start);
  const Value last = reshape(slice_in_dim(results[0], 1, length - 1, length), {step.batch, size.width});
  results[0] = matmul(rms_norm(last), transpose(embedding), f32);
  return results;
}

}  // namespace benchmark
