#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "import/annotations.hpp"

namespace tessera::detail {

struct Ports {
  std::vector<Port> parameters;
  std::vector<Port> results;
};

/// The arrays that `main` takes and returns, placed as its own attributes and those of the `module` say.
Ports read_ports(mlir::func::FuncOp main, const Attributes& module, const Annotations& annotations);

/// Has `main` take and return an array of `i1[0]` for each token.
void give_tokens_arrays(mlir::func::FuncOp main);

/// Those of argument or result `n`, from a function's `list`, which may be null.
Attributes attributes_at(mlir::ArrayAttr list, std::size_t n);

}  // namespace tessera::detail
