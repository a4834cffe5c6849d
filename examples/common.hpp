#pragma once

// What the examples share: test data, and a check.

#include <random>

#include <tessera/runtime.hpp>

namespace example {

/// Seeded, with mean 0.
inline std::vector<float> normal(std::int64_t count, float deviation, unsigned seed) {
  std::mt19937 bits(seed);
  std::normal_distribution<float> draw(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = draw(bits);
  return values;
}

/// Throws unless both agree to `tolerance`.
inline void check(const char* what, const std::vector<float>& got, const std::vector<float>& expected,
                  float tolerance = 1e-4F) {
  float worst = got.size() == expected.size() ? 0 : HUGE_VALF;
  for (std::size_t n = 0; n < got.size() && worst <= tolerance; ++n) {
    const float error = std::abs(got[n] - expected[n]) / (1 + std::abs(expected[n]));
    if (!(error <= worst)) worst = error;
  }
  if (!(worst <= tolerance)) throw tessera::Error("{}: an error of {}", what, worst);
  fmt::print("{}: agrees, with a largest error of {:.1e}\n", what, worst);
}

/// The exit status of `example`.
inline int run(const std::function<void()>& example) {
  try {
    example();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace example
