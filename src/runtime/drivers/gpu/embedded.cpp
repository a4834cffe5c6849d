// The forms of moves.cl that the build has made.

#include "moves_digest.hpp"
#include "runtime/drivers/gpu/gpu.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays)
#define TESSERA_EMBED(name, files)                                                      \
  __asm__(".pushsection .rodata\n" #name "_begin:\n" files #name "_end:\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char name##_begin[], name##_end[]
#define TESSERA_FILE(folder, file) ".incbin \"" folder "/" file "\"\n"

TESSERA_EMBED(moves_source, TESSERA_FILE(TESSERA_SOURCES, "block.h") TESSERA_FILE(TESSERA_SOURCES, "moves.cl"));
#ifdef TESSERA_PREBUILT
TESSERA_EMBED(moves_ptx, TESSERA_FILE(TESSERA_PREBUILT, "moves.sm_80"));
TESSERA_EMBED(moves_gfx90a, TESSERA_FILE(TESSERA_PREBUILT, "moves.gfx90a"));
TESSERA_EMBED(moves_gfx942, TESSERA_FILE(TESSERA_PREBUILT, "moves.gfx942"));
#endif
// NOLINTEND(modernize-avoid-c-arrays)

namespace tessera::detail {

std::string embedded_moves(std::string_view form) {
  if (form == "source") return {moves_source_begin, moves_source_end};
#ifdef TESSERA_PREBUILT
  if (form == "ptx") return {moves_ptx_begin, moves_ptx_end};
  if (form == "gfx90a") return {moves_gfx90a_begin, moves_gfx90a_end};
  if (form == "gfx942") return {moves_gfx942_begin, moves_gfx942_end};
  throw Unsupported("Tessera has kernels for gfx90a and gfx942, but not for {}", form);
#else
  throw Unsupported("this Tessera was built without clang, which makes its kernels for moving data on CUDA and HIP");
#endif
}

}  // namespace tessera::detail
