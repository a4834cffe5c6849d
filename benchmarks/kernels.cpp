// Kernels beside what the machine can do, measured in turns in one run.

#include <dlfcn.h>

#include <thread>

#include <tessera/tessera.hpp>

#include "samples.hpp"

namespace {

using namespace tessera;
using namespace benchmark;

/// A compiled function of f32 arrays on one device, with its arguments.
class Call {
public:
  Call(const Client& client, const std::vector<Dims>& shapes, const std::function<Value(const Values&)>& function)
      : loaded_(client.load(Compiler().compile(build(shapes, function), client.topology()))) {
    for (const NamedSpec& port : loaded_.executable().parameters()) {
      std::vector<float> data(port.spec.type().elements());
      for (std::size_t n = 0; n < data.size(); ++n) data[n] = static_cast<float>(n * 7919 % 1000) / 500 - 1;
      arguments_.push_back(client.put(data, port.spec));
    }
    (*this)();
  }

  void operator()() { loaded_.execute(arguments_, results_).wait(); }

private:
  static Computation build(const std::vector<Dims>& shapes, const std::function<Value(const Values&)>& function) {
    const Builder builder;
    return builder.build(
        {function(detail::mapped(shapes, [&](const Dims& shape) { return builder.parameter("", {f32, shape}); }))});
  }

  LoadedExecutable loaded_;
  std::vector<Array> arguments_;
  std::vector<Array> results_{1};
};

void on_all_threads(std::int64_t threads, const std::function<void(std::int64_t)>& work) {
  std::vector<std::jthread> others;
  for (std::int64_t n = 1; n < threads; ++n) others.emplace_back(work, n);
  work(0);
}

constexpr std::int64_t peak_steps = 10'000'000;
constexpr int peak_chains = 12;

/// Independent chains of multiply-adds, enough to fill every pipe. Returns the flops.
template <int Bytes>
[[gnu::always_inline]] inline double multiply_adds() {
  typedef float Vector
      __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): g++ drops the attribute from an alias.
  const volatile float unknown = 0.5F;
  const Vector factor = Vector{} + unknown;
  Vector sums[peak_chains];  // NOLINT(modernize-avoid-c-arrays): and from a template argument.
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (std::int64_t step = 0; step < peak_steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  [[maybe_unused]] volatile float sink = 0;
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < Bytes / 4; ++lane) sink = sum[lane];
  }
  return 0.5 * peak_steps * peak_chains * Bytes;
}

#ifdef __x86_64__
[[gnu::target("avx512f,fma")]] double multiply_adds_v4() { return multiply_adds<64>(); }
[[gnu::target("avx2,fma")]] double multiply_adds_v3() { return multiply_adds<32>(); }
#endif

double peak_flops([[maybe_unused]] const std::string& processor) {
#ifdef __x86_64__
  if (processor == "x86-64-v4") return multiply_adds_v4();
  if (processor == "x86-64-v3") return multiply_adds_v3();
#endif
  return multiply_adds<16>();
}

void products(const Client& client) {
  constexpr int side = 1536;
  constexpr double flops = 2.0 * side * side * side;
  const std::string& processor = client.topology().target().processor;
  Call product(client, {{side, side}, {side, side}}, [](const Values& v) { return matmul(v[0], v[1]); });
  const double peak_work = peak_flops(processor) * static_cast<double>(client.threads());
  const std::vector<double> seconds = race(
      {[&] { on_all_threads(client.threads(), [&](std::int64_t) { peak_flops(processor); }); }, std::ref(product)}, 21);
  const double peak = peak_work / seconds[0];
  fmt::print("multiply-add peak       {:6.1f} GFLOP/s on {} threads of {}\n", peak / 1e9, client.threads(), processor);
  fmt::print("1536^3 f32 product      {:6.1f} GFLOP/s, {:.0f}% of the peak\n", flops / seconds[1] / 1e9,
             100 * flops / seconds[1] / peak);

  // Last, since its threads spin for a while after each call.
  using Gemm = void (*)(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*, int);
  void* openblas = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
  const auto gemm = reinterpret_cast<Gemm>(openblas != nullptr ? dlsym(openblas, "cblas_sgemm") : nullptr);
  if (gemm == nullptr) return fmt::print("OpenBLAS is not installed\n");
  constexpr int row_major = 101;
  constexpr int plain = 111;
  const std::vector<float> a(std::size_t{side} * side, 1);
  const std::vector<float> b(a.size(), 2);
  std::vector<float> c(a.size());
  const double theirs = race(
      {[&] { gemm(row_major, plain, plain, side, side, side, 1, a.data(), side, b.data(), side, 0, c.data(), side); }},
      21)[0];
  fmt::print("the same in OpenBLAS    {:6.1f} GFLOP/s, {:.0f}% of the peak\n", flops / theirs / 1e9,
             100 * flops / theirs / peak);
}

