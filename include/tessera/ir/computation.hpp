#pragma once

#include <tessera/core/array_spec.hpp>

namespace tessera {
namespace detail {
struct Program;
}

/// Where a parameter or result lives. The compiler infers the sharding and uses row-major order unless told.
struct Placement {
  std::optional<ShardingConstraint> sharding{};
  std::optional<Layout> layout{};
  bool auto_layout = false;  ///< The compiler chooses the layout.
  MemoryKind memory_kind = MemoryKind::device;
  bool donated = false;  ///< The call consumes this argument, and may write a result in its place.
  std::optional<std::int64_t>
      aliases{};  ///< That result, which must have its spec. Without it the compiler looks for one.

  static Placement of(const ArraySpec& spec) {
    return {.sharding = spec.sharding(), .layout = spec.layout(), .memory_kind = spec.memory_kind()};
  }
};

/// A parameter or result of a Computation.
struct Port {
  std::string name;
  TensorType type;  ///< Of the whole array.
  Placement placement;
};

/// A tensor program on whole arrays, or after `Compiler::partition` the one that each device runs on its tiles.
/// Prints as StableHLO with Shardy attributes, which `import_stablehlo` reads back.
class TESSERA_API Computation {
public:
  using tessera_value = void;

  TESSERA_DEFERRED const std::string& name() const;
  TESSERA_DEFERRED const std::vector<Port>& parameters() const;
  TESSERA_DEFERRED const std::vector<Port>& results() const;
  /// How many devices it needs: one more than the highest that it names.
  TESSERA_DEFERRED std::int64_t devices() const;

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Computation& other) const { return to_string() == other.to_string(); }

  /// For the library; not part of the stable interface.
  TESSERA_DEFERRED explicit Computation(detail::Program program);
  const detail::Program& program() const { return *program_; }

private:
  std::shared_ptr<const detail::Program> program_;
};

}  // namespace tessera
