// Runs what gpu-pack has written, on random inputs: gpu-run check|time|once PLATFORM FOLDER...
//   check  compares the results with the CPU's. If they are small, it saves them and the inputs in the folder.
//   time   prints the median milliseconds of a call.

#include <nlohmann/json.hpp>

#include <fstream>

#include "gpu/inputs.hpp"
#include "samples.hpp"

namespace benchmark {
namespace {

using namespace tessera;

constexpr double enough_seconds = 0.3;
/// A call that takes longer is timed once, since warming up would not show.
constexpr double long_seconds = 3;

/// An executable with its arguments. A result takes the place of the argument that it updates.
struct Call {
  Call(const Client& client, const std::string& file, const nlohmann::json& inputs)
      : loaded(client.load(Executable::load(file))), results(loaded.executable().results().size()) {
    RandomInputs random;
    for (const NamedSpec& port : loaded.executable().parameters()) {
      const nlohmann::json& input = inputs.at(arguments.size());
      arguments.push_back(client.put(random.next(port.spec.type(), input.at("least"), input.at("limit")), port.spec));
      if (port.aliases) results[*port.aliases] = arguments.back();
    }
  }

  void operator()() { loaded.execute(arguments, results).wait(); }

  LoadedExecutable loaded;
  std::vector<Array> arguments;
  std::vector<Array> results;
};

std::string bytes_of(const Array& array) {
  std::string bytes(array.type().bytes(), '\0');
  array.copy_to({bytes.data(), array.type(), {}});
  return bytes;
}

/// As `PREFIX0.bin` and so on, for peer.py.
void save_if_small(const std::vector<Array>& arrays, const std::string& prefix) {
  constexpr std::int64_t most_bytes = 1 << 20;
  if (std::any_of(arrays.begin(), arrays.end(), [](const Array& array) { return array.type().bytes() > most_bytes; }))
    return;
  for (std::size_t n = 0; n < arrays.size(); ++n) save(fmt::format("{}{}.bin", prefix, n), bytes_of(arrays[n]));
}

void compare(std::size_t number, const Array& result, const Array& reference, double tolerance) {
  const std::string got = bytes_of(result);
  const std::string wanted = bytes_of(reference);
  if (got == wanted) return;
  const DType dtype = result.type().dtype();
  const std::int64_t elements = result.type().elements();
  const auto element = [&](const std::string& bytes, std::int64_t n) {
    return detail::to_double(dtype, detail::load_bits(dtype, &bytes[n * detail::element_bytes(dtype)]));
  };
  double squares = 0;
  for (std::int64_t n = 0; n < elements; ++n) squares += element(wanted, n) * element(wanted, n);
  const double typical = std::sqrt(squares / static_cast<double>(elements));
  for (std::int64_t n = 0; n < elements; ++n) {
    const double allowed = tolerance * std::max(std::abs(element(wanted, n)), typical);
    if (!(std::abs(element(got, n) - element(wanted, n)) <= allowed))
      throw DeviceError("result {} has {} at element {}, and the CPU's has {}", number, element(got, n), n,
                        element(wanted, n));
  }
}

void check(Call& call, const std::string& folder, const nlohmann::json& description) {
  save_if_small(call.arguments, folder + "/argument");
  Call reference(Client::host(), folder + "/cpu.tsr", description.at("inputs"));
  reference();
  // From the second call on, it may be replayed as a graph.
  for (int repeat = 0; repeat < 2; ++repeat) {
    const double seconds = seconds_of(std::ref(call));
    for (std::size_t n = 0; n < call.results.size(); ++n)
      compare(n, call.results[n], reference.results[n], description.at("tolerance"));
    if (seconds > long_seconds) break;
  }
  save_if_small(call.results, folder + "/result");
}

double median_seconds(Call& call) {
  const double first = seconds_of(std::ref(call));
  if (first > long_seconds) return first;
  call();
  std::vector<double> times;
  for (double total = 0; total < enough_seconds; total += times.back()) times.push_back(seconds_of(std::ref(call)));
  return median(times);
}

int run_all(const std::vector<std::string>& words) {
  if (words.size() < 3 || !detail::contains(std::array{"check", "time", "once"}, words[0]))
    throw ProgramError("usage: gpu-run check|time|once PLATFORM FOLDER...");
  const Client client = Client::on(words[1]);
  for (const std::string& folder : std::span(words).subspan(2)) {
    std::ifstream file(folder + "/inputs.json");
    if (!file) throw ProgramError("{} has no inputs.json", folder);
    const nlohmann::json description = nlohmann::json::parse(file);
    Call call(client, folder + "/gpu.tsr", description.at("inputs"));
    if (words[0] == "check") check(call, folder, description);
    else if (words[0] == "time") fmt::print("{:.3f}\n", 1e3 * median_seconds(call));
    else call();
  }
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) {
  return benchmark::run([&] { return benchmark::run_all({argv + 1, argv + argc}); });
}
