#include "support/differences.hpp"

#include "support/generator.hpp"

namespace tessera::test {
namespace {

using namespace detail;

constexpr double tolerance = 1e-6;  ///< Of the sum of the sizes of a slope's terms, and of the loss.

Tensor random_reals(const TensorType& type, Random& random) {
  constexpr int64_t steps = int64_t{1} << 50;
  return make_tensor(
      type, [&](const Dims&) { return from_double(f64, static_cast<double>(random.between(-steps, steps)) / steps); });
}

double loss_at(const Computation& loss, Tensors arguments, int64_t moved, const Tensor& direction, double distance) {
  for (std::size_t n = 0; n < direction.elements.size(); ++n) {
    Bits& element = arguments[moved].elements[n];
    element = from_double(f64, to_double(f64, element) + distance * to_double(f64, direction.elements[n]));
  }
  return to_double(f64, interpret(loss.program(), arguments)[0].elements[0]);
}

Tensor whole_of(const Client& client, const Array& array) {
  if (!client.cluster()) return read(array);
  return read(client.reshard(array, Mesh{{"all", client.topology().devices()}}.shard()));
}

/// With a tenth less of temporaries, if the compiler can do with that, it must give the same.
std::string fault_in_less_memory(const Computation& program, const Tensors& arguments, Setup setup, const Outcome& free,
                                 const Tensors& expected) {
  setup.options.device_memory = free.executable.device_bytes() - free.executable.figures().temp_bytes / 10;
  try {
    const std::string fault = disagreement(run(program, arguments, setup), expected, tolerance);
    return fault.empty() ? "" : "under device_memory: " + fault;
  } catch (const ProgramError& error) {
    if (std::string_view(error.what()).find("over the device_memory") == std::string_view::npos) throw;
    return "";
  }
}

}  // namespace

std::string gradient_fault(const Computation& loss, std::uint64_t seed, const Setup& setup) {
  Random random(seed);
  Tensors arguments = arguments_for(loss, seed);
  Dims floats;
  for (int64_t n = 0; n < std::ssize(arguments); ++n) {
    if (arguments[n].type.dtype() != f64) continue;
    arguments[n] = random_reals(arguments[n].type, random);
    floats.push_back(n);
  }
  const Computation both = gradient(loss, floats);
  const Outcome outcome = run(both, arguments, setup);
  const Tensors results = mapped(outcome.results, [&](const Array& array) { return whole_of(outcome.client, array); });
  const double value = to_double(f64, results[0].elements[0]);
  const double expected = loss_at(loss, arguments, 0, {}, 0);
  if (!(std::abs(value - expected) <= tolerance * (1 + std::abs(expected))))
    return fmt::format("the loss is {}, not {}", value, expected);

  for (std::size_t n = 0; n < floats.size(); ++n) {
    const Sharding& own = outcome.executable.parameters()[floats[n]].spec.sharding();
    if (const Sharding& given = outcome.results[n + 1].spec().sharding(); !given.equivalent(own))
      return fmt::format("the gradient of parameter {} is sharded {}, not {}", floats[n], given, own);
    const Tensor direction = random_reals(arguments[floats[n]].type, random);
    double slope = 0;
    double size = 1 + std::abs(value);
    for (std::size_t k = 0; k < direction.elements.size(); ++k) {
      const double term = to_double(f64, results[n + 1].elements[k]) * to_double(f64, direction.elements[k]);
      slope += term;
      size += std::abs(term);
    }
    // A long step may cross a kink, and a short one loses digits.
    double measured = 0;
    const auto agrees = [&](double step) {
      measured = (loss_at(loss, arguments, floats[n], direction, step) -
                  loss_at(loss, arguments, floats[n], direction, -step)) /
                 (2 * step);
      return std::isfinite(slope) && std::abs(measured - slope) <= tolerance * size;
    };
    if (!agrees(1e-6) && !agrees(1e-8))
      return fmt::format("along parameter {}, the slope is {}, but differences give {}", floats[n], slope, measured);
  }
  if (std::string fault = fault_in_less_memory(both, arguments, setup, outcome, results); !fault.empty()) return fault;
  const bool reads_back =
      interpret(import_stablehlo(both.to_string()).program(), arguments) == interpret(both.program(), arguments);
  return reads_back ? "" : fmt::format("this gradient means something else when it is read back:\n{}", both);
}

std::string check_generated_gradient(std::uint64_t seed, Machine& machine) {
  return shortest_fault(seed, [&](int ops) -> std::string {
    std::string text;
    try {
      const Computation loss = generate_program(seed, ops, Arithmetic::smooth);
      text = loss.to_string();
      const std::string fault = gradient_fault(loss, seed, {.machine = &machine});
      return fault.empty() ? "" : fmt::format("{}\n{}", fault, text);
    } catch (const std::exception& error) {
      machine.restart();
      return fmt::format("{}\n{}", error.what(), text);
    }
  });
}

}  // namespace tessera::test
