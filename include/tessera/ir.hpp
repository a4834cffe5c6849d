#pragma once

// The builder and all its functions, with their definitions. It needs nothing to link but fmt.

#include <tessera/core.hpp>
#include <tessera/ir/declarations.hpp>
#include <tessera/ir/definitions.hpp>
