#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace tessera {

/// One integer per dimension, or a list of dimension numbers.
using Dims = std::vector<std::int64_t>;

namespace detail {

using std::int64_t;

/// Rounds towards minus infinity. Requires `b > 0`.
constexpr int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// The least that is at least `a`.
constexpr int64_t next_power_of_two(int64_t a) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(a)));
}

inline int64_t product(const Dims& dims) {
  if (std::find(dims.begin(), dims.end(), 0) != dims.end()) return 0;
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies{});
}

/// `first`, `first + 1`, ..., `count` of them.
inline Dims sequence(int64_t count, int64_t first = 0) {
  Dims dims(count);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

template <class Range, class T>
bool contains(const Range& range, const T& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

/// The position of `value`, or -1.
template <class Range, class T>
int64_t index_of(const Range& range, const T& value) {
  const auto found = std::find(range.begin(), range.end(), value);
  return found == range.end() ? -1 : found - range.begin();
}

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `values[positions[0]]`, `values[positions[1]]`, ...
template <class T>
std::vector<T> pick(const std::vector<T>& values, const Dims& positions) {
  std::vector<T> picked;
  picked.reserve(positions.size());
  for (const int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

template <class Range, class Function>
auto mapped(const Range& range, Function function) {
  std::vector<std::decay_t<std::invoke_result_t<Function&, decltype(*range.begin())>>> results;
  results.reserve(range.size());
  for (const auto& element : range) results.push_back(std::invoke(function, element));
  return results;
}

/// Those of `dims` that `others` does not list, in their order.
inline Dims without(Dims dims, const Dims& others) {
  std::erase_if(dims, [&](int64_t dim) { return contains(others, dim); });
  return dims;
}

/// The dimensions below `rank` that `dims` does not list.
inline Dims other_dims(int64_t rank, const Dims& dims) { return without(sequence(rank), dims); }

/// Whether all of `dims` are below `rank` and none is repeated.
inline bool are_distinct_dims(const Dims& dims, int64_t rank) {
  return std::ssize(other_dims(rank, dims)) + std::ssize(dims) == rank;
}

inline Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (int64_t d = std::ssize(shape) - 1; d > 0; --d) strides[d - 1] = strides[d] * std::max<int64_t>(shape[d], 1);
  return strides;
}

inline int64_t inner_product(const Dims& a, const Dims& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

/// Visits every index of `shape` in row-major order.
template <class Visit>
void for_each_index(const Dims& shape, Visit visit) {
  Dims index(shape.size(), 0);
  for (int64_t left = product(shape); left > 0; --left) {
    visit(static_cast<const Dims&>(index));
    for (int64_t d = std::ssize(shape) - 1; d >= 0 && ++index[d] == shape[d]; --d) index[d] = 0;
  }
}

template <class T, class... Ts>
inline constexpr bool is_one_of = (std::is_same_v<T, Ts> || ...);

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace detail
}  // namespace tessera
