#pragma once

// The builder and all its functions. Their definitions are in the `tessera` library, and in <tessera/ir.hpp>.

#include <tessera/ir/attention.hpp>
#include <tessera/ir/control.hpp>
#include <tessera/ir/distribution.hpp>
#include <tessera/ir/fourier.hpp>
#include <tessera/ir/gradient.hpp>
#include <tessera/ir/linear_algebra.hpp>
#include <tessera/ir/products.hpp>
#include <tessera/ir/quantized.hpp>
#include <tessera/ir/ragged.hpp>
#include <tessera/ir/random.hpp>
#include <tessera/ir/special.hpp>
