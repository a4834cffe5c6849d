#pragma once

#include "passes/lower/elements.hpp"

namespace tessera::detail {

/// The stages that write the results of `node` to `results`. Those of a Scatter already hold its tables.
/// `temporary` makes a buffer.
std::vector<Stage> stages_of(const Node& node, const std::vector<Stored>& results, const Sources& sources,
                             const std::function<Stored(const TensorType&)>& temporary);

/// The stage that writes the value `id` to `target`.
Stage stage_of_value(Id id, const Stored& target, const Sources& sources);

}  // namespace tessera::detail
