#pragma once

#include <tessera/runtime.hpp>

#include "simulator/simulator.hpp"

namespace simulator {

/// What the third call of an executable does. The second makes the graph, if there is one.
inline Record record_of_warm_call(const tessera::Client& client, const tessera::Executable& executable,
                                  const std::function<tessera::Array(std::size_t number)>& make_argument) {
  const tessera::LoadedExecutable loaded = client.load(executable);
  std::vector<tessera::Array> arguments(executable.parameters().size());
  std::vector<tessera::Array> results(executable.results().size());
  const auto call = [&] {
    for (std::size_t n = 0; n < arguments.size(); ++n) {
      if (!arguments[n]) arguments[n] = make_argument(n);
      if (const auto result = executable.parameters()[n].aliases) results[*result] = arguments[n];
    }
    take_record();
    loaded.execute(arguments, results).wait();
    return take_record();
  };
  call();
  call();
  return call();
}

/// Of a record: those that are not for the end of the call.
inline std::int64_t waits_within_call(const Record& record) {
  return record.host_waits - (record.calls.contains("finish_event") ? record.calls.at("finish_event") : 0);
}

}  // namespace simulator
