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

/// A combiner for which each side has one more scalar, an i1 that says whether the side counts at all.
inline Body skipping_invalid(const Body& combine) {
  return [combine](const Values& sides) {
    const auto count = std::ssize(sides) / 2 - 1;
    const Values left(sides.begin(), sides.begin() + count);
    const Values right(sides.begin() + count + 1, sides.end() - 1);
    Values results = combine(joined(left, right));
    for (int64_t n = 0; n < count; ++n)
      results[n] = select(sides[count], select(sides.back(), results[n], left[n]), right[n]);
    return joined(results, {sides[count] | sides.back()});
  };
}

/// A combiner of elements with their places, which are negative for those that do not count. `prefer_first` is given
/// two elements in the order of their places.
inline Body picking(const Body& prefer_first) {
  return [prefer_first](const Values& v) {
    const Value in_order = v[1] < v[3];
    const Value earlier_wins = prefer_first({select(in_order, v[0], v[2]), select(in_order, v[2], v[0])})[0];
    const Value left = (v[3] < 0) | ((v[1] >= 0) & equal(earlier_wins, in_order));
    return Values{select(left, v[0], v[2]), select(left, v[1], v[3])};
  };
}

/// Applies a combiner that is made of elementwise ops to whole arrays of one shape.
inline Values apply_to_arrays(const Body& combine, const Values& arrays) {
  Draft& draft = arrays[0].draft();
  const Region body = draft.region(scalars_of(types_of(arrays)), combine, Draft::Scope::closed);
  std::unordered_map<Id, Value> whole;
  for (std::size_t n = 0; n < arrays.size(); ++n) whole[body.parameters[n]] = arrays[n];
  const auto lookup = [&](const Ids& ids) { return mapped(ids, [&](Id id) { return whole.at(id); }); };
  for (const Node& node : body.nodes) {
    if (!node.is<Elementwise, Constant>()) throw Unsupported("this region must have elementwise ops alone");
    whole[node.results[0]] = broadcast(draft.add(node.op, lookup(node.operands))[0], arrays[0].shape());
  }
  return lookup(body.results);
}

inline Value identity_of(Reduction kind, const Value& x) {
  return x.builder().full_of_bits(x.dtype(), identity(kind, x.dtype()));
}

/// As `reduce`, but the result has the type of `x` whatever that is.
inline Value reduce_in_type(const Value& x, Reduction kind, const Dims& dims, KeepDims keep = KeepDims::no) {
  const Value reduced = reduce_with({x}, {identity_of(kind, x)}, dims, combining(kind))[0];
  Dims shape = x.shape();
  for (const int64_t dim : wrapped(dims, x)) shape[dim] = 1;
  return keep == keep_dims ? reshape(reduced, shape) : reduced;
}

/// The part of `x` at `index` along `dim`, without that dimension.
inline Value slab_at(const Value& x, int64_t dim, int64_t index) {
  const Value slab = slice_in_dim(x, dim, index, index + 1);
  return reshape(slab, pick(x.shape(), other_dims(x.rank(), {dim})));
}

/// Likewise at an index that is known only at run time, but with the dimension.
inline Value line_at(const Value& x, int64_t dim, const Value& index) {
  Dims sizes = x.shape();
  sizes[wrapped(dim, x)] = 1;
  return dynamic_slice(x, Values(x.rank(), index), sizes);
}

/// The type that can count to `count`.
constexpr DType counter_type(Number count) { return count <= INT32_MAX ? i32 : i64; }

/// `x` in the type in which `terms` of its elements are added or multiplied.
inline Value accumulable(const Value& x, Reduction kind, int64_t terms) {
  const DType dtype = x.dtype();
  if ((kind != Reduction::sum && kind != Reduction::product) || is_float(dtype) || bit_width(dtype) >= 32) return x;
  if (dtype == i1) return convert(x, counter_type(terms));
  return convert(x, is_signed(dtype) ? i32 : u32);
}

/// Outside every array, and safe to add extents to.
inline constexpr int64_t farthest_index = 2 * limits::elements;

/// Integers as i64, no farther than that.
inline Value as_index(const Value& x) {
  require(is_integer(x.dtype()), "indices must be integers, not {}", x.type());
  return convert(clamp(x, -farthest_index, farthest_index), i64);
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
