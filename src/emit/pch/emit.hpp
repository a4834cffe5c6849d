#include <set>
#include <span>
#include <tessera/compiler/target.hpp>
#include <tessera/ir/program.hpp>
#include <variant>
