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
  Step(const Client& client, const Executable& compiled, const Executable& initialization)
      : loaded_(client.load(compiled)), results_(executable().results().size()) {
    constexpr float rate = 1e-4F;
    const std::vector<NamedSpec>& ports = executable().parameters();
    std::vector<std::uint8_t> tokens(ports[0].spec.type().elements());
    std::ranges::generate(tokens, std::minstd_rand(tokens.size()));
    arguments_ = {client.put(tokens, ports[0].spec), client.put(std::array{1.0F}, ports[1].spec),
                  client.put(std::array{rate}, ports[2].spec)};
    auto result = results_.begin();
    for (const Array& array : client.load(initialization)()) arguments_.push_back(*++result = array);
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

/// The two differ by less than the machine drifts, or than one place in memory does from another. So each match has
/// new arrays, and each round compares neighbours in both orders. Adds the seconds of `a`, and those over `b`'s.
void match(Step a, Step b, std::vector<double>& seconds, std::vector<double>& ratios) {
  constexpr int warm_ups = 2;  // After the first call, the loss depends on the gradients.
  constexpr int rounds = 4;
  constexpr float tolerance = 1e-3F;
  for (int call = 0; call < warm_ups; ++call) {
    const std::array losses{a(), b()};
    if (!(std::abs(losses[0] / losses[1] - 1) <= tolerance))
      throw Error("the losses differ: {} and {}", losses[0], losses[1]);
  }
  for (int round = 0; round < rounds; ++round) {
    const std::array times{seconds_of(std::ref(a)), seconds_of(std::ref(b)), seconds_of(std::ref(b)),
                           seconds_of(std::ref(a))};
    seconds.push_back(times[0]);
    ratios.push_back((times[0] + times[3]) / (times[1] + times[2]));
  }
}

int compare(const std::vector<std::string>& words) {
  constexpr int matches = 4;  // In each order.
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
  const auto compile = [&](const Computation& program) { return Compiler().compile(program, client.topology()); };
  std::ostringstream text;
  text << std::ifstream(words[1]).rdbuf();
  const Executable own = compile(gpt::training_step(config));
  const Executable exported = compile(import_stablehlo(text.str(), words[1]));
  const Executable initialization = compile(gpt::initialization(config, 0));

  std::vector<double> seconds;
  std::vector<double> ratios;
  std::vector<double> inverses;
  for (int n = 0; n < matches; ++n) {
    match({client, own, initialization}, {client, exported, initialization}, seconds, ratios);
    match({client, exported, initialization}, {client, own, initialization}, seconds, inverses);
  }
  for (const double inverse : inverses) ratios.push_back(1 / inverse);
  const auto ratio = [&](std::int64_t Figures::* figure) {
    const std::int64_t theirs = exported.figures().*figure;
    return theirs == 0 ? 1 : static_cast<double>(own.figures().*figure) / static_cast<double>(theirs);
  };
  fmt::print("{:.0f} ms | {:.3f} | {:.2f} | {:.2f} |\n", 1e3 * median(seconds), median(ratios),
             ratio(&Figures::temp_bytes), ratio(&Figures::bytes_moved));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return run([&] { return compare({argv, argv + argc}); });
}
