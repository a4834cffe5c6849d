// Writes a tiny Llama with random weights and an old config.json, as a Hugging Face folder: tiny-llama FOLDER

#include <filesystem>
#include <random>

#include "support/safetensors.hpp"

int main(int argc, char** argv) try {
  using namespace tessera;
  if (argc != 2) throw ProgramError("usage: tiny-llama FOLDER");
  const std::filesystem::path folder = argv[1];
  std::map<std::string, Dims> shapes{{"model.embed_tokens", {90, 64}}, {"model.norm", {64}}, {"lm_head", {90, 64}}};
  const std::map<std::string, Dims> layer{
      {"input_layernorm", {64}},      {"self_attn.q_proj", {64, 64}}, {"self_attn.k_proj", {32, 64}},
      {"self_attn.v_proj", {32, 64}}, {"self_attn.o_proj", {64, 64}}, {"post_attention_layernorm", {64}},
      {"mlp.gate_proj", {96, 64}},    {"mlp.up_proj", {96, 64}},      {"mlp.down_proj", {64, 96}}};
  for (const int number : {0, 1}) {
    for (const auto& [name, shape] : layer) shapes[fmt::format("model.layers.{}.{}", number, name)] = shape;
  }

  // Each group of a matrix has whole codes from -8 up, so quantising to 4 bits loses nothing.
  std::minstd_rand bits(1);  // NOLINT(bugprone-random-generator-seed): the tests need the same model each time.
  std::map<std::string, std::vector<bfloat16>> numbers;
  std::map<std::string, HostView> arrays;
  for (const auto& [name, shape] : shapes) {
    for (std::int64_t n = 0; n < detail::product(shape); ++n) {
      const int code = n % 32 == 0 ? -8 : static_cast<int>(bits() % 15) - 7;
      numbers[name].emplace_back(shape.size() == 1 ? 1 : code / 32.0);
    }
    arrays[name + ".weight"] = {numbers[name].data(), {bf16, shape}};
  }
  std::filesystem::create_directories(folder);
  test::write_bytes(folder / "model.safetensors", test::safetensors_of(arrays));
  test::write_bytes(folder / "config.json", R"({"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
      "num_hidden_layers": 2, "intermediate_size": 96, "vocab_size": 90, "rope_scaling": null})");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
