// The builder's definitions, for those who include only its declarations.

#define TESSERA_INLINE
#include <tessera/ir/definitions.hpp>
