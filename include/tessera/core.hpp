#pragma once

// The value types, with their definitions. It needs nothing to link but fmt.

#include <tessera/core/definitions/array_spec.hpp>
#include <tessera/core/definitions/box.hpp>
#include <tessera/core/definitions/layout.hpp>
#include <tessera/core/definitions/mesh.hpp>
#include <tessera/core/definitions/sharding.hpp>
#include <tessera/core/definitions/sharding_text.hpp>
#include <tessera/core/definitions/tensor_type.hpp>
#include <tessera/core/definitions/topology.hpp>
#include <tessera/core/narrow_floats.hpp>
