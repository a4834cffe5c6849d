#include "graph/expand_fourier.hpp"

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>
#include <tessera/ir/special.hpp>

namespace tessera::detail {
namespace {

/// `exp(2 pi i steps / period)`, or without `inverse` its conjugate. Whole quarter turns come off exactly, in integers.
Value turned(const Value& steps, int64_t period, bool inverse, DType dtype) {
  const Value fine_steps = steps % period * 4;
  const Value quarters = (fine_steps + period / 2) / period;
  const Value angle =
      convert(fine_steps - quarters * period, real_type(dtype)) * (std::numbers::pi / 2 / static_cast<double>(period));
  const Value is_odd = equal(quarters & 1, 1);
  const Value sign = convert(1 - (quarters & 2), real_type(dtype));
  // The angle is within `pi / 4`, and Taylor's series need no vendor's library on a GPU, as `cos` and `sin` do.
  const int last_power = angle.dtype() == f64 ? 16 : 10;
  const Value squared = square(angle);
  const Value cosine = 1 - squared * polynomial(squared, inverse_factorials(2, last_power, 2, -1));
  const Value sine = angle * polynomial(squared, inverse_factorials(1, last_power + 1, 2, -1));
  const Value height = sign * select(is_odd, cosine, sine);
  return make_complex(sign * select(is_odd, -sine, cosine), inverse ? height : -height);
}

/// Cooley and Tukey's: transforms down the columns of a matrix, and then along its rows.
Value in_two_steps(const Fft& op, const Value& x, int64_t rows, int64_t devices) {
  const int64_t length = x.extent(op.dim);
  const Dims sides{rows, length / rows};
  Dims shape = x.shape();
  shape.insert(shape.erase(shape.begin() + op.dim), sides.begin(), sides.end());
  const Value down = expand_fourier(op, reshape(x, shape), devices);

  const Value steps = x.builder().iota({i64, sides}, 0) * x.builder().iota({i64, sides}, 1);
  const Value twiddles = broadcast_in_dim(turned(steps, length, op.inverse, x.dtype()), shape, {op.dim, op.dim + 1});
  const Value across = expand_fourier({op.dim + 1, op.inverse}, down * twiddles, devices);

  Dims order = sequence(across.rank());
  std::swap(order[op.dim], order[op.dim + 1]);
  return reshape(transpose(across, order), x.shape());
}

/// The least length from `least` on that is a power of two, or 3 or 5 times one.
int64_t easy_length(int64_t least) {
  const auto with = [&](int64_t odd) {
    return odd * static_cast<int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(least, odd)));
  };
  return std::min({with(1), with(3), with(5)});
}

/// Bluestein's: since `2 j k = j^2 + k^2 - (k - j)^2`, it is a convolution, which may be padded to any length.
Value as_convolution(const Fft& op, const Value& x, int64_t devices) {
  constexpr int64_t longest = INT32_MAX;  // Its square fits i64.
  const int64_t length = x.extent(op.dim);
  if (length > longest)
    throw Unsupported("fft of {}: a length with a prime factor above {} is limited to {}", x.type(), Fft::largest_radix,
                      longest);
  const int64_t padded = easy_length(2 * length - 1);
  const auto chirp_at = [&](const Value& index) { return turned(index * index, 2 * length, op.inverse, x.dtype()); };
  const auto spread = [&](const Value& line, const Value& like) {
    return broadcast_in_dim(line, like.shape(), {op.dim});
  };

  const Value chirp = spread(chirp_at(x.builder().iota({i64, {length}})), x);
  Dims room(x.rank(), 0);
  room[op.dim] = padded - length;
  const Value spectrum = expand_fourier({op.dim}, pad(x * chirp, 0, Dims(x.rank(), 0), room), devices);

  const Value place = x.builder().iota({i64, {padded}});
  const Value distance = minimum(place, padded - place);
  const Value filter = expand_fourier({}, select(distance < length, conj(chirp_at(distance)), 0), 1);
  const Value convolved = expand_fourier({op.dim, true}, spectrum * spread(filter, spectrum), devices);
  const Value result = slice_in_dim(convolved, op.dim, 0, length) * chirp;
  return op.inverse ? make_complex(real(result) / length, imag(result) / length) : result;
}

/// The greatest divisor up to the root. If it can be, it is a multiple of `devices`, whose tiles then stay as they are.
int64_t rows_for(int64_t length, int64_t devices) {
  const int64_t unit = length % (devices * devices) == 0 ? devices : 1;
  const int64_t rest = length / unit / unit;
  int64_t rows = static_cast<int64_t>(std::sqrt(static_cast<double>(rest)));
  while (rest % rows != 0) --rows;
  return rows * unit;
}

}  // namespace

Value expand_fourier(const Fft& op, const Value& x, int64_t devices) {
  const int64_t length = x.extent(op.dim);
  if (length == 1) return x;
  if (!Fft::has_small_factors(length)) return as_convolution(op, x, devices);
  const int64_t rows = rows_for(length, devices);
  const bool lacks_lines = x.type().elements() / length < devices && rows >= devices;
  return Fft::fits_kernel(length, x.dtype()) && !lacks_lines ? emit(op, {x}) : in_two_steps(op, x, rows, devices);
}

}  // namespace tessera::detail
