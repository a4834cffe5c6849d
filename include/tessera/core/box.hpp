#pragma once

#include <tessera/core/text.hpp>

namespace tessera {

/// The indices from `begin` up to, but without, `end`.
struct Interval {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return std::max<std::int64_t>(end - begin, 0); }
  bool contains(std::int64_t index) const { return begin <= index && index < end; }
  bool operator==(const Interval&) const = default;
};

inline Interval intersect(Interval a, Interval b) {
  const std::int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

/// An interval in each dimension. Prints as `[0:4, 2:6]`.
struct Box {
  using tessera_value = void;
  std::vector<Interval> dims;

  static Box at(const Dims& origin, const Dims& shape) {
    Box box;
    for (std::size_t d = 0; d < shape.size(); ++d) box.dims.push_back({origin.at(d), origin.at(d) + shape[d]});
    return box;
  }
  static Box of(const Dims& shape) { return at(Dims(shape.size(), 0), shape); }

  Dims origin() const { return detail::mapped(dims, &Interval::begin); }
  Dims shape() const { return detail::mapped(dims, &Interval::size); }
  std::int64_t volume() const { return detail::product(shape()); }

  std::string to_string() const {
    const auto ranges =
        detail::mapped(dims, [](Interval range) { return detail::formatted("{}:{}", range.begin, range.end); });
    return detail::formatted("[{}]", detail::separated(ranges, ", "));
  }
  bool operator==(const Box&) const = default;
};

inline Box intersect(Box a, const Box& b) {
  for (std::size_t d = 0; d < a.dims.size(); ++d) a.dims[d] = intersect(a.dims[d], b.dims.at(d));
  return a;
}

}  // namespace tessera
