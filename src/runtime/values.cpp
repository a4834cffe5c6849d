// The definitions of the value types, for those who include only their declarations.

#define TESSERA_INLINE
#include <tessera/core.hpp>
