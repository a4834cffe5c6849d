#include "gpu/counts.hpp"

#include "simulator/warm_call.hpp"
#include "support/simulated.hpp"

namespace benchmark {

Counted count(const tessera::Computation& program, const Ranges& ranges, const tessera::CompileOptions& options,
              const Sampling& sampling) {
  using namespace tessera;
  constexpr std::int64_t most_drawn_bytes = 64 << 10;  // A sampling simulator skips longer copies.
  Counted counted{.gpus = program.devices()};
  simulator::reset({.gpus = static_cast<int>(counted.gpus),
                    .cuda_processor = sampling.processor,
                    .counts = true,
                    .sampled_blocks = sampling.blocks,
                    .repeats_counts = true,
                    .prints_faults = true});
  const Client client =
      Client::on(sampling.platform, {.devices = counted.gpus, .gpu = test::on_simulator(sampling.platform)});
  const Executable executable = Compiler().compile(program, client.topology(), options);
  RandomInputs random;
  counted.record = simulator::record_of_warm_call(client, executable, [&](std::size_t n) {
    const ArraySpec& spec = executable.parameters()[n].spec;
    if (ranges.empty() || spec.type().bytes() > most_drawn_bytes) return client.zeros(spec);
    return client.put(random.next(spec.type(), ranges[n].first, ranges[n].second), spec);
  });

  for (const simulator::Counts& launch : counted.record.counts) counted.total += launch;
  counted.temp_bytes = executable.figures().temp_bytes;
  for (const KernelInfo& kernel : executable.kernels()) {
    if (kernel.properties.contains("spill_bytes"))
      counted.spill_bytes = std::max(counted.spill_bytes.value_or(0), kernel.properties.at("spill_bytes"));
  }
  return counted;
}

}  // namespace benchmark
