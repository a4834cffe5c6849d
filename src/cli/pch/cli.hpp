#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <tessera/runtime.hpp>
