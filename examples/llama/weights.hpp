#pragma once

// From the checkpoint to the devices. Each device reads its own tiles from the mapped files.

#include "config.hpp"

namespace llama {

/// Matrices are [outputs, inputs]. The first of a block are split by their outputs, and the last by its inputs, so each
/// block ends with one sum over the devices.
inline Sharding sharding_of(const std::string& name, std::int64_t rank, const Mesh& mesh) {
  if (rank < 2) return mesh.shard();
  const bool ends_block = name.ends_with("o_proj.weight") || name.ends_with("down_proj.weight");
  return ends_block ? mesh.shard(whole, "model") : mesh.shard("model");
}

/// Quantises matrices on the devices, with one executable for each shape.
class Quantizer {
public:
  Quantizer(Client client, const Quantization& format) : client_(std::move(client)), format_(format) {}

  /// Returns the codes and the scales.
  std::vector<Array> operator()(const Array& matrix, const Sharding& sharding) {
    const std::string shape = fmt::format("{}", matrix.spec());
    if (!programs_.contains(shape)) {
      const Builder builder{"quantize"};
      const auto [codes, scales] = quantize(builder.parameter("matrix", matrix.spec()), format_);
      const Computation program = builder.build({{"codes", codes, sharding}, {"scales", scales, sharding}});
      programs_.emplace(shape, client_.load(Compiler().compile(program, client_.topology())));
    }
    std::vector<Array> parts = programs_.at(shape)(matrix);
    parts[0].ready().wait();  // So that only one matrix at a time is there unquantised.
    return parts;
  }

private:
  Client client_;
  Quantization format_;
  std::map<std::string, LoadedExecutable> programs_;
};

/// By their names in the checkpoint. A quantised matrix is NAME.codes and NAME.scales instead.
inline NamedArrays load_weights(const Checkpoint& checkpoint, const Client& client, const Mesh& mesh,
                                const std::optional<Quantization>& format) {
  Quantizer quantizer(client, format.value_or(Quantization{}));
  NamedArrays weights;
  for (const std::string& name : checkpoint.names()) {
    const HostView stored = checkpoint.at(name);
    const Sharding sharding = sharding_of(name, stored.type.rank(), mesh);
    const Array array = client.put(stored, {stored.type, sharding});
    if (format && stored.type.rank() == 2 && stored.type.extent(1) % format->group == 0) {
      const std::vector<Array> parts = quantizer(array, sharding);
      weights[name + ".codes"] = parts[0];
      weights[name + ".scales"] = parts[1];
    } else {
      weights[name] = array;
    }
  }
  return weights;
}

}  // namespace llama
