// Trains a small GPT on a text: train FILE --data 2 --model 2 --checkpoint gpt.safetensors
// It also runs under mpirun. Started again, on any mesh, it goes on from the checkpoint.
//
// Read model.hpp and programs.hpp first.

#include <CLI/CLI.hpp>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>

#include "programs.hpp"

namespace gpt {
namespace {

struct Flags {
  std::string file;
  Config config;
  std::string dtype = "bf16";
  std::int64_t data = 1;
  std::int64_t model = 1;
  std::string platform = "host";
  std::vector<std::string> options;

  std::int64_t steps = 500;
  double rate = 3e-3;
  std::uint64_t seed = 0;
  std::string checkpoint;
  std::int64_t save_every = 100;
  std::int64_t report_every = 10;
  std::int64_t sample = 200;
};

void add_flags(CLI::App& app, Flags& flags) {
  constexpr std::int64_t most = 1 << 24;
  const CLI::Range count(std::int64_t{1}, most);
  app.option_defaults()->always_capture_default();
  app.add_option("FILE", flags.file, "Any text; each byte is a token")->required()->check(CLI::ExistingFile);
  app.add_option("--layers", flags.config.layers)->check(count);
  app.add_option("--width", flags.config.width)->check(count);
  app.add_option("--heads", flags.config.heads)->check(count);
  app.add_option("--context", flags.config.context, "The tokens of a sequence")->check(count);
  app.add_option("--batch", flags.config.batch, "The sequences of a step, on all devices together")->check(count);
  app.add_option("--dtype", flags.dtype, "Of the products; the weights are f32")->check(CLI::IsMember({"bf16", "f32"}));
  app.add_option("--data", flags.data, "Among how many devices the batch is split")->check(count);
  app.add_option("--model", flags.model, "Among how many devices each matrix is split")->check(count);
  app.add_flag("--fsdp", flags.config.is_fsdp, "Split the weights over the data axis too");
  app.add_flag("--recompute", flags.config.recomputes, "Keep only the input of each block for the backward pass");
  app.add_option("--platform", flags.platform, "host, cuda, hip or opencl");
  app.add_option("--option", flags.options, "For the compiler, such as device_memory=2GiB")->allow_extra_args(false);
  app.add_option("--steps", flags.steps, "The last step")->check(count);
  app.add_option("--rate", flags.rate, "The learning rate at its peak")->check(CLI::PositiveNumber);
  app.add_option("--seed", flags.seed);
  app.add_option("--checkpoint", flags.checkpoint, "The file to save to, and to go on from if it is there");
  app.add_option("--save-every", flags.save_every, "Steps")->check(count);
  app.add_option("--report-every", flags.report_every, "Steps")->check(count);
  app.add_option("--sample", flags.sample, "The bytes of text to make at the end")
      ->check(CLI::Range(std::int64_t{0}, most));
}

/// Reads sequences from the file as they are needed.
class Text {
public:
  explicit Text(const Flags& flags)
      : flags_(flags), file_(flags.file, std::ios::binary | std::ios::ate), size_(file_.tellg()) {
    if (size_ < 0) throw DeviceError("cannot read {}, or seek in it", flags.file);
    if (size_ <= flags.config.context)
      throw ProgramError("{} has {} bytes, and needs more than the --context of {}", flags.file, size_,
                         flags.config.context);
  }

  /// They follow from the number of the step alone, so a resumed run sees the same ones.
  std::vector<std::uint8_t> sequences(std::int64_t step, std::int64_t count, std::int64_t length) {
    std::seed_seq seeds{flags_.seed, static_cast<std::uint64_t>(step)};
    std::mt19937_64 random(seeds);
    std::vector<std::uint8_t> tokens(count * length);
    for (std::int64_t n = 0; n < count; ++n) {
      file_.seekg(static_cast<std::streamoff>(random() % (size_ - length + 1)));
      if (!file_.read(reinterpret_cast<char*>(&tokens[n * length]), length))
        throw DeviceError("cannot read {}", flags_.file);
    }
    return tokens;
  }

private:
  const Flags& flags_;
  std::ifstream file_;
  std::int64_t size_;
};

/// It rises in a line, and then falls with the root of the step. So it needs no last step.
float learning_rate(const Flags& flags, std::int64_t step) {
  constexpr double warm_up_steps = 50;
  const double progress = static_cast<double>(step) / warm_up_steps;
  return static_cast<float>(flags.rate * std::min(progress, 1 / std::sqrt(progress)));
}

std::string shape_of(const Config& config) {
  return fmt::format("--layers {} --width {} --heads {}", config.layers, config.width, config.heads);
}

Client make_client(const Flags& flags) {
  const std::optional<Cluster> cluster = Cluster::is_launched() ? std::optional(Cluster::mpi()) : std::nullopt;
  const std::int64_t processes = cluster ? cluster->size() : 1;
  const std::int64_t devices = flags.config.mesh.size();
  if (devices % processes != 0)
    throw ProgramError("--data times --model is {}, which {} processes cannot share", devices, processes);
  return Client::on(flags.platform, {.devices = devices / processes, .cluster = cluster});
}

class Trainer {
public:
  Trainer(const Flags& flags, const Client& client) : flags_(flags), client_(client), text_(flags) {
    for (const std::string& option : flags.options) options_.set(option);
  }

