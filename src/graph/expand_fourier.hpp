#pragma once

#include <tessera/ir/builder.hpp>
#include <tessera/ir/ops/fourier.hpp>

namespace tessera::detail {

/// The same by transforms that fit a kernel, and that have enough lines for so many devices if the length allows.
Value expand_fourier(const Fft& op, const Value& x, int64_t devices);

}  // namespace tessera::detail
