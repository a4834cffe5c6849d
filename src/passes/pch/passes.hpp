#include <deque>

#include <tessera/core/codec.hpp>
#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>