void rows(const Client& client) {
  const Dims shape{4096, 4096};
  const std::int64_t bytes = TensorType(f32, shape).bytes();
  Call softmax_call(client, {shape}, [](const Values& v) { return softmax(v[0]); });
  Call norm_call(client, {shape, {shape[1]}}, [](const Values& v) { return layer_norm(v[0]) * v[1]; });
  const Array from = client.zeros({{f32, shape}, {}});
  const Array to = client.zeros(from.spec());
  const auto copy = [&] {
    const std::int64_t share = bytes / client.threads();
    on_all_threads(client.threads(), [&](std::int64_t n) {
      std::memcpy(static_cast<char*>(to.shard_data(0)) + n * share, static_cast<char*>(from.shard_data(0)) + n * share,
                  share);
    });
  };
  const std::vector<double> seconds = race({copy, std::ref(softmax_call), std::ref(norm_call)}, 41);
  const auto rate = [&](std::size_t n) { return 2e-9 * static_cast<double>(bytes) / seconds[n]; };
  fmt::print("memcpy of 64 MiB        {:6.1f} GB/s, read and written\n", rate(0));
  fmt::print("softmax of its rows     {:6.1f} GB/s, {:.0f}% of memcpy\n", rate(1), 100 * rate(1) / rate(0));
  fmt::print("layer norm of its rows  {:6.1f} GB/s, {:.0f}% of memcpy\n", rate(2), 100 * rate(2) / rate(0));
}

void trivial_call(const Client& client) {
  constexpr int calls = 10'000;
  Call increment(client, {{4}}, [](const Values& v) { return v[0] + 1; });
  const double seconds = race({[&] {
                                for (int n = 0; n < calls; ++n) increment();
                              }},
                              21)[0];
  fmt::print("a trivial call          {:6.2f} us\n", seconds / calls * 1e6);
}

/// Over every 251st f32 whose result is a normal number, against the C library in f64.
void accuracy(const Client& client) {
  std::vector<float> inputs;
  for (std::uint64_t bits = 0; bits < std::uint64_t{1} << 32; bits += 251)
    inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  fmt::print("largest errors in ULP: ");
  for (const char* name : {"exponential", "exponential_minus_one", "log", "log_plus_one", "logistic", "tanh", "rsqrt",
                           "erf", "erfc", "sine", "cosine"}) {
    const detail::Fn fn = detail::find_fn(std::string("stablehlo.") + name)
                              .value_or(detail::find_fn(std::string("chlo.") + name).value_or(detail::Fn::abs));
    const Builder builder;
    const Executable executable = Compiler().compile(
        builder.build({detail::apply(fn, builder.parameter("x", {f32, {std::ssize(inputs)}}))}), client.topology());
    const std::vector<float> results =
        client.load(executable)(client.put(inputs, executable.parameter("x")))[0].to_vector<float>();
    double worst = 0;
    for (std::size_t n = 0; n < inputs.size(); ++n) {
      const double exact = detail::info(fn).real(inputs[n], 0);
      const double error = std::isnormal(static_cast<float>(exact))
                               ? std::abs(results[n] - exact) / std::ldexp(1, std::ilogb(exact) - 23)
                               : 0;
      worst = std::max(worst, std::isnan(error) ? HUGE_VAL : error);
    }
    fmt::print(" {} {:.1f}", name, worst);
  }
  fmt::print("\n");
}

}  // namespace

int main() {
  return run([] {
    const Client client = Client::host();
    for (const auto part : {rows, trivial_call, accuracy, products}) part(client);
    return 0;
  });
}
