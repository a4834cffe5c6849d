#include <llvm/IR/Module.h>

#include <filesystem>

#include "codegen/llvm_target.hpp"
#include "kernel/backend.hpp"
