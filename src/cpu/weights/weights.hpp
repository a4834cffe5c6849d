#pragma once

// Products with weights: an operand that is quantised, or that so few rows use that reading it takes the time. The
// weights become the second operand, and stay where and as they are. It is the other operand that is stored again, in
// the order in which the weights lie.

#include "kernel/backend.hpp"

namespace tessera::detail {

struct WeightContext {
  const ProcessorTraits& traits;
  const std::map<int64_t, const Constant*>& constants;  ///< By their buffers.
  const MakeBuffer& temporary;
  bool rounds_activations = false;
};

/// The stages that do the work of such a product, or none for any other.
std::vector<Stage> weight_stages(const Stage& product, const WeightContext& context);

}  // namespace tessera::detail