  void run() {
    BoundExecutable step = with_state(load(training_step(flags_.config)));
    say(fmt::format("Mesh {}, with {:.1f} MiB on each device", step.executable().parameter("tokens").sharding().mesh(),
                    std::ldexp(step.executable().device_bytes(), -20)));
    auto last_report = std::pair(done_, std::chrono::steady_clock::now());
    while (done_ < flags_.steps) {
      const float loss = take_step(step);
      if (!std::isfinite(loss)) throw ProgramError("the loss of step {} is {}; try a lower --rate", done_, loss);
      if (is_due(flags_.report_every)) {
        const auto [then, start] = std::exchange(last_report, std::pair(done_, std::chrono::steady_clock::now()));
        const auto tokens = static_cast<double>((done_ - then) * flags_.config.batch * flags_.config.context);
        const std::chrono::duration<double> seconds = last_report.second - start;
        say(fmt::format("step {} of {}: loss {:.5f}, {:.0f} tokens/s", done_, flags_.steps, loss,
                        tokens / seconds.count()));
      }
      if (is_due(flags_.save_every) && !flags_.checkpoint.empty())
        client_.save_checkpoint(flags_.checkpoint, step.arguments(),
                                {{"step", fmt::to_string(done_)}, {"gpt", shape_of(flags_.config)}});
    }
    if (flags_.sample > 0) say("\n" + sample(step.arguments()));
  }

private:
  bool is_due(std::int64_t period) const { return done_ % period == 0 || done_ == flags_.steps; }

  void say(const std::string& line) const {
    if (client_.local_devices().begin == 0) fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  LoadedExecutable load(const Computation& program) const {
    return client_.load(compiler_.compile(program, client_.topology(), options_));
  }

  BoundExecutable with_state(const LoadedExecutable& step) {
    if (flags_.checkpoint.empty() || !std::filesystem::exists(flags_.checkpoint)) {
      const LoadedExecutable initialize = load(initialization(flags_.config, flags_.seed));
      NamedArrays state;
      for (const Array& array : initialize())
        state.emplace(initialize.executable().results()[state.size()].name, array);
      return step.bind(state);
    }
    const Checkpoint saved = Checkpoint::open(flags_.checkpoint);
    std::map<std::string, std::string> notes = saved.metadata();
    if (notes["gpt"] != shape_of(flags_.config))
      throw ProgramError("{} was saved with '{}', not with '{}'", flags_.checkpoint, notes["gpt"],
                         shape_of(flags_.config));
    done_ = std::stoll(notes["step"]);
    say(fmt::format("Going on after step {}", done_));
    return step.bind(saved);
  }

  /// Returns the loss.
  float take_step(const BoundExecutable& step) {
    ++done_;
    const auto put = [&](const char* name, const auto& elements) {
      return client_.put(elements, step.executable().parameter(name));
    };
    const Array tokens = put("tokens", text_.sequences(done_, flags_.config.batch, flags_.config.context + 1));
    const Array number = put("step", std::array{static_cast<float>(done_)});
    const Array rate = put("rate", std::array{learning_rate(flags_, done_)});
    return step(tokens, number, rate)[0].to_vector<float>()[0];
  }

  std::string sample(const NamedArrays& state) {
    const BoundExecutable sampler = load(sampling(flags_.config, flags_.sample, flags_.seed)).bind(state);
    const Array prompt =
        client_.put(text_.sequences(0, 1, flags_.config.context), sampler.executable().parameter("prompt"));
    std::string text;
    for (const std::uint8_t byte : sampler(prompt)[0].to_vector<std::uint8_t>())
      text += std::iscntrl(byte) != 0 && byte != '\n' && byte != '\t' ? ' ' : static_cast<char>(byte);
    return text;
  }

  const Flags& flags_;
  const Client& client_;
  Text text_;
  Compiler compiler_;
  CompileOptions options_;
  std::int64_t done_ = 0;  ///< Steps.
};

void train(Flags flags) {
  Config& config = flags.config;
  config.dtype = parse_dtype(flags.dtype);
  config.mesh = {{"data", flags.data}, {"model", flags.model}};
  if (std::isnan(flags.rate)) throw ProgramError("--rate must be a number");
  if (config.width % (2 * config.heads) != 0) throw ProgramError("--width must be a multiple of twice --heads");
  const Client client = make_client(flags);
  try {
    Trainer(flags, client).run();
  } catch (const std::exception& error) {
    if (client.cluster()) client.cluster()->fail(error.what());
    throw;
  }
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try {
  gpt::Flags flags;
  CLI::App app("Trains a small GPT on a text.");
  gpt::add_flags(app, flags);
  CLI11_PARSE(app, argc, argv);
  gpt::train(flags);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
