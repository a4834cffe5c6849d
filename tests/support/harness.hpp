#pragma once

#include <random>
#include <tessera/tessera.hpp>

#include "passes/interpret.hpp"

namespace tessera::test {

using detail::Tensor;
using detail::Tensors;

/// Seeded choices that are the same with every standard library.
class Random {
public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}

  /// From `least` to `most`, both included.
  std::int64_t between(std::int64_t least, std::int64_t most) { return least + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(most - least + 1)); }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  template <class T>
  T among(const std::vector<T>& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  template <class T>
  T among(std::initializer_list<T> choices) { return among(std::vector(choices)); }
  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (std::int64_t n = std::ssize(items) - 1; n > 0; --n) std::swap(items[n], items[between(0, n)]);
    return items;
  }

private:
  std::mt19937_64 bits_;
};

/// Small whole numbers, so that sums are exact in any order.
Tensor small_integers(const TensorType& type, Random& random);
Tensor tensor_of(const TensorType& type, const std::vector<double>& values);

/// With `irregular`, it may have offsets, halos and unreduced axes.
Sharding random_sharding(const Mesh& mesh, const Dims& shape, Random& random, bool irregular = false);

Array put(const Client& client, const Tensor& tensor, const ArraySpec& spec);
Tensor read(const Array& array);
/// Describes the first element of any shard or halo that is not what `expected` says, or returns nothing.
std::string difference(const Array& array, const Tensor& expected, double tolerance = 0);

struct Outcome {
  Executable executable;
  std::vector<Array> results;
  std::int64_t bytes_moved = 0;
};

/// Compiles for this machine, or for the processor of `target`, and runs once.
Outcome run(const Computation& computation, const Tensors& arguments, CompileOptions options = {}, const LoadOptions& kernels = {}, const std::string& target = "");

/// Where the compiled program and the interpreter disagree, or nothing.
std::string disagreement(const Computation& computation, const Tensors& arguments, const CompileOptions& options = {}, double tolerance = 0, const std::string& target = "");
Tensors arguments_for(const Computation& computation, std::uint64_t seed = 1);

}  // namespace tessera::test
