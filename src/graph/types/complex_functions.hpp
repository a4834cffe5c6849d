#pragma once

#include <tessera/ir/math.hpp>

namespace tessera::detail {

/// An array of complex numbers, as two of floats.
struct Complex {
  Value re;
  Value im;
};

/// A function of one or two, other than `select` and `convert`. The result has one part if it is not complex. Cuts,
/// signs of zero and infinities are as in annex G of the C standard.
Values apply_to_complex(Fn fn, const Complex& a, const Complex& b);

}  // namespace tessera::detail
