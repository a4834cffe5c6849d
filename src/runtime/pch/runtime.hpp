#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <random>
#include <tessera/runtime.hpp>
#include <thread>
