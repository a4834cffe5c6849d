#pragma once

// All that is needed to run saved executables and reshards. Link `tessera-runtime`.

#include <tessera/runtime/client.hpp>
