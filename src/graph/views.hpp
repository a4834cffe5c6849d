#pragma once

// Questions about views.

#include <tessera/ir/graph.hpp>

namespace tessera::detail {

/// Whether each dimension of the source is one of the view's, as it is, or has extent 1.
bool only_rearranges(const View& view, const Dims& source);
/// Likewise, and it repeats no element.
bool only_permutes(const View& view, const Dims& source);

/// For a map that only reorders the dimensions of `source`, the dimension of the view that each becomes.
std::optional<Dims> permutation_of(const IndexMap& map, const Dims& source);

}  // namespace tessera::detail
