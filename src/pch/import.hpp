#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OpImplementation.h>

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>
