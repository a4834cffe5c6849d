#pragma once

#include <random>

#include <tessera/core/scalar.hpp>
#include <tessera/runtime.hpp>

namespace benchmark {

/// For each argument: its elements are from the first up to, but without, the second.
using Ranges = std::vector<std::pair<double, double>>;

/// Seeded random arrays. A model's weights would take minutes to draw, so arrays are views of a few pools of numbers.
class RandomInputs {
public:
  /// Its elements are from `least` up to, but without, `limit`. It lasts until the next call.
  tessera::HostView next(const tessera::TensorType& type, double least, double limit) {
    using namespace tessera;
    // The rows of an array that is larger than a pool overlap.
    Dims strides = detail::row_major_strides(type.shape());
    std::int64_t span = 1;
    for (std::int64_t dim = 0; dim < type.rank(); ++dim) {
      const std::int64_t extent = type.shape()[dim];
      if (type.elements() > dense_elements)
        strides[dim] = std::min(strides[dim], dense_elements / type.rank() / extent | 1);
      span += (extent - 1) * strides[dim];
    }
    const std::int64_t start = ++arrays_ * stagger;
    const std::vector<std::byte>& pool = pool_for(type.dtype(), least, limit, start + span);
    return {pool.data() + start * detail::element_bytes(type.dtype()), type, strides};
  }

private:
  static constexpr std::int64_t dense_elements = std::int64_t{1} << 24;
  /// Between the starts of two arrays.
  static constexpr std::int64_t stagger = 1009;

  const std::vector<std::byte>& pool_for(tessera::DType dtype, double least, double limit, std::int64_t elements) {
    using namespace tessera::detail;
    std::vector<std::byte>& pool = pools_[{dtype, least, limit}];
    std::uniform_real_distribution<double> between(least, limit);
    const std::int64_t size = element_bytes(dtype);
    std::int64_t at = std::ssize(pool);
    pool.resize(std::max(at, elements * size));
    for (; at < std::ssize(pool); at += size) {
      const double number = between(bits_);
      store_bits(dtype, &pool[at], from_double(dtype, is_float(dtype) ? number : std::floor(number)));
    }
    return pool;
  }

  std::mt19937_64 bits_{1};
  std::int64_t arrays_ = 0;
  std::map<std::tuple<tessera::DType, double, double>, std::vector<std::byte>> pools_;
};

}  // namespace benchmark
