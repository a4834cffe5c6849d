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
struct TESSERA_API Box {
  using tessera_value = void;
  std::vector<Interval> dims;

  TESSERA_DEFERRED static Box at(const Dims& origin, const Dims& shape);
  static Box of(const Dims& shape) { return at(Dims(shape.size(), 0), shape); }

  TESSERA_DEFERRED Dims origin() const;
  TESSERA_DEFERRED Dims shape() const;
  TESSERA_DEFERRED std::int64_t volume() const;

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const Box&) const = default;
};

inline Box intersect(Box a, const Box& b) {
  for (std::size_t d = 0; d < a.dims.size(); ++d) a.dims[d] = intersect(a.dims[d], b.dims.at(d));
  return a;
}

}  // namespace tessera
