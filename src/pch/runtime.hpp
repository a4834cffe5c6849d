#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <random>
#include <thread>

#include <tessera/reshard/plan.hpp>
#include <tessera/runtime.hpp>
