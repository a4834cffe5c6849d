// Continues prompts with a Llama from a Hugging Face folder: llama FOLDER --tokens 1,2,3 --generate 20
// It prints the number of a sequence and a token as each comes. answer.py turns that into text.
//
// Read config.hpp, weights.hpp, model.hpp and generator.hpp in that order.

#include <CLI/CLI.hpp>

#include <chrono>

#include "generator.hpp"
#include "weights.hpp"

namespace llama {
namespace {

struct Flags {
  std::string folder;
  std::vector<Tokens> prompts;
  std::string platform = "host";
  std::int64_t devices = 1;
  std::int64_t bits = 0;
  std::string dtype = "f32";
  std::vector<std::string> options;
  Sampling sampling;
  Generator::Options generating{.most_new_tokens = 32};
  bool stops = false;
  bool prints_json = false;
};

void add_flags(CLI::App& app, Flags& flags) {
  constexpr std::int64_t most_tokens = 1 << 24;
  constexpr double hottest = 100;
  const CLI::Range count(std::int64_t{1}, most_tokens);
  app.option_defaults()->always_capture_default();
  app.add_option("FOLDER", flags.folder, "With config.json and safetensors files")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--tokens", flags.prompts, "A prompt; give it again for each further sequence")
      ->required()
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--generate", flags.generating.most_new_tokens, "How many tokens to add to each")->check(count);
  app.add_flag("--stop", flags.stops, "End a sequence at a token that ends a text");
  app.add_option("--temperature", flags.sampling.temperature, "With 0, take the likeliest token")
      ->check(CLI::Range(0.0, hottest));
  app.add_option("--top-k", flags.sampling.top_k, "Sample among so many of the likeliest")->check(count);
  app.add_option("--seed", flags.generating.seed);
  app.add_option("--platform", flags.platform, "host, cuda, hip or opencl");
  app.add_option("--devices", flags.devices, "Among which each matrix is split")->check(count);
  app.add_option("--quantize", flags.bits, "The bits of a weight")->check(CLI::IsMember({4, 8}));
  app.add_option("--dtype", flags.dtype, "Of the products and the caches; a GPU wants 16 bits")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  app.add_option("--chunk", flags.generating.chunk, "The tokens of a prompt in one call")->check(count);
  app.add_option("--option", flags.options, "For the compiler, such as activations=int8")->allow_extra_args(false);
  app.add_flag("--json", flags.prints_json, "Print the tokens at the end, as JSON");
}

Model load_model(const Flags& flags, const Client& client) {
  Model model{.config = read_config(flags.folder),
              .mesh = {{"model", flags.devices}},
              .dtype = parse_dtype(flags.dtype),
              .sampling = flags.sampling};
  for (const Tokens& prompt : flags.prompts) {
    const auto is_unknown = [&](std::int32_t token) { return token < 0 || token >= model.config.vocabulary; };
    if (prompt.empty() || std::ranges::any_of(prompt, is_unknown))
      throw ProgramError("a prompt needs tokens from 0 to {}", model.config.vocabulary - 1);
  }
  if (std::isnan(flags.sampling.temperature)) throw ProgramError("--temperature must be a number");
  if (flags.bits != 0) model.format = Quantization{.bits = flags.bits};
  model.arrays = load_weights(Checkpoint::open(flags.folder), model.config, client, model.mesh, model.format);
  return model;
}

/// Runs `work`, which returns how many tokens it has dealt with.
double tokens_per_second(const std::function<std::int64_t()>& work) {
  const auto start = std::chrono::steady_clock::now();
  const auto tokens = static_cast<double>(work());
  return tokens == 0 ? 0 : tokens / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void generate(Flags flags) {
  for (const std::string& option : flags.options) flags.generating.compiling.set(option);
  const Client client = Client::on(flags.platform, {.devices = flags.devices});
  const Model model = load_model(flags, client);
  Generator generator(client, model, flags.prompts, flags.generating);

  std::vector<Tokens> answers(flags.prompts.size());
  std::size_t unfinished = answers.size();
  const auto take = [&](std::size_t sequence, std::int32_t token) {
    if (token == no_token) throw ProgramError("the logits are not finite; check the weights, config.json and --dtype");
    answers[sequence].push_back(token);
    if (!flags.prints_json) fmt::print("{} {}\n", sequence, token);
    std::fflush(stdout);
    const bool ends = flags.stops && std::ranges::count(model.config.ends, token) > 0;
    if (!ends && std::ssize(answers[sequence]) < flags.generating.most_new_tokens) return;
    generator.finish(sequence);
    --unfinished;
  };

  const double prefilled = tokens_per_second([&] {
    std::int64_t tokens = 0;
    for (std::size_t sequence = 0; sequence < answers.size(); ++sequence) {
      take(sequence, generator.prefill(sequence));
      tokens += std::ssize(flags.prompts[sequence]);
    }
    return tokens;
  });
  const double decoded = tokens_per_second([&] {
    std::int64_t tokens = 0;
    while (unfinished > 0) {
      tokens += static_cast<std::int64_t>(unfinished);
      const Tokens next = generator.decode();
      for (std::size_t sequence = 0; sequence < answers.size(); ++sequence) {
        if (!generator.is_finished(sequence)) take(sequence, next[sequence]);
      }
    }
    return tokens;
  });

  fmt::print(stderr, "Tokens per second: {:.1f} in the prefill, {:.1f} in decoding\n", prefilled, decoded);
  if (flags.prints_json) fmt::print("{}\n", nlohmann::json{{"tokens", answers[0]}, {"sequences", answers}}.dump());
}

}  // namespace
}  // namespace llama

int main(int argc, char** argv) try {
  llama::Flags flags;
  CLI::App app("Continues prompts with a Llama.");
  llama::add_flags(app, flags);
  CLI11_PARSE(app, argc, argv);
  llama::generate(flags);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
