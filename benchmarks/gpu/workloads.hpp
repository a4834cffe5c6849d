#pragma once

// Programs that show how good a compiler's GPU code is. peer.py has each of them in JAX.

#include <tessera/tessera.hpp>

#include "gpu/inputs.hpp"

namespace benchmark {

enum class Size : std::uint8_t {
  small,    ///< For a simulator or a sanitizer.
  checked,  ///< The full size, but with so few layers that a CPU can repeat it in seconds.
  full
};

/// A program that is being built, with the range of each argument's random elements.
class Draft {
public:
  explicit Draft(Size size) : size_(size) {}

  /// The extent that fits its size.
  std::int64_t pick(std::int64_t full, std::int64_t small) const { return size_ == Size::small ? small : full; }
  std::int64_t layers(std::int64_t full) const { return size_ == Size::full ? full : 2; }

  /// Its elements are from `least` up to, but without, `limit`.
  tessera::Value input(std::string name, const tessera::TensorType& type, double least = -1, double limit = 1,
                       tessera::Placement placement = {}) {
    ranges.emplace_back(least, limit);
    return builder.parameter(std::move(name), type, std::move(placement));
  }

  tessera::Builder builder;
  Ranges ranges;

private:
  Size size_;
};

/// The values of an option for tiles among which a GPU should choose.
struct Tuning {
  std::string option;
  std::vector<std::string> candidates;
};

/// What its counts must show, beside what all must.
enum class Demand : std::uint8_t {
  none,
  tensor_cores,
  quiet_decoding,
  model,    ///< A program from a file: it must use tensor cores, and may look things up and spill a little.
  lookups,  ///< Less than all must: one kernel reads at random places, and may use little of its sectors.
};

struct Workload {
  std::string name;
  std::string title;  ///< At its full size.
  /// How far an element may be from the CPU's, as a fraction of that or of the result's root mean square.
  double tolerance = 0;
  std::function<tessera::Values(Draft&)> build;
  Demand demand = Demand::none;
  Tuning tuning{};
  bool is_bundled = true;  ///< It runs on one GPU, and a CPU can check it.
};

std::vector<Workload> workloads();

struct LlamaStep {
  std::int64_t batch = 1;
  bool is_prefill = false;   ///< It fills the whole cache. Otherwise it adds one token.
  bool loops = false;        ///< Over layers whose weights and caches are stacked.
  std::int64_t devices = 1;  ///< They share the heads and the hidden features.
};
inline constexpr std::int64_t llama_layers = 32;

tessera::Values llama_8b(Draft& draft, LlamaStep step);

}  // namespace benchmark
