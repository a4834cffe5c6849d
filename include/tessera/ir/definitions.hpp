#pragma once

#include <tessera/ir/definitions/attention.hpp>
#include <tessera/ir/definitions/builder.hpp>
#include <tessera/ir/definitions/caller.hpp>
#include <tessera/ir/definitions/computation.hpp>
#include <tessera/ir/definitions/control.hpp>
#include <tessera/ir/definitions/distribution.hpp>
#include <tessera/ir/definitions/draft.hpp>
#include <tessera/ir/definitions/einsum.hpp>
#include <tessera/ir/definitions/indexing.hpp>
#include <tessera/ir/definitions/math.hpp>
#include <tessera/ir/definitions/print.hpp>
#include <tessera/ir/definitions/products.hpp>
#include <tessera/ir/definitions/quantized.hpp>
#include <tessera/ir/definitions/random.hpp>
#include <tessera/ir/definitions/reductions.hpp>
#include <tessera/ir/definitions/shapes.hpp>
