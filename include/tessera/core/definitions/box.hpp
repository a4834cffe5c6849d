#pragma once

#include <tessera/core/box.hpp>

namespace tessera {

TESSERA_INLINE Box Box::at(const Dims& origin, const Dims& shape) {
  Box box;
  for (std::size_t d = 0; d < shape.size(); ++d) box.dims.push_back({origin.at(d), origin.at(d) + shape[d]});
  return box;
}

TESSERA_INLINE Dims Box::origin() const { return detail::mapped(dims, &Interval::begin); }

TESSERA_INLINE Dims Box::shape() const { return detail::mapped(dims, &Interval::size); }

TESSERA_INLINE std::int64_t Box::volume() const { return detail::product(shape()); }

TESSERA_INLINE std::string Box::to_string() const {
  const auto ranges =
      detail::mapped(dims, [](Interval range) { return detail::formatted("{}:{}", range.begin, range.end); });
  return detail::formatted("[{}]", detail::separated(ranges, ", "));
}

}  // namespace tessera
