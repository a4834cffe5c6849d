#include <deque>
#include <filesystem>
#include <set>
#include <span>

#include <tessera/compiler/target.hpp>
#include <tessera/core/codec.hpp>
#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

#include "graph/rewriter.hpp"
#include "kernel/backend.hpp"
