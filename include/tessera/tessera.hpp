#pragma once

// The builder, the compiler and the runtime. Link `tessera`. The planner is in <tessera/reshard.hpp>.

#include <tessera/compiler/compiler.hpp>
#include <tessera/ir/control.hpp>
#include <tessera/ir/distribution.hpp>
#include <tessera/ir/products.hpp>
#include <tessera/ir/random.hpp>
#include <tessera/ir/special.hpp>
#include <tessera/runtime.hpp>
