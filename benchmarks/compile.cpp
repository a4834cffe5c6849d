// How compile time grows with threads, devices and ops: compile [PROGRAM.mlir]

#include <malloc.h>
#include <sys/wait.h>

#include <fstream>
#include <numeric>

#include <tessera/tessera.hpp>

#include "../examples/transformer.hpp"
#include "samples.hpp"

namespace {

using namespace tessera;
using namespace benchmark;

Topology machine(std::int64_t devices) { return Client::host({.devices = devices}).topology(); }

void with_threads(const Compiler& compiler, const Computation& program) {
  std::array<std::vector<double>, 2> seconds;
  for (int round = 0; round < 7; ++round) {
    for (const std::int64_t threads : {1, 2}) {
      const auto note = [&](const PassTime& time) {
        if (time.pass == "generate-code") seconds[threads - 1].push_back(time.seconds);
      };
      compiler.compile(program, machine(program.devices()), {.threads = threads, .on_pass = note});
    }
  }
  fmt::print("code for {}: {:.0f} ms on one thread, {:.0f} ms on two, {:.2f} times as fast\n", program.name(),
             median(seconds[0]) * 1e3, median(seconds[1]) * 1e3, median(seconds[0]) / median(seconds[1]));
}

void with_devices(const Compiler& compiler) {
  const auto on = [&](std::int64_t data, std::int64_t model) -> std::function<void()> {
    const Computation block = example::transformer_block({{"data", data}, {"model", model}},
                                                         {.batch = 512, .sequence = 1024, .width = 8192, .heads = 64});
    return [&compiler, block, topology = Topology(machine(1).target(), {data * model / 8, 8})] {
      compiler.compile(block, topology);
    };
  };
  const std::vector<double> seconds = race({on(2, 4), on(64, 64)}, 7);
  fmt::print("a transformer block: {:.0f} ms for 8 devices, {:.0f} ms for 4096, {:.2f} times as long\n",
             seconds[0] * 1e3, seconds[1] * 1e3, seconds[1] / seconds[0]);
}

/// Layers of ten ops each, with a product, a reduction across devices and a weight of their own.
Computation layers(std::int64_t ops) {
  const Mesh mesh{{"x", 2}, {"y", 2}};
  const Builder builder{"layers"};
  Value x = builder.parameter("x", {f32, {64, 64}}, mesh.shard("x", "y"));
  for (std::int64_t layer = 0; layer < ops / 10; ++layer) {
    const Value hidden =
        tanh(matmul(x, builder.parameter(fmt::format("w{}", layer), {f32, {64, 64}}, mesh.shard(whole, "y"))));
    x = x + hidden - max(hidden * hidden, {1}, keep_dims);
  }
  return builder.build({x});
}

/// Elementwise ops that all fuse into one loop.
Computation chain(std::int64_t ops) {
  const Builder builder{"chain"};
  const Value y = builder.parameter("y", {f32, {256, 256}});
  Value x = builder.parameter("x", y.type());
  for (std::int64_t n = 0; n < ops / 4; ++n) x = tanh(x * (1 + 1e-3 * static_cast<double>(n)) + y) - x;
  return builder.build({x});
}

struct Cost {
  double seconds = 0;
  double bytes = 0;
};

/// A line of this process's status, in bytes.
double memory(const std::string& key) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kibibytes;
  }
  return 1024 * kibibytes;
}

/// In a process of its own, so that its peak memory can be told.
Cost cost_of(const std::function<Computation()>& build) {
  const Compiler compiler;
  compiler.compile(layers(10), machine(4));
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  Cost cost;
  if (child == 0) {
    compiler.compile(layers(10), machine(4));
    malloc_trim(0);
    const double before = memory("VmRSS:");
    std::ofstream("/proc/self/clear_refs") << 5;  // Forgets the peak so far.
    const Computation program = build();
    cost.seconds = seconds_of([&] { compiler.compile(program, machine(4)); });
    cost.bytes = memory("VmHWM:") - before;
    _exit(write(ends[1], &cost, sizeof cost) > 0 ? 0 : 1);
  }
  close(ends[1]);
  const bool told = child > 0 && read(ends[0], &cost, sizeof cost) == sizeof cost;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  if (!told) throw Error("the process that measures a compilation failed");
  return cost;
}

/// A sum with `megabytes` of constants, in ten arrays.
Computation constants(std::int64_t megabytes) {
  const Builder builder{"constants"};
  const std::int64_t count = megabytes * 25'000;
  Value x = builder.parameter("x", {f32, {count}}, Mesh{{"x", 4}}.shard("x"));
  for (int n = 0; n < 10; ++n) {
    std::vector<float> ramp(count);
    std::iota(ramp.begin(), ramp.end(), static_cast<float>(n));
    x = x + builder.constant(ramp);
  }
  return builder.build({x});
}

/// The sizes take turns, and the medians count, since a shared machine's speed changes from second to second.
void with_size(Computation (*build)(std::int64_t), const Dims& sizes, std::string_view unit) {
  constexpr int rounds = 7;
  std::vector<std::vector<double>> seconds(sizes.size());
  std::vector<std::vector<double>> bytes(sizes.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t n = 0; n < sizes.size(); ++n) {
      show_progress(fmt::format("{} {}, round {} of {}", sizes[n], unit, round + 1, rounds));
      const Cost cost = cost_of([&] { return build(sizes[n]); });
      seconds[n].push_back(cost.seconds);
      bytes[n].push_back(cost.bytes);
    }
  }
  show_progress("");
  for (std::size_t n = 0; n < sizes.size(); ++n) {
    fmt::print("{} {}: {:.0f} ms, {:.1f} MB{}\n", sizes[n], unit, median(seconds[n]) * 1e3, median(bytes[n]) / 1e6,
               n == 0
                   ? ""
                   : fmt::format("; {:.1f} and {:.1f} times the line above",
                                 median(seconds[n]) / median(seconds[n - 1]), median(bytes[n]) / median(bytes[n - 1])));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return run([&] {
    const Compiler compiler;
    std::ifstream file(argc > 1 ? argv[1] : "");
    if (argc > 1 && !file) throw Error("cannot read {}; the only argument is a StableHLO program", argv[1]);
    with_size(layers, {1'000, 10'000, 100'000}, "ops");
    with_size(chain, {200, 2000}, "fused ops");
    with_size(constants, {20, 200}, "MB of constants");
    with_threads(compiler, argc > 1
                               ? import_stablehlo(std::string(std::istreambuf_iterator(file), {}), argv[1])
                               : example::transformer_block({{"data", 2}, {"model", 4}},
                                                            {.batch = 4, .sequence = 512, .width = 512, .heads = 8}));
    with_devices(compiler);
    return 0;
  });
}
