#pragma once

// From the checkpoint to the devices. Each device reads its own tiles from the mapped files.

#include "config.hpp"

namespace llama {

/// Visits the name and the shape of each array that the model needs.
inline void for_each_weight(const Config& config, const std::function<void(const std::string&, const Dims&)>& visit) {
  const std::int64_t width = config.width;
  const std::int64_t queries = config.heads * config.head_width;
  const std::int64_t keys = config.key_heads * config.head_width;
  visit("model.embed_tokens.weight", {config.vocabulary, width});
  visit("model.norm.weight", {width});
  if (!config.ties_embeddings) visit("lm_head.weight", {config.vocabulary, width});
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string start = fmt::format("model.layers.{}.", layer);
    const auto linear = [&](const std::string& name, std::int64_t outputs, std::int64_t inputs) {
      visit(start + name + ".weight", {outputs, inputs});
      if (name.starts_with("mlp") ? config.has_feed_forward_biases : config.has_attention_biases)
        visit(start + name + ".bias", {outputs});
    };
    visit(start + "input_layernorm.weight", {width});
    linear("self_attn.q_proj", queries, width);
    linear("self_attn.k_proj", keys, width);
    linear("self_attn.v_proj", keys, width);
    linear("self_attn.o_proj", width, queries);
    visit(start + "post_attention_layernorm.weight", {width});
    linear("mlp.gate_proj", config.inner_width, width);
    linear("mlp.up_proj", config.inner_width, width);
    linear("mlp.down_proj", width, config.inner_width);
  }
}

/// Matrices are [outputs, inputs]. The first of a block are split by their outputs, and the last by its inputs, so each
/// block ends with one sum over the devices.
inline Sharding sharding_of(const std::string& name, std::int64_t rank, const Mesh& mesh) {
  if (rank < 2) return mesh.shard();
  const bool ends_block = name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
  return ends_block ? mesh.shard(whole, "model") : mesh.shard("model");
}

/// Quantises matrices on the devices, with one executable for each shape.
class Quantizer {
public:
  Quantizer(Client client, const Quantization& format) : client_(std::move(client)), format_(format) {}

  /// Returns the codes and the scales.
  std::vector<Array> operator()(const Array& matrix, const Sharding& sharding) {
    const std::string shape = fmt::format("{}", matrix.spec());
    if (!programs_.contains(shape)) {
      const Builder builder{"quantize"};
      const auto [codes, scales] = quantize(builder.parameter("matrix", matrix.spec()), format_);
      const Computation program = builder.build({{"codes", codes, sharding}, {"scales", scales, sharding}});
      programs_.emplace(shape, client_.load(Compiler().compile(program, client_.topology())));
    }
    std::vector<Array> parts = programs_.at(shape)(matrix);
    parts[0].ready().wait();  // So that only one matrix at a time is there unquantised.
    return parts;
  }

private:
  Client client_;
  Quantization format_;
  std::map<std::string, LoadedExecutable> programs_;
};

/// By their names in the checkpoint. A quantised matrix is NAME.codes and NAME.scales instead.
inline NamedArrays load_weights(const Checkpoint& checkpoint, const Config& config, const Client& client,
                                const Mesh& mesh, const std::optional<Quantization>& format) {
  Quantizer quantizer(client, format.value_or(Quantization{}));
  NamedArrays weights;
  for_each_weight(config, [&](const std::string& name, const Dims& shape) {
    const HostView stored = checkpoint.at(name);
    if (stored.type.shape() != shape || !is_float(stored.type.dtype()))
      throw ProgramError("{} is {}, but config.json needs floats of [{}]", name, stored.type, fmt::join(shape, ","));
    const Sharding sharding = sharding_of(name, stored.type.rank(), mesh);
    const Array array = client.put(stored, {stored.type, sharding});
    if (format && stored.type.rank() == 2 && stored.type.extent(1) % format->group == 0) {
      const std::vector<Array> parts = quantizer(array, sharding);
      weights[name + ".codes"] = parts[0];
      weights[name + ".scales"] = parts[1];
    } else {
      weights[name] = array;
    }
  });
  return weights;
}

}  // namespace llama
