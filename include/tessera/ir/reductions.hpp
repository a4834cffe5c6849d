#pragma once

#include <tessera/ir/attributes.hpp>
#include <tessera/ir/math.hpp>

namespace tessera {

/// Reduces several arrays at once. `combine` is given all the left scalars, then all the right ones, in any grouping
/// and order. Each initial value counts once.
TESSERA_DEFERRED Values reduce_with(const Values& inputs, const Values& initial, const Dims& dims, const Body& combine,
                                    Caller caller = {});

/// Whether reduced dimensions stay, with extent 1.
enum class KeepDims : std::uint8_t { no, yes };
inline constexpr KeepDims keep_dims = KeepDims::yes;

/// Combines the elements along `dims`. Sums and products of f16 and bf16 accumulate in f32. Those of i1, i8 and i16 are
/// i32, and those of u8 and u16 are u32; so the sum of a mask is its count, which past 2^31 elements is i64.
TESSERA_DEFERRED Value reduce(const Value& x, Reduction kind, const Dims& dims, KeepDims keep = KeepDims::no,
                              Caller caller = {});

inline Value sum(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no, Caller caller = {}) {
  return reduce(x, Reduction::sum, dims, keep, caller);
}
inline Value max(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no, Caller caller = {}) {
  return reduce(x, Reduction::max, dims, keep, caller);
}
inline Value min(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no, Caller caller = {}) {
  return reduce(x, Reduction::min, dims, keep, caller);
}
/// Its sum is taken in a wide type. The mean of integers is rounded towards zero, and that of a mask is f32.
TESSERA_DEFERRED Value mean(const Value& x, const Dims& dims, KeepDims keep = KeepDims::no, Caller caller = {});
/// Over all dimensions.
TESSERA_DEFERRED Value sum(const Input& x);
TESSERA_DEFERRED Value mean(const Input& x);

/// The index of the first largest element along `dim`: i32, or i64 if that is too small. NaN counts as the largest.
TESSERA_DEFERRED Value argmax(const Value& x, std::int64_t dim, Caller caller = {});

/// Weights that sum to 1 along `dim`.
inline Value softmax(const Value& x, std::int64_t dim = -1, Caller caller = {}) {
  return detail::composed_in_f32({x, caller}, [&](const Value& y) {
    const Value weights = exp(y - max(y, {dim}, keep_dims));
    return weights / sum(weights, {dim}, keep_dims);
  });
}

inline Value log_softmax(const Value& x, std::int64_t dim = -1, Caller caller = {}) {
  return detail::composed_in_f32({x, caller}, [&](const Value& y) {
    const Value shifted = y - max(y, {dim}, keep_dims);
    return shifted - log(sum(exp(shifted), {dim}, keep_dims));
  });
}

/// To mean 0 and variance 1 along the last dimension.
inline Value layer_norm(const Value& x, double epsilon = 1e-5, Caller caller = {}) {
  return detail::composed_in_f32({x, caller}, [&](const Value& y) {
    const Value centred = y - mean(y, {-1}, keep_dims);
    return centred * rsqrt(mean(square(centred), {-1}, keep_dims) + epsilon);
  });
}

/// Reduces every window of `sizes`. Padding takes no part. With a `kind`, the type is that of `reduce`.
TESSERA_DEFERRED Values reduce_window(const Values& inputs, const Values& initial, const Dims& sizes,
                                      const Window& window, const Body& combine, Caller caller = {});
TESSERA_DEFERRED Value reduce_window(const Value& x, Reduction kind, const Dims& sizes, const Window& window = {},
                                     Caller caller = {});

/// Which end a running reduction starts from.
enum class From : std::uint8_t { start, end };

/// The running reduction along `dim`, such as a cumulative sum. The type is that of `reduce`.
TESSERA_DEFERRED Value cumulative(const Value& x, Reduction kind, std::int64_t dim, From from = From::start,
                                  Caller caller = {});

/// In each window of `x`, `prefer_first` picks an element; the window's element of `source` is combined into that place
/// of the result, which starts as `initial`. With "greater or equal" and a sum it is the gradient of max pooling.
TESSERA_DEFERRED Value select_and_scatter(const Value& x, const Value& source, const Value& initial, const Dims& sizes,
                                          const Window& window, const Body& prefer_first, const Body& combine,
                                          Caller caller = {});

/// Sorts several arrays together, stably. `before` is given two scalars of each array in turn.
TESSERA_DEFERRED Values sort(const Values& inputs, std::int64_t dim, const Body& before, Caller caller = {});

/// Ascending, in the total order of floats.
inline Value sort(const Value& x, std::int64_t dim = -1, Caller caller = {}) {
  const Body before = [](const Values& v) { return Values{total_order_key(v[0]) < total_order_key(v[1])}; };
  return sort({x}, dim, before, caller)[0];
}

struct TopK {
  Value values;
  Value indices;
};

/// The `k` largest along the last dimension, in descending order, with their i32 indices. Ties go to the lower index.
TESSERA_DEFERRED TopK top_k(const Value& x, std::int64_t k, Caller caller = {});

}  // namespace tessera
