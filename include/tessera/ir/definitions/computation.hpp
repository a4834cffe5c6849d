#pragma once

#include <tessera/ir/print.hpp>

namespace tessera {

template <int>
Computation::Computation(detail::Program program)
    : program_(std::make_shared<const detail::Program>(std::move(program))) {}

template <int>
const std::string& Computation::name() const {
  return program_->name;
}
template <int>
const std::vector<Port>& Computation::parameters() const {
  return program_->parameters;
}
template <int>
const std::vector<Port>& Computation::results() const {
  return program_->results;
}

template <int>
std::int64_t Computation::devices() const {
  const Dims named = program_->mesh.devices();
  return *std::max_element(named.begin(), named.end()) + 1;
}

template <int>
std::string Computation::to_string() const {
  return detail::to_text(*program_, {});
}

}  // namespace tessera
