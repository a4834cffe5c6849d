#pragma once

// What a module declares, before the bodies of its functions are read.

#include "simulator/ptx/module.hpp"
#include "simulator/ptx/tokens.hpp"
#include "simulator/ptx/type.hpp"

namespace simulator::ptx {

struct Declaration {
  std::string_view name;
  Type type;
  int64_t alignment = 1;
  int64_t bytes = 0;  ///< 0 for an array of no given size.
};

/// Reads what follows the state space, up to any initial values.
Declaration read_declaration(Cursor& cursor);

struct Function {
  std::string_view name;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  Cursor body;  ///< At its `{`.
};

struct Declarations {
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Declaration> shared;
  std::map<std::string_view, Address> constants;
};

/// Fills in the code, the registers and the variables of `kernel`.
void decode(const Function& entry, const Declarations& declarations, const Module& module, Kernel& kernel);

}  // namespace simulator::ptx
