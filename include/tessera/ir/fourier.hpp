#pragma once

// Discrete Fourier transforms along any `dims`, with NumPy's conventions. They take n log n time for any length n.

#include <tessera/ir/builder.hpp>

namespace tessera {

/// Floats count as complex numbers.
TESSERA_DEFERRED Value fft(const Value& x, const Dims& dims = {-1}, Caller caller = {});
/// Its inverse, which divides by the lengths.
TESSERA_DEFERRED Value ifft(const Value& x, const Dims& dims = {-1}, Caller caller = {});

/// Of floats. Along the last of `dims` it keeps the first `n / 2 + 1` elements, of which the others are conjugates.
TESSERA_DEFERRED Value rfft(const Value& x, const Dims& dims = {-1}, Caller caller = {});
/// Its inverse, where `length` is that `n`.
TESSERA_DEFERRED Value irfft(const Value& x, std::int64_t length, const Dims& dims = {-1}, Caller caller = {});

}  // namespace tessera
