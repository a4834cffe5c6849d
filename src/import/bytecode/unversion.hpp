#pragma once

#include <mlir/IR/OperationSupport.h>

#include "import/bytecode/entries.hpp"

namespace tessera::detail {

/// Gives the `attributes` of VHLO's `op` the form that they have in StableHLO's generic text, and returns the name
/// that the op has there.
std::string unversion(std::string_view op, mlir::NamedAttrList& attributes, const BytecodeEntries& entries);

}  // namespace tessera::detail
