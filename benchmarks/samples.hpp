#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <functional>
#include <vector>

namespace benchmark {

inline double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  return samples.at(std::lround(fraction * static_cast<double>(samples.size() - 1)));
}

inline double median(const std::vector<double>& samples) { return quantile(samples, 0.5); }

inline double geomean(const std::vector<double>& ratios) {
  double logs = 0;
  for (const double ratio : ratios) logs += std::log(ratio);
  return std::exp(logs / static_cast<double>(ratios.size()));
}

inline double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median seconds of each action. They take turns, so that a noisy moment hits all alike.
inline std::vector<double> race(const std::vector<std::function<void()>>& actions, int rounds) {
  std::vector<std::vector<double>> samples(actions.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t n = 0; n < actions.size(); ++n) samples[n].push_back(seconds_of(actions[n]));
  }
  std::vector<double> medians(samples.size());
  std::transform(samples.begin(), samples.end(), medians.begin(), median);
  return medians;
}

/// On a terminal only. An empty line clears it.
inline void show_progress(std::string_view line) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", line);
}

inline std::string size_text(std::int64_t bytes) {
  const int shift = bytes >= 1 << 20 ? 20 : bytes >= 1 << 10 ? 10 : 0;
  return fmt::format("{:.4g} {}", std::ldexp(bytes, -shift), shift == 20 ? "MiB" : shift == 10 ? "KiB" : "B");
}

inline void save(const std::string& path, const std::string& bytes) {
  if (!(std::ofstream(path) << bytes << std::flush)) throw std::runtime_error("cannot write " + path);
}

/// The exit status of `work`.
inline int run(const std::function<int()>& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace benchmark
