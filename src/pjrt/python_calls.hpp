#pragma once

#include <mutex>

#include "pjrt/entry.hpp"

namespace tessera::pjrt {

/// The custom call that jax_plugins/tessera/callbacks.py emits.
inline constexpr std::string_view python_call_target = "tessera_python_call";

/// The kernel of calls into Python, for one call of an executable at a time.
class PythonCalls {
public:
  explicit PythonCalls(std::int64_t devices) : devices_(devices) {}

  void run(const CallContext& call);

private:
  using Arrays = std::vector<std::string>;

  /// The results of a function that runs once for all devices, until each has taken them.
  struct Shared {
    Arrays results;
    std::exception_ptr failure;
    std::int64_t takers_left = 0;
  };

  Arrays results_for_all(const CallContext& call);

  std::int64_t devices_;
  std::mutex sharing_;
  Shared shared_;  ///< Devices go in step, so there is only one at a time.
};

}  // namespace tessera::pjrt
