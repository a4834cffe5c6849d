#pragma once

#include "gpu/inputs.hpp"
#include "samples.hpp"

namespace benchmark {

inline constexpr double enough_seconds = 0.3;
/// A call that takes longer is timed once, since warming up would not show.
inline constexpr double long_seconds = 3;

/// An executable with random arguments. A result takes the place of the argument that it updates.
struct Call {
  Call(const tessera::Client& client, const tessera::Executable& executable, const Ranges& ranges)
      : loaded(client.load(executable)), results(executable.results().size()) {
    RandomInputs random;
    for (const tessera::NamedSpec& port : executable.parameters()) {
      const auto [least, limit] = ranges.at(arguments.size());
      arguments.push_back(client.put(random.next(port.spec.type(), least, limit), port.spec));
      if (port.aliases) results[*port.aliases] = arguments.back();
    }
  }

  void operator()() { loaded.execute(arguments, results).wait(); }

  tessera::LoadedExecutable loaded;
  std::vector<tessera::Array> arguments;
  std::vector<tessera::Array> results;
};

inline double median_seconds(Call& call) {
  const double first = seconds_of(std::ref(call));
  if (first > long_seconds) return first;
  call();
  std::vector<double> times;
  for (double total = 0; total < enough_seconds; total += times.back()) times.push_back(seconds_of(std::ref(call)));
  return median(times);
}

}  // namespace benchmark
