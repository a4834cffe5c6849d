#include <random>

#include <tessera/tessera.hpp>
