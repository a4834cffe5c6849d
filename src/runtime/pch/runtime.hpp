#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <random>
#include <thread>

#include <tessera/runtime.hpp>
