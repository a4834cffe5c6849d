#include "pjrt/python_calls.hpp"

namespace tessera::pjrt {
namespace {

/// Runs the function of that name on row-major arrays in the host's memory. If it fails, it calls `report`.
using Report = void (*)(void* problem, const char* message);
using Handler = void (*)(const char* name, void* const* arrays, Report report, void* problem);

/// A process has one interpreter, which sets it once.
std::atomic<Handler> handler = nullptr;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::vector<std::string> call_python(const CallContext& call) {
  const Handler run = handler;
  if (run == nullptr) throw Unsupported("the program calls into Python, which needs the package jax_plugins.tessera");
  std::vector<std::string> operands;
  std::vector<std::string> results;
  for (const CallBuffer& operand : call.operands) {
    std::string& copy = operands.emplace_back(operand.type.bytes(), '\0');
    if (!copy.empty()) call.copy(copy.data(), operand.data, std::ssize(copy));
  }
  for (const CallBuffer& result : call.results) results.emplace_back(result.type.bytes(), '\0');
  std::vector<void*> arrays;
  for (std::vector<std::string>* side : {&operands, &results}) {
    for (std::string& array : *side) arrays.push_back(array.data());
  }
  using Problem = std::optional<std::string>;
  Problem problem;
  const Report report = [](void* to, const char* message) { *static_cast<Problem*>(to) = message; };
  run(call.attributes.at("name").c_str(), arrays.data(), report, &problem);
  if (problem) throw Error(*problem);
  return results;
}

}  // namespace

PythonCalls::Arrays PythonCalls::results_for_all(const CallContext& call) {
  const std::scoped_lock lock(sharing_);
  if (shared_.takers_left == 0) {
    shared_ = {.takers_left = devices_};
    try {
      shared_.results = call_python(call);
    } catch (...) {
      shared_.failure = std::current_exception();
    }
  }
  --shared_.takers_left;
  if (shared_.failure) std::rethrow_exception(shared_.failure);
  return shared_.takers_left == 0 ? std::move(shared_.results) : shared_.results;
}

void PythonCalls::run(const CallContext& call) {
  const Arrays results = call.attributes.at("runs") == "once" ? results_for_all(call) : call_python(call);
  for (std::size_t n = 0; n < results.size(); ++n) {
    if (!results[n].empty()) call.copy(call.results[n].data, results[n].data(), std::ssize(results[n]));
  }
}

}  // namespace tessera::pjrt

extern "C" TESSERA_API void tessera_set_python_handler(tessera::pjrt::Handler handler) {
  tessera::pjrt::handler = handler;
}
