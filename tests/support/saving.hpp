#pragma once

#include "support/harness.hpp"

namespace tessera::test {

/// Saves arrays in random shardings and layouts on eight devices, and restores them in others. Returns what differs.
inline std::string round_trip_fault(const Client& client, const std::string& path, std::uint64_t seed) {
  Random random(seed);
  const auto spec_for = [&](const TensorType& type) {
    const Mesh mesh = random.among<Mesh>({{{"x", 8}}, {{"x", 2}, {"y", 4}}, {{"x", 3}, {"y", 2}}});
    const Sharding any =
        random_sharding({mesh.axes(), random.shuffled(mesh.devices())}, type.shape(), random, /*irregular=*/true);
    return ArraySpec(type, {any.mesh(), any.dims()}, Layout(random.shuffled(detail::sequence(type.rank()))));
  };
  std::map<std::string, Tensor> tensors;
  NamedArrays arrays;
  // The last is larger than the buffer of a save.
  for (const TensorType& type :
       detail::Types{f64, {i1, {13}}, {bf16, {0, 4}}, {i16, {5, 7, 3}}, {f32, {9, 2}}, {f64, {2, 3, 30001}}}) {
    const std::string name = fmt::format("\"{}\"\n", type);
    tensors[name] = small_integers(type, random);
    arrays[name] = put(client, tensors[name], spec_for(type));
  }
  client.save_checkpoint(path, arrays, {{"seed", fmt::to_string(seed)}});

  const Checkpoint saved = Checkpoint::open(path);
  std::string fault = saved.metadata().at("seed") == fmt::to_string(seed) ? "" : "it is an older checkpoint";
  for (const auto& [name, tensor] : tensors)
    fault += difference(client, client.put(saved.at(name), spec_for(tensor.type)), tensor);
  return fault;
}

}  // namespace tessera::test
