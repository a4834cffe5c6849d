#pragma once

#include <compare>

#include <tessera/core/dims.hpp>

namespace tessera {

/// A mesh axis or a part of one, as a digit of a device's row-major position in the mesh. Since it has no name, the
/// axes of different meshes over the same devices can be compared and combined.
struct Axis {
  std::int64_t stride = 1;
  std::int64_t size = 1;

  std::int64_t coordinate(std::int64_t position) const { return position / stride % size; }
  auto operator<=>(const Axis&) const = default;
};

/// Axes from major to minor, read together as one number.
using Axes = std::vector<Axis>;

namespace detail {

inline int64_t parts(const Axes& axes) {
  int64_t count = 1;
  for (const Axis axis : axes) count *= axis.size;
  return count;
}

/// The number that `axes` read from a position.
inline int64_t coordinate(const Axes& axes, int64_t position) {
  int64_t index = 0;
  for (const Axis axis : axes) index = index * axis.size + axis.coordinate(position);
  return index;
}

}  // namespace detail
}  // namespace tessera
