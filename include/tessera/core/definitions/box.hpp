#pragma once

#include <tessera/core/box.hpp>

namespace tessera {

template <int>
Box Box::at(const Dims& origin, const Dims& shape) {
  Box box;
  for (std::size_t d = 0; d < shape.size(); ++d) box.dims.push_back({origin.at(d), origin.at(d) + shape[d]});
  return box;
}

template <int>
Dims Box::origin() const {
  return detail::mapped(dims, &Interval::begin);
}

template <int>
Dims Box::shape() const {
  return detail::mapped(dims, &Interval::size);
}

template <int>
std::int64_t Box::volume() const {
  return detail::product(shape());
}

template <int>
std::string Box::to_string() const {
  const auto ranges =
      detail::mapped(dims, [](Interval range) { return detail::formatted("{}:{}", range.begin, range.end); });
  return detail::formatted("[{}]", detail::separated(ranges, ", "));
}

}  // namespace tessera
