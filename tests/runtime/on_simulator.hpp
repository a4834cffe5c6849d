#pragma once

#include <tessera/reshard.hpp>

#include "simulator/simulator.hpp"
#include "support/check.hpp"
#include "support/simulated.hpp"

namespace tessera::test {

inline constexpr std::array simulated_platforms{"cuda", "hip"};

/// A client of 8 devices on fresh simulated GPUs.
inline Client open(const char* platform, const simulator::Settings& settings, GpuOptions options = {}) {
  simulator::reset(settings);
  return Client::on(platform, {.devices = 8, .gpu = on_simulator(platform, std::move(options))});
}

/// After all clients have gone.
inline void check_clean() {
  CHECK_NO_FAULT(detail::separated(simulator::record().faults, "\n"));
  CHECK(simulator::record().live == 0);
}

inline int calls(const std::string& name) { return simulator::record().calls[name]; }

/// Has the next call of a function fail.
inline void fail_next(const std::string& name, int status = 719) {
  simulator::change([&, skip = calls(name)](simulator::Settings& settings) {
    settings.failing = name;
    settings.skip = skip;
    settings.status = status;
  });
}

inline ReshardPlan transposition() {
  const Mesh mesh{{"x", 2}};
  return plan_reshard({i32, {2, 2}}, mesh.shard("x", whole), mesh.shard(whole, "x"));
}

}  // namespace tessera::test
