// Runs the cases that pack.cpp has saved, and compares their results: run FOLDER

#include <cmath>
#include <filesystem>

#include <tessera/runtime.hpp>

namespace {

using namespace tessera;

constexpr double tolerance = 2e-3;

bool agrees(const Client& client, const std::string& stem) {
  const Executable executable = Executable::load(stem + ".tsr");
  const Checkpoint saved = Checkpoint::open(stem + ".safetensors");
  std::vector<Array> arguments;
  for (const NamedSpec& port : executable.parameters())
    arguments.push_back(client.put(saved.at(fmt::format("argument{}", arguments.size())), port.spec));
  bool is_right = true;
  for (std::size_t number = 0; const Array& result : client.load(executable)(arguments)) {
    const std::vector<double> got = result.to_vector<double>();
    const std::vector<double> wanted =
        client.put(saved.at(fmt::format("result{}", number++)), result.spec()).to_vector<double>();
    for (std::size_t n = 0; n < got.size(); ++n)
      is_right = is_right && std::abs(got[n] - wanted[n]) <= tolerance * (std::abs(wanted[n]) + 1);
  }
  if (!is_right) fmt::print("{} is wrong\n", stem);
  return is_right;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw ProgramError("usage: run FOLDER");
  const Client client = Client::host({.devices = 2});
  int cases = 0;
  int passed = 0;
  for (; std::filesystem::exists(fmt::format("{}/{}.tsr", argv[1], cases)); ++cases)
    passed += agrees(client, fmt::format("{}/{}", argv[1], cases)) ? 1 : 0;
  fmt::print("on {}: {} passed, {} failed\n", client.topology(), passed, cases - passed);
  return cases > 0 && passed == cases ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
