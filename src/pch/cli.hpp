#include <nlohmann/json.hpp>

#include <filesystem>
#include <random>

#include <tessera/runtime.hpp>
