#pragma once

// The builder and all its functions. It needs nothing to link but fmt.

#include <tessera/ir/control.hpp>
#include <tessera/ir/distribution.hpp>
#include <tessera/ir/print.hpp>
#include <tessera/ir/products.hpp>
#include <tessera/ir/random.hpp>
#include <tessera/ir/special.hpp>
