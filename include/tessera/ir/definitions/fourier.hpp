#pragma once

#include <tessera/ir/fourier.hpp>
#include <tessera/ir/primitives.hpp>

namespace tessera {
namespace detail {

inline Dims transformed_dims(const Value& x, const Dims& dims) {
  require(is_inexact(x.dtype()) && !dims.empty(), "fft needs floats or complex numbers and a dimension, not {} and {}",
          x.type(), list(dims));
  require_dims("fft", wrapped(dims, x), x.type());
  return wrapped(dims, x);
}

inline Value transformed(const Value& x, std::span<const int64_t> dims, bool inverse) {
  Value z = convert(x, complex_type(x.dtype()));
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) z = emit(Fft{*dim, inverse}, {z});
  return z;
}

constexpr int64_t half_spectrum(int64_t length) { return length == 0 ? 0 : length / 2 + 1; }

}  // namespace detail

template <int>
Value fft(const Value& x, const Dims& dims, Caller caller) {
  return detail::for_caller(
      caller, x, [&] { return detail::transformed(x, detail::transformed_dims(x, dims), /*inverse=*/false); });
}

template <int>
Value ifft(const Value& x, const Dims& dims, Caller caller) {
  return detail::for_caller(
      caller, x, [&] { return detail::transformed(x, detail::transformed_dims(x, dims), /*inverse=*/true); });
}

template <int>
Value rfft(const Value& x, const Dims& dims, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    detail::require(is_float(x.dtype()), "rfft needs floats, not {}", x.type());
    Dims others = detail::transformed_dims(x, dims);
    const std::int64_t last = others.back();
    others.pop_back();
    const Value half = slice_in_dim(fft(x, {last}), last, 0, detail::half_spectrum(x.extent(last)));
    return detail::transformed(half, others, /*inverse=*/false);
  });
}

template <int>
Value irfft(const Value& x, std::int64_t length, const Dims& dims, Caller caller) {
  return detail::for_caller(caller, x, [&] {
    Dims others = detail::transformed_dims(x, dims);
    const std::int64_t last = others.back();
    others.pop_back();
    detail::require(length >= 0 && x.extent(last) == detail::half_spectrum(length),
                    "irfft of {} along dimension {} cannot have the length {}", x.type(), last, length);
    const Value half = detail::transformed(x, others, /*inverse=*/true);
    if (length == 0) return real(half);
    const Value mirrored = conj(reverse(slice_in_dim(half, last, 1, (length + 1) / 2), {last}));
    return real(ifft(concatenate({half, mirrored}, last), {last}));
  });
}

}  // namespace tessera
