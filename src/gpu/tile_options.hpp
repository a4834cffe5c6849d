#pragma once

#include <tessera/compiler/target.hpp>

namespace tessera::detail {

/// With the `usual` value for each that is not `given`. Throws ProgramError if a given one is not valid.
GpuTiles completed(GpuTiles given, const GpuTiles& usual);

/// Requires: `processor` has a row in the table of defaults.
void set_default_tiles(ProcessorTraits& traits, std::string_view processor);

}  // namespace tessera::detail
