#include <tessera/runtime.hpp>

int main() try {
  using namespace tessera;
  const Mesh mesh{{"x", 2}};
  const Client client = Client::host({.devices = 2});
  const std::vector numbers{1, 2, 3, 4};
  return client.reshard(client.put(numbers, {{i32, {4}}, mesh.shard("x")}), mesh.shard()).to_vector<int>() == numbers
             ? 0
             : 1;
} catch (...) {
  return 1;
}
