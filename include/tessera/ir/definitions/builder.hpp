#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera {

template <int>
const TensorType& Value::stored_type() const {
  return draft().type(id_);
}
template <int>
std::int64_t Value::extent(std::int64_t dim, Caller caller) const {
  return detail::for_caller(caller, *this, [&] { return draft().type(id_).extent(detail::wrapped(dim, *this)); });
}
template <int>
Builder Value::builder() const {
  return Builder(draft());
}

template <int>
Builder::Builder(std::string name) : draft_(std::make_shared<detail::Draft>()) {
  draft_->program.name = std::move(name);
}
template <int>
Builder::Builder(detail::Draft& draft) : draft_(draft.shared_from_this()) {}

template <int>
Value Builder::parameter(std::string name, const TensorType& type, Placement placement, Caller caller) const {
  return detail::for_caller(caller, *this, [&] {
    Port port = detail::checked_port({std::move(name), type, std::move(placement)});
    detail::require(port.name.empty() || draft_->parameter_names.insert(port.name).second,
                    "two parameters are named '{}'", port.name);
    draft_->program.parameters.push_back(std::move(port));
    return draft_->parameter(type);
  });
}

template <int>
Value Builder::parameter(std::string name, const TensorType& type, const Sharding& sharding, Caller caller) const {
  return parameter(std::move(name), type, Placement{.sharding = sharding}, caller);
}

template <int>
Value Builder::parameter(std::string name, const ArraySpec& spec, Caller caller) const {
  return parameter(std::move(name), spec.type(), Placement::of(spec), caller);
}

template <int>
Value Builder::full_of_bits(const TensorType& type, detail::Bits bits) const {
  const Value scalar = draft_->add(detail::Constant::scalar(type.dtype(), bits), {})[0];
  return type.rank() == 0 ? scalar : detail::emit(detail::View{{.shape = type.shape()}}, {scalar});
}

template <int>
Value Builder::constant(const TensorType& type, std::span<const std::byte> bytes, Caller caller) const {
  return detail::for_caller(caller, *this, [&] {
    auto stored = std::make_shared<std::string>(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (type.dtype() == i1) std::replace_if(stored->begin(), stored->end(), [](char byte) { return byte != 0; }, 1);
    return draft_->add(detail::Constant{type, std::move(stored)}, {})[0];
  });
}

template <int>
Value Builder::iota(const TensorType& type, std::int64_t dim, Caller caller) const {
  return detail::for_caller(caller, *this, [&] { return draft_->add(detail::Iota{type, dim}, {})[0]; });
}

template <int>
void Builder::locate(Location location) const {
  draft_->location = std::move(location);
  draft_->follows_callers = false;
}

template <int>
Computation Builder::build(const std::vector<Result>& results, Caller caller) const {
  return detail::for_caller(caller, *this, [&] {
    detail::Program program{.name = draft_->program.name,
                            .graph = draft_->graph(detail::mapped(results, &Result::value), detail::Draft::Keep::yes),
                            .parameters = draft_->program.parameters};
    for (const Result& result : results) {
      const std::string name =
          result.name.empty() ? detail::formatted("result{}", program.results.size()) : result.name;
      program.results.push_back(detail::checked_port({name, result.value.type(), result.placement}));
    }
    detail::check_ports(program.parameters, program.results);
    program.mesh = detail::covering_mesh(detail::meshes_of(program));
    return Computation(std::move(program));
  });
}

}  // namespace tessera
