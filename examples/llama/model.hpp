#pragma once

// One step of the model: it feeds some tokens to each of some sequences, and picks the next token of each. With many
// tokens for one sequence that is a chunk of a prefill, and with one token for many it is decoding.

#include "config.hpp"

namespace llama {

inline constexpr std::int32_t no_token = -1;  ///< What a step picks if its numbers have overflowed.

struct Sampling {
  double temperature = 0;  ///< With 0, it takes the likeliest token.
  std::int64_t top_k = 0;  ///< With 0, it considers all.
};

struct Model {
  Config config;
  Mesh mesh;
  std::optional<Quantization> format;
  DType dtype = f32;  ///< Of what is multiplied, and of the caches.
  Sampling sampling;
  NamedArrays arrays;  ///< The weights, the caches, and the state of the random numbers.
};

struct StepShape {
  std::int64_t sequences = 1;
  std::int64_t tokens = 1;
  std::int64_t pages = 1;  ///< Of each sequence.
};

class StepBuilder {
public:
  StepBuilder(const Model& model, const StepShape& shape) : model_(model), config_(model.config), shape_(shape) {}

  Computation build() {
    const Sharding everywhere = model_.mesh.shard();
    const Value tokens = builder_.parameter("tokens", {i32, {shape_.sequences, shape_.tokens}}, everywhere);
    starts_ = builder_.parameter("starts", {i32, {shape_.sequences}}, everywhere);
    pages_ = builder_.parameter("pages", {i32, {shape_.sequences, shape_.pages}}, everywhere);

    Value x = embed(tokens);
    for (std::int64_t layer = 0; layer < config_.layers; ++layer) {
      const std::string name = fmt::format("model.layers.{}.", layer);
      x = x + attend(norm(x, name + "input_layernorm"), name + "self_attn.", layer);
      x = x + feed_forward(norm(x, name + "post_attention_layernorm"), name + "mlp.");
    }
    const Value last = reshape(slice_in_dim(x, 1, shape_.tokens - 1, shape_.tokens), {shape_.sequences, -1});
    const Value logits = linear(norm(last, "model.norm"), config_.ties_embeddings ? "model.embed_tokens" : "lm_head");
    const Value next = select(is_finite(max(logits, {1})), sample(logits), no_token);
    results_.emplace_back("next", next, everywhere);
    return builder_.build(results_);
  }

private:
  bool has(const std::string& name) const { return model_.arrays.contains(name); }

  /// A parameter that takes the model's array of that name.
  Value weight(const std::string& name) {
    if (!weights_.contains(name)) weights_[name] = builder_.parameter(name, model_.arrays.at(name).spec());
    return weights_.at(name);
  }

  /// Likewise for one that the step changes in place. Returns what it becomes.
  Value update(const std::string& name, const std::function<Value(const Value&)>& change) {
    const ArraySpec& spec = model_.arrays.at(name).spec();
    Placement placement = Placement::of(spec);
    placement.aliases = std::ssize(results_);
    return results_.emplace_back(name, change(builder_.parameter(name, spec.type(), placement))).value;
  }

  Value embed(const Value& tokens) {
    const std::string name = "model.embed_tokens.weight";
    const auto rows = [&](const std::string& table) { return take(weight(table), tokens); };
    if (!has(name + ".codes")) return convert(rows(name), f32);
    return dequantize(rows(name + ".codes"), rows(name + ".scales"), model_.format.value_or(Quantization{}));
  }

  Value norm(const Value& x, const std::string& name) { return rms_norm(x, weight(name + ".weight"), config_.epsilon); }

  Value linear(const Value& wide, const std::string& name) {
    const Value x = convert(wide, model_.dtype);
    const std::string matrix = name + ".weight";
    const Value y =
        model_.format && has(matrix + ".codes")
            ? convert(quantized_matmul(x, weight(matrix + ".codes"), weight(matrix + ".scales"), *model_.format), f32)
            : einsum("...i,oi->...o", x, convert(weight(matrix), model_.dtype), f32);
    return has(name + ".bias") ? y + convert(weight(name + ".bias"), f32) : y;
  }

  Value feed_forward(const Value& x, const std::string& name) {
    const Value gate = silu(linear(x, name + "gate_proj"));
    return linear(gate * linear(x, name + "up_proj"), name + "down_proj");
  }

  Value attend(const Value& x, const std::string& name, std::int64_t layer) {
    const auto heads = [&](const char* projection) {
      return reshape(linear(x, name + projection), {shape_.sequences, shape_.tokens, -1, config_.head_width});
    };
    const Value positions = expand_dims(starts_, 1) + builder_.iota({i32, {shape_.tokens}});
    const RopeOptions rotation{.frequencies = builder_.constant(config_.frequencies)};
    const auto remember = [&](const char* cache, const Value& rows) {
      return update(fmt::format("{}.{}", cache, layer),
                    [&](const Value& pool) { return write_cache(pool, rows, starts_, pages_); });
    };

    const Value queries = convert(rope(heads("q_proj"), positions, rotation), model_.dtype);
    const Value keys = remember("keys", rope(heads("k_proj"), positions, rotation));
    const Value values = remember("values", heads("v_proj"));
    const AttentionOptions visible{
        .causal = true, .window = config_.window, .lengths = starts_ + shape_.tokens, .pages = pages_};
    return linear(reshape(attention(queries, keys, values, visible), {shape_.sequences, shape_.tokens, -1}),
                  name + "o_proj");
  }

  Value sample(const Value& logits) {
    const auto [temperature, kept] = model_.sampling;
    constexpr double coldest = 1e-6;  // Dividing by less could overflow, and would change nothing.
    if (temperature < coldest) return argmax(logits, -1);
    const bool keeps_all = kept == 0 || kept >= config_.vocabulary;
    const TopK candidates = keeps_all ? TopK{logits, {}} : top_k(logits, kept);
    Value choice;
    update("random", [&, scaled = candidates.values / temperature](const Value& state) {
      const RandomValue drawn = random_categorical(state, scaled);
      choice = drawn.value;
      return drawn.state;
    });
    return keeps_all ? choice : reshape(take_along_axis(candidates.indices, expand_dims(choice, 1), 1), {-1});
  }

  const Model& model_;
  const Config& config_;
  StepShape shape_;
  Builder builder_{"llama"};
  std::map<std::string, Value> weights_;
  std::vector<Result> results_;
  Value starts_;  ///< The position of each sequence's first token. Tokens before position 0 are padding.
  Value pages_;
};

}  // namespace llama
