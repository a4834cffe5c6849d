#pragma once

// Pieces of programs that both the builder's functions and the passes use.

#include <tessera/ir/draft.hpp>
#include <tessera/ir/indexing.hpp>

namespace tessera::detail {

/// A region that combines two elements of each of `like`: it is given all the left ones, then all the right ones.
inline Region combiner_region(const Values& like, const Body& body) {
  require(!like.empty(), "a reduction needs an operand");
  const Types scalars = scalars_of(types_of(like));
  return like[0].draft().region(joined(scalars, scalars), body, Draft::Scope::closed);
}

inline Body combining(Reduction kind) {
  return [kind](const Values& pair) { return Values{apply(combiner(kind), pair[0], pair[1])}; };
}

inline Value identity_of(Reduction kind, const Value& x) {
  return x.builder().full_of_bits(x.dtype(), identity(kind, x.dtype()));
}

/// Integers as i64, clamped to a range that is safe to add extents to.
inline Value as_index(const Value& x) {
  require(is_integer(x.dtype()), "indices must be integers, not {}", x.type());
  constexpr int64_t bound = 2 * limits::elements;
  return convert(x.dtype() == u64 ? minimum(x, bound) : x.dtype() == i64 ? clamp(x, -bound, bound) : x, i64);
}

/// What `axes` read from the position in `mesh` of the device that runs it, as an i32 scalar.
inline Value device_coordinate(const Builder& builder, const Mesh& mesh, const Axes& axes) {
  Value index = builder.full(i32, 0);
  if (parts(axes) == 1) return index;
  Value position = convert(builder.draft().add(DeviceIndex{}, {})[0], i32);
  if (const Dims devices = mesh.devices(); devices != sequence(mesh.size())) {
    Dims positions(*std::max_element(devices.begin(), devices.end()) + 1);
    for (int64_t n = 0; n < mesh.size(); ++n) positions[devices[n]] = n;
    position = convert(take(builder.constant(positions), position), i32);
  }
  for (const Axis axis : axes) index = index * axis.size + position / axis.stride % axis.size;
  return index;
}

}  // namespace tessera::detail
