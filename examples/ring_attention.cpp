// Attention over a sequence that is split across a ring. Keys and values go round, so no device holds them all.

#include <tessera/tessera.hpp>

#include "common.hpp"

namespace {

using namespace tessera;

constexpr std::int64_t devices = 8;
constexpr std::int64_t length = 512;
constexpr std::int64_t width = 32;

/// One device's queries against everyone's keys and values, with a running softmax.
Values on_each_device(const Values& tiles) {
  const Value& q = tiles[0];
  std::vector<std::pair<std::int64_t, std::int64_t>> ring;
  ring.reserve(devices);
  for (std::int64_t n = 0; n < devices; ++n) ring.emplace_back(n, (n + 1) % devices);

  const auto absorb = [&](const Values& state) {
    const Value scores = matmul(q, transpose(state[0]));
    const Value top = maximum(state[2], max(scores, {1}, keep_dims));
    const Value weights = exp(scores - top);
    const Value fade = exp(state[2] - top);
    return Values{state[0], state[1], top, state[3] * fade + sum(weights, {1}, keep_dims),
                  state[4] * fade + matmul(weights, state[1])};
  };
  const Builder builder = q.builder();
  const TensorType per_query{f32, {q.extent(0), 1}};
  const Values own = absorb(
      {tiles[1], tiles[2], builder.full(per_query, -HUGE_VAL), builder.full(per_query, 0), builder.full(q.type(), 0)});
  const Values all = for_loop(devices - 1, own, [&](const Value& /*turn*/, Values state) {
    for (const int passed : {0, 1}) state[passed] = collective_permute(state[passed], "ring", ring);
    return absorb(state);
  });
  return {all[4] / all[3]};
}

void compare() {
  const Mesh mesh{{"ring", devices}};
  const Sharding by_position = mesh.shard("ring");
  const Builder builder{"ring_attention"};
  Values qkv;
  for (const char* name : {"q", "k", "v"}) qkv.push_back(builder.parameter(name, {f32, {length, width}}, by_position));
  const Value on_ring = manual(
      builder, mesh, qkv, {.in = {by_position, by_position, by_position}, .out = {by_position}}, on_each_device)[0];
  const Value automatic = matmul(softmax(matmul(qkv[0], transpose(qkv[1]))), qkv[2]);

  const Client client = Client::host({.devices = devices});
  const Executable executable = Compiler().compile(builder.build({on_ring, automatic}), client.topology());
  std::vector<Array> arguments;
  for (const NamedSpec& port : executable.parameters())
    arguments.push_back(client.put(example::normal(length * width, 0.5F, arguments.size()), port.spec));
  const std::vector<Array> results = client.load(executable)(arguments);
  example::check("The ring against plain attention", results[0].to_vector<float>(), results[1].to_vector<float>());
}

}  // namespace

int main() { return example::run(compare); }
