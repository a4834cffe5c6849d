// A tensor-parallel transformer block on eight devices, checked against the same block on one.

#include <chrono>

#include <tessera/tessera.hpp>

#include "common.hpp"
#include "transformer.hpp"

namespace {

using namespace tessera;
using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<float> run_on(const Mesh& mesh) {
  const Client client = Client::host({.devices = mesh.size()});
  const Computation block = example::transformer_block(mesh, {.batch = 4, .sequence = 256, .width = 512, .heads = 8});
  Clock::time_point start = Clock::now();
  const Executable executable = Compiler().compile(block, client.topology());
  fmt::print("On the mesh {}, compiled to {} kernels in {:.0f} ms\n", mesh, executable.kernels().size(),
             milliseconds_since(start));

  std::vector<Array> arguments;
  for (const NamedSpec& port : executable.parameters()) {
    const TensorType& type = port.spec.type();
    const float deviation = type.rank() == 2 ? 1 / std::sqrt(static_cast<float>(type.extent(0))) : 1;
    arguments.push_back(client.put(example::normal(type.elements(), deviation, arguments.size()), port.spec));
    if (mesh.size() > 1)
      fmt::print("  {:5} {:15} {:22} tiles of {}\n", port.name, type, port.spec.sharding().spec(),
                 port.spec.tile_type());
  }

  const LoadedExecutable step = client.load(executable);
  std::vector<Array> results(1);
  const auto profile = std::make_shared<Profile>();
  step.execute(arguments, results, {.profile = profile}).wait();
  constexpr int calls = 10;
  start = Clock::now();
  for (int call = 0; call < calls; ++call) step.execute(arguments, results).wait();
  fmt::print("  result {}: {} bytes moved, {:.1f} ms per call on {} threads\n", results[0].spec().sharding().spec(),
             profile->bytes_moved, milliseconds_since(start) / calls, client.threads());
  return results[0].to_vector<float>();
}

}  // namespace

int main() {
  return example::run([] {
    const std::vector<float> sharded = run_on({{"data", 2}, {"model", 4}});
    example::check("Eight devices against one", sharded, run_on({{"data", 1}, {"model", 1}}));
  });
}
