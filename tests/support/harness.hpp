#pragma once

#include <random>

#include <tessera/compiler/target.hpp>
#include <tessera/reshard/plan.hpp>
#include <tessera/tessera.hpp>

#include "support/interpret.hpp"

namespace tessera::test {

using detail::Tensor;
using detail::Tensors;

/// Seeded choices that are the same with every standard library.
class Random {
public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}

  /// From `least` to `most`, both included.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(bits_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return among(std::vector(choices));
  }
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

/// Its parameters are x0, x1 and so on.
inline Computation program_of(const std::vector<TensorType>& types, const Body& function) {
  const Builder builder;
  Values parameters;
  for (const TensorType& type : types)
    parameters.push_back(builder.parameter(fmt::format("x{}", parameters.size()), type));
  const Values results = function(parameters);
  return builder.build({results.begin(), results.end()});
}

/// With `irregular`, it may have offsets, halos and unreduced axes.
Sharding random_sharding(const Mesh& mesh, const Dims& shape, Random& random, bool irregular = false);

Array put(const Client& client, const Tensor& tensor, const ArraySpec& spec);
Tensor read(const Array& array);
/// Describes the first element of any local shard or halo that is not what `expected` says, or returns nothing.
std::string difference(const Client& client, Array array, const Tensor& expected, double tolerance = 0);

struct Outcome {
  Client client;
  Executable executable;
  std::vector<Array> results;
  std::int64_t bytes_moved = 0;
};

/// A built-in back end, behind which a test can change or watch things.
class WrappedTarget : public Target {
public:
  explicit WrappedTarget(const TargetDescription& description, std::optional<ProcessorTraits> traits = {})
      : inner_(make_target(description)), traits_(traits.value_or(inner_->traits())) {}

  ProcessorTraits traits() const override { return traits_; }
  void configure(llvm::Module& module) const override { inner_->configure(module); }
  void optimize(llvm::Module& module) const override { inner_->optimize(module); }
  std::string emit(llvm::Module& module, Output output) const override { return inner_->emit(module, output); }
  bool can_link() const override { return inner_->can_link(); }
  std::string link(std::span<const std::string> objects) const override { return inner_->link(objects); }

private:
  std::unique_ptr<Target> inner_;
  ProcessorTraits traits_;
};

/// Where programs run. It keeps its clients.
class Machine {
public:
  explicit Machine(std::string platform = "host", ClientOptions options = {})
      : platform_(std::move(platform)), options_(std::move(options)) {}

  /// A client with at least so many devices, spread over the cluster if there is one.
  const Client& with(std::int64_t devices);
  /// After a fault, a GPU runs nothing until all its clients are gone.
  void restart() {
    if (!options_.cluster) clients_.clear();
  }

private:
  std::string platform_;
  ClientOptions options_;
  std::map<std::int64_t, Client> clients_;
};

struct Setup {
  CompileOptions options;
  double tolerance = 0;
  LoadOptions kernels;
  /// With other traits, small programs meet the tiling of large ones and of other processors.
  std::optional<ProcessorTraits> traits;
  Machine* machine = nullptr;  ///< The host if null.
};

/// Compiles and runs once.
Outcome run(const Computation& computation, const Tensors& arguments, const Setup& setup = {});
/// Describes the results that are not as `expected`, or returns nothing.
std::string disagreement(const Outcome& outcome, const Tensors& expected, double tolerance);

using Numbers = std::vector<double>;

/// Compiles and runs once on row-major `arguments`, of which a single number fills its array.
std::vector<Numbers> numbers_from(const Computation& computation, const std::vector<Numbers>& arguments = {},
                                  const Setup& setup = {});
/// Likewise, as text in which NaN equals itself and zero has no sign: `1 2 inf | nan`.
std::string text_from(const Computation& computation, const std::vector<Numbers>& arguments = {},
                      const Setup& setup = {});

/// Where the compiled program and the interpreter disagree, or nothing.
std::string disagreement(const Computation& computation, const Tensors& arguments, const Setup& setup = {});

/// Small integers. With `Extremes::yes` some are infinities and NaNs, or the least and the greatest of an integer type.
enum class Extremes : std::uint8_t { no, yes };
Tensors arguments_for(const Computation& computation, std::uint64_t seed = 1, Extremes extremes = Extremes::no);

/// Runs `plan` on small integers. Describes the first thing that comes out wrong, or returns nothing.
std::string reshard_fault(const Client& client, const ReshardPlan& plan);

/// A problem with random meshes, layouts and irregular shardings, on up to 8 devices.
ReshardProblem random_problem(Random& random);

}  // namespace tessera::test
