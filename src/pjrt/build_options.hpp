#pragma once

#include "pjrt/entry.hpp"

namespace tessera::pjrt {

/// What Tessera takes from XLA's `CompileOptionsProto`.
struct BuildOptions {
  /// Throws ProgramError if the message is corrupt.
  explicit BuildOptions(std::string_view message);

  std::int64_t replicas = 1;
  std::int64_t partitions = 1;
  Dims devices;  ///< By partition. Empty for the first ones.
  /// Whether the compiler may choose the sharding of each port that has none. One entry stands for all.
  std::vector<bool> may_shard_parameters;
  std::vector<bool> may_shard_results;
  Settings overrides;  ///< JAX's `compiler_options`.
};

}  // namespace tessera::pjrt
