#pragma once

#include <tessera/ir/print.hpp>

namespace tessera {

TESSERA_INLINE Computation::Computation(detail::Program program)
    : program_(std::make_shared<const detail::Program>(std::move(program))) {}

TESSERA_INLINE const std::string& Computation::name() const { return program_->name; }
TESSERA_INLINE const std::vector<Port>& Computation::parameters() const { return program_->parameters; }
TESSERA_INLINE const std::vector<Port>& Computation::results() const { return program_->results; }

TESSERA_INLINE std::int64_t Computation::devices() const {
  const Dims named = program_->mesh.devices();
  return *std::max_element(named.begin(), named.end()) + 1;
}

TESSERA_INLINE std::string Computation::to_string() const { return detail::Printer(*program_, {}).text(); }

}  // namespace tessera
