#include <set>
#include <span>
#include <variant>

#include <tessera/compiler/target.hpp>
#include <tessera/ir/program.hpp>
