#pragma once

// The builder, the compiler and the runtime. Link `tessera`. The planner is in <tessera/reshard.hpp>.

#include <tessera/compiler/compiler.hpp>
#include <tessera/ir/declarations.hpp>
#include <tessera/runtime.hpp>
