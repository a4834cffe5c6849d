// Products of a few rows with large weights, beside a plain sum of as many bytes and beside calls of one row.

#include <tessera/tessera.hpp>

#include "samples.hpp"

namespace {

using namespace tessera;
using namespace benchmark;

constexpr std::int64_t outputs = 16384;
constexpr std::int64_t inputs = 8192;
constexpr std::array<std::int64_t, 7> row_counts{1, 2, 3, 4, 8, 13, 16};
constexpr int rounds = 9;

using Function = std::function<Values(const Builder&, const Values&)>;

/// A compiled function on one device, with its arguments.
class Call {
public:
  Call(const Client& client, std::vector<Array> arguments, const Function& function, const CompileOptions& options = {})
      : arguments_(std::move(arguments)),
        loaded_(client.load(Compiler().compile(build(function), client.topology(), options))),
        results(loaded_(arguments_)) {}

  void operator()() { loaded_.execute(arguments_, results).wait(); }

private:
  Computation build(const Function& function) const {
    const Builder builder;
    Values parameters;
    for (const Array& argument : arguments_) parameters.push_back(builder.parameter("", argument.spec()));
    const Values values = function(builder, parameters);
    return builder.build(std::vector<Result>(values.begin(), values.end()));
  }

  std::vector<Array> arguments_;
  LoadedExecutable loaded_;

public:
  std::vector<Array> results;
};

Array noise(const Client& client, const TensorType& type) {
  const Function draw = [&](const Builder& builder, const Values& /*none*/) {
    return Values{random_uniform(builder.full({u64, {2}}, 1), type, -1, 1).value};
  };
  return Call(client, {}, draw).results[0];
}

struct Format {
  std::int64_t bits = 16;
  bool are_outputs_first = true;  ///< In memory.

  /// Between the order in memory and that of `quantize`.
  Value stored(const Value& x) const { return are_outputs_first ? x : moved(x, 0, x.rank() - 1); }
  Value usual(const Value& x) const { return are_outputs_first ? x : moved(x, x.rank() - 1, 0); }
  bool is_quantized() const { return bits < 16; }

  static Value moved(const Value& x, std::int64_t from, std::int64_t to) {
    Dims order = detail::other_dims(x.rank(), {from});
    order.insert(order.begin() + to, from);
    return transpose(x, order);
  }
};

std::vector<Array> weights_in(const Client& client, const Format& format) {
  const Function convert = [&](const Builder& /*builder*/, const Values& x) {
    if (!format.is_quantized()) return Values{format.stored(x[0])};
    const auto [codes, scales] = quantize(x[0], {.bits = format.bits});
    return Values{format.stored(codes), format.stored(scales)};
  };
  return Call(client, {noise(client, {bf16, {outputs, inputs}})}, convert).results;
}

void measure(const Client& client, const Format& format, const std::string& activations) {
  const std::vector<Array> weights = weights_in(client, format);
  const Function product = [&](const Builder& /*builder*/, const Values& x) {
    if (!format.is_quantized()) return Values{einsum("ri,oi->ro", x.back(), format.usual(x[0]), f32)};
    return Values{quantized_matmul(x.back(), format.usual(x[0]), format.usual(x[1]), {.bits = format.bits})};
  };
  std::int64_t bytes = 0;
  for (const Array& part : weights) bytes += part.spec().type().bytes();

  const CompileOptions options = CompileOptions().set("activations=" + activations);
  std::vector<std::function<void()>> calls;
  for (const std::int64_t rows : row_counts) {
    std::vector<Array> arguments = weights;
    arguments.push_back(noise(client, {f32, {rows, inputs}}));
    calls.emplace_back(Call(client, arguments, product, options));
  }
  const Function read = [](const Builder& /*builder*/, const Values& x) { return Values{sum(x[0], {1})}; };
  calls.emplace_back(Call(client, {noise(client, {f32, {outputs, bytes / outputs / 4}})}, read));

  const std::vector<double> seconds = race(calls, rounds);
  fmt::print("{:4}  {:13} {:11} {:7.2f} {:6.0f}%  ", format.bits,
             format.are_outputs_first ? "outputs first" : "inputs first", activations, seconds[0] * 1e3,
             100 * seconds.back() / seconds[0]);
  for (std::size_t n = 1; n < row_counts.size(); ++n) fmt::print(" {:5.2f}", seconds[n] / seconds[0]);
  fmt::print("\n");
}

}  // namespace

int main() {
  return run([] {
    const Client client = Client::host();
    fmt::print("{} x {} weights on {} threads of {}\n", outputs, inputs, client.threads(),
               client.topology().target().processor);
    fmt::print("{:31} one row          times as long for so many rows\n", "");
    fmt::print("bits  order         activations      ms  of a sum");
    for (std::size_t n = 1; n < row_counts.size(); ++n) fmt::print(" {:5}", row_counts[n]);
    fmt::print("\n");
    for (const bool are_outputs_first : {true, false}) {
      measure(client, {16, are_outputs_first}, "exact");
      for (const std::int64_t bits : {8, 4}) {
        for (const char* activations : {"exact", "int8"}) measure(client, {bits, are_outputs_first}, activations);
      }
    }
    return 0;
  });
}
