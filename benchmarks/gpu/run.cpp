// Runs what gpu-pack has written, on random inputs: gpu-run check|time|once|tune PLATFORM FOLDER...
//   check  compares the results with the CPU's. If they are small, it saves them and the inputs in the folder.
//   time   prints the median milliseconds of a call.
//   tune   times the variants in each folder, which must agree, and prints the best as a row of the table of defaults.

#include <nlohmann/json.hpp>

#include <fstream>

#include "gpu/call.hpp"

namespace benchmark {
namespace {

using namespace tessera;

/// What gpu-pack has said of the executables in a folder.
struct Packed {
  explicit Packed(const std::string& path) : folder(path) {
    std::ifstream file(path + "/inputs.json");
    if (!file) throw ProgramError("{} has no inputs.json", path);
    const nlohmann::json description = nlohmann::json::parse(file);
    tolerance = description.at("tolerance");
    variants = description.at("variants");
    for (const nlohmann::json& input : description.at("inputs"))
      ranges.emplace_back(input.at("least"), input.at("limit"));
  }

  Executable executable(const std::string& name) const {
    return Executable::load(fmt::format("{}/{}.tsr", folder, name));
  }
  Call call(const Client& client, const std::string& name) const { return {client, executable(name), ranges}; }

  std::string folder;
  double tolerance = 0;
  std::vector<std::string> variants;  ///< The tiles of each.
  Ranges ranges;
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
      throw DeviceError("result {} has {} at element {}, where it should have {}", number, element(got, n), n,
                        element(wanted, n));
  }
}

void check(Call& call, const Packed& packed) {
  const std::string& folder = packed.folder;
  save_if_small(call.arguments, folder + "/argument");
  Call reference = packed.call(Client::host(), "cpu");
  reference();
  // From the second call on, it may be replayed as a graph.
  for (int repeat = 0; repeat < 2; ++repeat) {
    const double seconds = seconds_of(std::ref(call));
    for (std::size_t n = 0; n < call.results.size(); ++n)
      compare(n, call.results[n], reference.results[n], packed.tolerance);
    if (seconds > long_seconds) break;
  }
  save_if_small(call.results, folder + "/result");
}

/// Returns the tiles of the quickest variant.
std::string tune(const Client& client, const Packed& packed) {
  Call call = packed.call(client, "gpu");
  call();
  const Array usual = std::exchange(call.results[0], {});
  std::map<double, std::string> by_time;
  for (std::size_t n = 0; n < packed.variants.size(); ++n) {
    call.loaded = client.load(packed.executable(fmt::format("variant{}", n)));
    call.results[0] = client.zeros(usual.spec());
    const double seconds = median_seconds(call);
    compare(0, call.results[0], usual, packed.tolerance);
    fmt::print("{:9.3f} ms  {}  {}\n", 1e3 * seconds, packed.folder, packed.variants[n]);
    std::fflush(stdout);
    by_time[seconds] = packed.variants[n];
  }
  if (by_time.empty()) throw ProgramError("{} has no variants", packed.folder);
  return by_time.begin()->second;
}

int run_all(const std::vector<std::string>& words) {
  if (words.size() < 3 || !detail::contains(std::array{"check", "time", "once", "tune"}, words[0]))
    throw ProgramError("usage: gpu-run check|time|once|tune PLATFORM FOLDER...");
  const Client client = Client::on(words[1]);
  const std::vector<Packed> folders(words.begin() + 2, words.end());
  if (words[0] == "tune") {
    const auto winners = detail::mapped(folders, [&](const Packed& packed) { return tune(client, packed); });
    fmt::print("Defaults{{\"{}\", \"{}\"}},\n", client.topology().target().processor, fmt::join(winners, "\", \""));
    return 0;
  }
  for (const Packed& packed : folders) {
    Call call = packed.call(client, "gpu");
    if (words[0] == "check") check(call, packed);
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
