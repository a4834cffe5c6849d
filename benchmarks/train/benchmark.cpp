// The step of examples/train, with the builder's gradient and with JAX's. race.py exports the second, and runs this:
// train-benchmark EXPORT PLATFORM DTYPE LAYERS WIDTH HEADS CONTEXT BATCH DATA MODEL FSDP

#include <random>
#include <sstream>

#include "../../examples/train/programs.hpp"
#include "../samples.hpp"

namespace {

using namespace tessera;
using namespace benchmark;

/// A step with its own state, which starts the same for all.
class Step {
public:
  Step(const Client& client, const Computation& program, const gpt::Config& config)
      : loaded_(client.load(Compiler().compile(program, client.topology()))), results_(executable().results().size()) {
    constexpr float rate = 1e-4F;
    const std::vector<NamedSpec>& ports = executable().parameters();
    std::vector<std::uint8_t> tokens(ports[0].spec.type().elements());
    std::ranges::generate(tokens, std::minstd_rand(tokens.size()));
    arguments_ = {client.put(tokens, ports[0].spec), client.put(std::array{1.0F}, ports[1].spec),
                  client.put(std::array{rate}, ports[2].spec)};
    auto result = results_.begin();
    for (const Array& array : client.load(Compiler().compile(gpt::initialization(config, 0), client.topology()))())
      arguments_.push_back(*++result = array);
  }

  const Executable& executable() const { return loaded_.executable(); }

  /// Returns the loss.
  float operator()() {
    loaded_.execute(arguments_, results_);
    return results_[0].to_vector<float>()[0];
  }

private:
  LoadedExecutable loaded_;
  std::vector<Array> arguments_;
  std::vector<Array> results_;
};

int compare(const std::vector<std::string>& words) {
  constexpr int warm_ups = 3;
  constexpr int rounds = 31;
  constexpr float tolerance = 1e-3F;
  if (words.size() != 12) throw ProgramError("run benchmarks/train/race.py instead");
  const auto number = [&](std::size_t n) -> std::int64_t { return std::stoll(words[n]); };
  const gpt::Config config{.layers = number(4),
                           .width = number(5),
                           .heads = number(6),
                           .context = number(7),
                           .batch = number(8),
                           .dtype = parse_dtype(words[3]),
                           .mesh = {{"data", number(9)}, {"model", number(10)}},
                           .is_fsdp = number(11) != 0};
  const Client client = Client::on(words[2], {.devices = config.mesh.size()});
  std::ostringstream text;
  text << std::ifstream(words[1]).rdbuf();
  Step own(client, gpt::training_step(config), config);
  Step exported(client, import_stablehlo(text.str(), words[1]), config);

  // After the first call, the loss depends on the gradients.
  for (int call = 0; call < warm_ups; ++call) {
    const std::array losses{own(), exported()};
    if (!(std::abs(losses[0] / losses[1] - 1) <= tolerance))
      throw Error("the losses differ: {} and {}", losses[0], losses[1]);
  }
  const std::vector<double> seconds = race({std::ref(own), std::ref(exported)}, rounds);
  const auto ratio = [&](std::int64_t Figures::* figure) {
    const std::int64_t theirs = exported.executable().figures().*figure;
    return theirs == 0 ? 1 : static_cast<double>(own.executable().figures().*figure) / static_cast<double>(theirs);
  };
  fmt::print("{:.1f} ms | {:.2f} | {:.2f} | {:.2f} |\n", 1e3 * seconds[0], seconds[0] / seconds[1],
             ratio(&Figures::temp_bytes), ratio(&Figures::bytes_moved));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return run([&] { return compare({argv, argv + argc}); });
}
