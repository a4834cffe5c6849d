#pragma once

#include <tessera/core/layout.hpp>

namespace tessera {

template <int>
Layout::Layout(Dims minor_to_major) : order_(std::move(minor_to_major)) {
  if (!detail::are_distinct_dims(order_, rank()))
    throw ProgramError("the layout {} must list each dimension once", to_string());
}

template <int>
Layout Layout::column_major(std::int64_t rank) {
  return Layout(detail::sequence(rank));
}

template <int>
Layout Layout::row_major(std::int64_t rank) {
  const Dims order = detail::sequence(rank);
  return Layout(Dims(order.rbegin(), order.rend()));
}

template <int>
Layout Layout::parse(std::string_view text) {
  return Layout(detail::parse_all(text, "the layout", [](detail::Scanner& in) { return in.numbers("{", "}"); }));
}

template <int>
Dims Layout::strides(const Dims& shape) const {
  if (shape.size() != order_.size())
    throw ProgramError("the layout {} does not fit the shape {}", to_string(), detail::list(shape));
  Dims strides(shape.size());
  std::int64_t stride = 1;
  for (const std::int64_t dim : order_) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
  return strides;
}

template <int>
std::string Layout::to_string() const {
  return detail::formatted("{{{}}}", detail::separated(order_, ","));
}

}  // namespace tessera
