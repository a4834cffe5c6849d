#pragma once

// A GPT on bytes. Its weights are f32, and its products are in `dtype`.

#include <tessera/tessera.hpp>

namespace gpt {

using namespace tessera;

constexpr std::int64_t vocabulary = 256;

struct Config {
  std::int64_t layers = 4;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t context = 128;
  std::int64_t batch = 16;
  DType dtype = bf16;

  Mesh mesh{{"data", 1}, {"model", 1}};
  bool is_fsdp = false;     ///< The weights and their moments are split over the data axis too.
  bool recomputes = false;  ///< The backward pass keeps only the input of each block.
};

/// The first matrices of a block are split by their outputs and the last by their inputs, so that each half of it ends
/// with one sum over the model axis. Nothing else says where anything lives.
inline std::map<std::string, ArraySpec> weight_specs(const Config& config) {
  const std::int64_t width = config.width;
  const Split stored = config.is_fsdp ? Split("data") : whole;
  const Sharding by_outputs = config.mesh.shard(stored, "model");
  const Sharding by_inputs = config.mesh.shard("model", stored);
  const ArraySpec gain{{f32, {width}}, config.mesh.shard()};
  std::map<std::string, ArraySpec> specs{{"embedding", {{f32, {vocabulary, width}}, config.mesh.shard(whole, stored)}},
                                         {"gain", gain},
                                         {"head", {{f32, {width, vocabulary}}, by_outputs}}};
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const auto add = [&](const char* name, const ArraySpec& spec) {
      specs[fmt::format("layer{}.{}", layer, name)] = spec;
    };
    for (const char* name : {"attention_gain", "mlp_gain"}) add(name, gain);
    for (const char* name : {"query", "key", "value"}) add(name, {{f32, {width, width}}, by_outputs});
    add("output", {{f32, {width, width}}, by_inputs});
    add("up", {{f32, {width, 4 * width}}, by_outputs});
    add("down", {{f32, {4 * width, width}}, by_inputs});
  }
  return specs;
}

inline Value block(const Value& input, const NamedValues& weights, std::int64_t layer, const Config& config) {
  const auto weight = [&](const char* name) { return weights.at(fmt::format("layer{}.{}", layer, name)); };
  const auto linear = [&](const Value& x, const char* name) { return matmul(x, convert(weight(name), x.dtype())); };
  const Value normalized = rms_norm(input, weight("attention_gain"));
  const auto heads = [&](const char* name) {
    return reshape(linear(normalized, name), {input.extent(0), input.extent(1), config.heads, -1});
  };
  const Value positions = input.builder().iota({i32, {input.extent(1)}});
  const Value attended =
      attention(rope(heads("query"), positions), rope(heads("key"), positions), heads("value"), {.causal = true});
  const Value x = input + linear(reshape(attended, input.shape()), "output");
  return x + linear(gelu(linear(rms_norm(x, weight("mlp_gain")), "up")), "down");
}

/// For each of the `tokens` of [batch, positions], the f32 logits of the next.
inline Value logits(const NamedValues& weights, const Value& tokens, const Config& config) {
  Value x = convert(take(weights.at("embedding"), tokens), config.dtype);
  for (std::int64_t layer = 0; layer < config.layers; ++layer)
    x = config.recomputes ? recompute(block, x, weights, layer, config) : block(x, weights, layer, config);
  return convert(matmul(rms_norm(x, weights.at("gain")), convert(weights.at("head"), config.dtype)), f32);
}

/// The mean cross-entropy of each token, given those before it.
inline Value loss(const NamedValues& weights, const Value& tokens, const Config& config) {
  const Value scores = log_softmax(logits(weights, slice_in_dim(tokens, 1, 0, config.context), config));
  const Value next = slice_in_dim(tokens, 1, 1, config.context + 1);
  return -mean(take_along_axis(scores, expand_dims(next, -1), -1));
}

}  // namespace gpt
