#include <tessera/tessera.hpp>
using namespace tessera;

int main() try {
  const Mesh mesh{{"data", 2}, {"model", 4}};

  const Builder builder{"mlp"};
  const Value x = builder.parameter("x", {f32, {512, 768}}, mesh.shard("data", whole));
  const Value up = builder.parameter("up", {f32, {768, 3072}}, mesh.shard(whole, "model"));
  const Value down = builder.parameter("down", {f32, {3072, 768}}, mesh.shard("model", whole));
  const Computation mlp = builder.build({x + matmul(gelu(matmul(x, up)), down)});

  const Client client = Client::host({.devices = 8});
  const Executable executable = Compiler().compile(mlp, client.topology());
  const auto filled = [&](const char* name, float value) {
    const ArraySpec& spec = executable.parameter(name);
    return client.put(std::vector(spec.type().elements(), value), spec);
  };

  const LoadedExecutable step = client.load(executable);
  const std::vector<Array> results = step(filled("x", 1), filled("up", 1.0F / 768), filled("down", 1.0F / 3072));
  const float first = results[0].to_vector<float>()[0];  // Waits.
  fmt::print("{} starts with {}\n", results[0].spec(), first);
  return std::abs(first - 1.8412F) < 1e-3F ? 0 : 1;  // 1 + gelu(1)
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
