// The heat equation on a grid whose tiles keep halos. A step reads its neighbours from them, and sends new ones once.

#include <tessera/tessera.hpp>

#include "common.hpp"

namespace {

using namespace tessera;

constexpr std::int64_t rows = 130;  // Not a multiple of the mesh's side.
constexpr std::int64_t columns = 200;
constexpr float rate = 0.2F;

Computation heat_step(const Sharding& tiles) {
  const Builder builder{"heat"};
  const Value u = builder.parameter("u", {f32, {rows, columns}}, tiles);
  const Value wide = pad(u, 0.0, {1, 1}, {1, 1});
  const auto neighbour = [&](std::int64_t down, std::int64_t right) {
    return slice(wide, {1 + down, 1 + right}, {1 + down + rows, 1 + right + columns});
  };
  return builder.build(
      {{"next", u + rate * (neighbour(-1, 0) + neighbour(1, 0) + neighbour(0, -1) + neighbour(0, 1) - 4 * u), tiles}});
}

std::vector<float> plain_step(const std::vector<float>& u) {
  const auto at = [&](std::int64_t i, std::int64_t j) {
    return i < 0 || i >= rows || j < 0 || j >= columns ? 0 : u[i * columns + j];
  };
  std::vector<float> next;
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j)
      next.push_back(at(i, j) + rate * (at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * at(i, j)));
  }
  return next;
}

void simulate() {
  const Mesh mesh{{"x", 4}, {"y", 2}};
  const Sharding tiles = mesh.shard("x", "y").with_halo(0, {1, 1}).with_halo(1, {1, 1});
  const Client client = Client::host({.devices = mesh.size()});
  const Executable executable = Compiler().compile(heat_step(tiles), client.topology());
  const LoadedExecutable step = client.load(executable);

  std::vector<float> expected = example::normal(rows * columns, 1, 0);
  Array u = client.put(expected, executable.parameter("u"));
  for (int n = 0; n < 20; ++n) {
    u = step(u)[0];
    expected = plain_step(expected);
  }
  fmt::print("Each step moves {} bytes of a grid of {}\n", executable.figures().bytes_moved, u.type().bytes());
  example::check("20 steps", u.to_vector<float>(), expected);
}

}  // namespace

int main() { return example::run(simulate); }
