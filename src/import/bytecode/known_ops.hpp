#pragma once

#include <optional>
#include <string_view>

namespace tessera::detail {

/// Bytecode gives an op's own attributes without their names, in alphabetical order. These are the names, with spaces
/// between them, and with `?` after one that may be absent. Nothing for an op or a version of it that is not known.
std::optional<std::string_view> attribute_names(std::string_view dialect, std::string_view op);

}  // namespace tessera::detail
