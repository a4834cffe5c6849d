#pragma once

#include "graph/use_index.hpp"

namespace tessera::detail {

/// The values on the way from weights to an operand of a product that sums in `dtype`, if that way only unpacks,
/// converts and scales, and starts from far fewer bytes. It is empty for weights that are the operand themselves.
std::optional<Ids> decoding_of(Id operand, DType dtype, const Graph& graph, const UseIndex& index);

}  // namespace tessera::detail
