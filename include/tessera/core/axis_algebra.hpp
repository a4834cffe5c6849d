#pragma once

// Sets and sequences of axes.

#include <tessera/core/mesh.hpp>

namespace tessera::detail {

/// The position at which `axes` read `index` and every other axis reads 0.
inline int64_t position_of(const Axes& axes, int64_t index) {
  int64_t position = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    position += index % axis->size * axis->stride;
    index /= axis->size;
  }
  return position;
}

/// Whether the two take all pairs of values, so that they can split different things.
inline bool independent(Axis a, Axis b) {
  return a.stride % (b.stride * b.size) == 0 || b.stride % (a.stride * a.size) == 0;
}

inline bool independent(Axis axis, const Axes& others) {
  return std::all_of(others.begin(), others.end(), [&](Axis other) { return independent(axis, other); });
}

inline bool independent(const Axes& axes, const Axes& others) {
  return std::all_of(axes.begin(), axes.end(), [&](Axis axis) { return independent(axis, others); });
}

/// The canonical form: no axes of size 1, and neighbours that are one digit joined.
inline Axes merged(const Axes& axes) {
  Axes result;
  for (const Axis axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && result.back().stride == axis.stride * axis.size)
      result.back() = {axis.stride, axis.size * result.back().size};
    else result.push_back(axis);
  }
  return result;
}

/// The canonical form where order does not matter.
inline Axes as_set(Axes axes) {
  std::sort(axes.begin(), axes.end(), std::greater{});
  return merged(axes);
}

/// `axes`, cut wherever one of `others` begins or ends inside them.
inline Axes refined(const Axes& axes, const Axes& others) {
  Dims cuts;
  for (const Axis other : others) cuts.insert(cuts.end(), {other.stride, other.stride * other.size});
  std::sort(cuts.begin(), cuts.end(), std::greater{});
  Axes result;
  for (Axis axis : axes) {
    for (const int64_t cut : cuts) {
      const int64_t top = axis.stride * axis.size;
      if (cut <= axis.stride || cut >= top || cut % axis.stride != 0 || top % cut != 0) continue;
      result.push_back({cut, top / cut});
      axis.size = cut / axis.stride;
    }
    result.push_back(axis);
  }
  return result;
}

/// The parts of `axes` that are independent of `others`.
inline Axes without(const Axes& axes, const Axes& others) {
  Axes kept = refined(axes, others);
  std::erase_if(kept, [&](Axis axis) { return !independent(axis, others); });
  return merged(kept);
}

/// The set of the parts of either.
inline Axes united(const Axes& a, const Axes& b) { return as_set(joined(a, without(b, a))); }

/// The parts of `axes` that are also parts of `others`.
inline Axes shared(const Axes& axes, const Axes& others) {
  Axes kept = refined(axes, others);
  const Axes theirs = refined(others, axes);
  std::erase_if(kept, [&](Axis axis) { return !contains(theirs, axis); });
  return merged(kept);
}

/// The longest start of `axes` that is independent of `others`.
inline Axes prefix_without(const Axes& axes, const Axes& others) {
  Axes kept = refined(axes, others);
  kept.erase(std::find_if(kept.begin(), kept.end(), [&](Axis axis) { return !independent(axis, others); }), kept.end());
  return merged(kept);
}

inline Axes common_prefix(const Axes& a, const Axes& b) {
  Axes mine = refined(a, b);
  const Axes theirs = refined(b, a);
  mine.erase(std::mismatch(mine.begin(), mine.end(), theirs.begin(), theirs.end()).first, mine.end());
  return merged(mine);
}

inline bool is_prefix(const Axes& prefix, const Axes& axes) {
  return parts(common_prefix(prefix, axes)) == parts(prefix);
}

/// Removes and returns the longest start of `axes` whose number of parts divides `extent`.
inline Axes take_dividing(Axes& axes, int64_t extent) {
  Axes taken;
  while (!axes.empty()) {
    Axis& next = axes.front();
    const int64_t size = std::gcd(next.size, extent);
    if (size == 1) break;
    next.size /= size;
    extent /= size;
    taken.push_back({next.stride * next.size, size});
    if (next.size > 1) break;
    axes.erase(axes.begin());
  }
  return merged(taken);
}

/// The devices of `mesh` along one axis, of which every Axis over them is a part.
inline Mesh flattened(const Mesh& mesh) { return {{{"devices", mesh.size()}}, mesh.devices()}; }

/// The axes of `mesh` that are left when `used` are taken.
inline Axes spare_axes(const Mesh& mesh, const Axes& used) { return without({{1, mesh.size()}}, used); }

/// The devices that differ only along `axes`, in their order along those.
inline std::vector<Dims> groups_along(const Mesh& mesh, const Axes& axes) {
  const Axes others = spare_axes(mesh, axes);
  std::vector<Dims> groups(parts(others), Dims(parts(axes)));
  for (int64_t position = 0; position < mesh.size(); ++position)
    groups[coordinate(others, position)][coordinate(axes, position)] = mesh.device(position);
  return groups;
}

/// `{"x", "y"}`.
inline std::string braced_names(const Mesh& mesh, const Axes& axes) {
  const auto names = mesh.names(axes);
  return formatted("{{{}}}",
                   separated(names ? *names : flattened(mesh).names(axes).value_or(std::vector<std::string>{}), ", "));
}

inline Axes read_axes(Scanner& in, const Mesh& mesh) {
  Axes axes;
  in.each("{", "}", [&] { axes.push_back(mesh.read_axis(in)); });
  return axes;
}

}  // namespace tessera::detail
