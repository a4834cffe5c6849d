#pragma once

#include <tessera/ir/program.hpp>

namespace tessera {
namespace detail {

/// The printer takes seconds to compile, so the `tessera` library has a copy. Without that, include <tessera/ir.hpp>.
template <class Deferred = void>
TESSERA_API std::string printed(const Program& program);

}  // namespace detail

/// A tensor program on whole arrays, or after `Compiler::partition` the one that each device runs on its tiles.
/// Prints as StableHLO with Shardy attributes, which `import_stablehlo` reads back.
class Computation {
public:
  using tessera_value = void;

  explicit Computation(detail::Program program)
      : program_(std::make_shared<const detail::Program>(std::move(program))) {}

  const std::string& name() const { return program_->name; }
  const std::vector<Port>& parameters() const { return program_->parameters; }
  const std::vector<Port>& results() const { return program_->results; }
  /// How many devices it needs: one more than the highest that it names.
  std::int64_t devices() const {
    const Dims named = program_->mesh.devices();
    return *std::max_element(named.begin(), named.end()) + 1;
  }
  /// For the compiler; not part of the stable interface.
  const detail::Program& program() const { return *program_; }

  std::string to_string() const { return detail::printed(*program_); }
  bool operator==(const Computation& other) const { return to_string() == other.to_string(); }

private:
  std::shared_ptr<const detail::Program> program_;
};

}  // namespace tessera
