#include <doctest/doctest.h>

#include <random>
#include <thread>

#include <tessera/reshard.hpp>
#include <tessera/tessera.hpp>
