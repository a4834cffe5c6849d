#pragma once

// What a Hugging Face folder says about its model.

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <numbers>

#include <tessera/tessera.hpp>

namespace llama {

using namespace tessera;

struct Config {
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;  ///< Of the feed-forward blocks.
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t vocabulary = 0;
  double epsilon = 0;
  bool has_attention_biases = false;
  bool has_feed_forward_biases = false;
  bool ties_embeddings = false;        ///< The embedding also gives the logits.
  std::optional<std::int64_t> window;  ///< Of attention.
  std::vector<float> frequencies;      ///< Of the rotary embedding.
  std::vector<std::int32_t> ends;      ///< The tokens that end a text.
};

/// Without the keys that are null, which mean the same as those that are missing.
inline nlohmann::json read_json(const std::filesystem::path& path) try {
  std::ifstream file(path);
  if (!file) throw ProgramError("cannot read {}", path.string());
  nlohmann::json object = nlohmann::json::object();
  object.merge_patch(nlohmann::json::parse(file));
  return object;
} catch (const nlohmann::json::exception& error) {
  throw ProgramError("{}: {}", path.string(), error.what());
}

/// Llama 3 slows down the pairs that turned only a few times in the context that it was first trained on.
inline double slowed_like_llama3(double frequency, const nlohmann::json& rope) {
  const double turns = frequency * rope.at("original_max_position_embeddings").get<double>() / (2 * std::numbers::pi);
  const double low = rope.at("low_freq_factor");
  const double high = rope.at("high_freq_factor");
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return std::lerp(frequency / rope.at("factor").get<double>(), frequency, kept);
}

/// New files have `rope_parameters`, and old ones `rope_theta` and `rope_scaling`, which wins as in `transformers`.
inline std::vector<float> rotary_frequencies(const nlohmann::json& config, std::int64_t head_width) {
  const nlohmann::json parameters = config.value("rope_parameters", nlohmann::json::object());
  const nlohmann::json rope = config.value("rope_scaling", parameters);
  const double base = rope.value("rope_theta", parameters.value("rope_theta", config.value("rope_theta", 10000.0)));
  const std::string kind = rope.value("rope_type", rope.value("type", "default"));
  std::vector<float> frequencies;
  for (std::int64_t feature = 0; feature + 1 < head_width; feature += 2) {
    double frequency = std::pow(base, -static_cast<double>(feature) / static_cast<double>(head_width));
    if (kind == "llama3") frequency = slowed_like_llama3(frequency, rope);
    else if (kind == "linear") frequency /= rope.at("factor").get<double>();
    else if (kind != "default")
      throw Unsupported("config.json has the rope_type '{}'; known are default, linear and llama3", kind);
    frequencies.push_back(static_cast<float>(frequency));
  }
  return frequencies;
}

inline std::vector<std::int32_t> end_tokens(const std::filesystem::path& folder, nlohmann::json config) {
  if (const auto more = folder / "generation_config.json"; std::filesystem::exists(more))
    config.merge_patch(read_json(more));
  const nlohmann::json ends = config.value("eos_token_id", nlohmann::json::array());
  return ends.is_array() ? ends : nlohmann::json::array({ends});
}

inline Config read_config(const std::filesystem::path& folder) try {
  const nlohmann::json given = read_json(folder / "config.json");
  const std::string family = given.value("model_type", "llama");
  if (family != "llama" && family != "mistral")
    throw Unsupported("config.json has the model_type '{}'; known are llama and mistral", family);
  if (given.value("hidden_act", "silu") != "silu" || given.contains("quantization_config"))
    throw Unsupported("config.json has another hidden_act than silu, or a quantization_config");

  const auto count = [&](const char* key, std::optional<std::int64_t> usual = {}) {
    const nlohmann::json value = usual ? given.value(key, nlohmann::json(*usual)) : given.at(key);
    if (!value.is_number_integer() || value <= 0 || value > INT32_MAX)
      throw ProgramError("config.json has {} as {}, which must be a positive integer", value.dump(), key);
    return value.get<std::int64_t>();
  };
  Config config{.layers = count("num_hidden_layers"),
                .width = count("hidden_size"),
                .inner_width = count("intermediate_size"),
                .heads = count("num_attention_heads")};
  config.key_heads = count("num_key_value_heads", config.heads);
  config.head_width = count("head_dim", config.width / config.heads);
  config.vocabulary = count("vocab_size");
  config.epsilon = given.value("rms_norm_eps", 1e-6);
  config.has_attention_biases = given.value("attention_bias", false);
  config.has_feed_forward_biases = given.value("mlp_bias", false);
  config.ties_embeddings = given.value("tie_word_embeddings", false);
  if (family == "mistral" && given.contains("sliding_window")) config.window = count("sliding_window");
  config.frequencies = rotary_frequencies(given, config.head_width);
  config.ends = end_tokens(folder, given);
  return config;
} catch (const nlohmann::json::exception& error) {
  throw ProgramError("the configuration in {}: {}", folder.string(), error.what());
}

}  // namespace llama
