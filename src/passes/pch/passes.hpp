#include <deque>

#include <tessera/core/codec.hpp>
#include <tessera/ir.hpp>
