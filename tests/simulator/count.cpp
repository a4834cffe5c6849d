// Prints what one warm call of a program does on the simulated GPUs, with zeros for its arguments.

#include <CLI/CLI.hpp>

#include <tessera/tessera.hpp>

#include "simulator/warm_call.hpp"
#include "support/files.hpp"
#include "support/simulated.hpp"

namespace {

using namespace tessera;
using simulator::Counts;

struct Flags {
  std::string program;
  std::string platform = "cuda";
  std::vector<std::string> options;
  bool without_blas = false;
  bool runs_each = false;
  simulator::Settings settings{.counts = true, .sampled_blocks = 4};
};

Executable executable_of(const Flags& flags) {
  const std::string bytes = detail::read_file(flags.program);
  if (Executable::is_serialized(bytes)) return Executable::deserialize(bytes);
  CompileOptions options;
  for (const std::string& assignment : flags.options) options.set(assignment);
  const Computation program = import_stablehlo(bytes, flags.program);
  const Client client =
      Client::on(flags.platform, {.devices = program.devices(), .gpu = test::on_simulator(flags.platform)});
  return Compiler().compile(program, client.topology(), options);
}

simulator::Record record_of_call(const Flags& flags) {
  const Executable executable = executable_of(flags);
  GpuOptions gpu = test::on_simulator(flags.platform);
  if (flags.without_blas) gpu.libraries["blas"] = "";
  const Client client = Client::on(flags.platform, {.devices = executable.topology().devices(), .gpu = gpu});
  return simulator::record_of_warm_call(client, executable,
                                        [&](std::size_t n) { return client.zeros(executable.parameters()[n].spec); });
}

/// The launches of one kernel with one grid, added up.
struct Total {
  int launches = 0;
  Counts counts;
};

std::string text_of(simulator::Traffic traffic) {
  if (traffic.sectors == 0) return "0";
  return fmt::format("{} {:3.0f}%", traffic.sectors, 100 * traffic.used_share());
}

void print(const simulator::Record& record) {
  std::vector<Total> totals;
  for (const Counts& launch : record.counts) {
    auto total = std::find_if(totals.begin(), totals.end(), [&](const Total& any) {
      return any.counts.kernel == launch.kernel && any.counts.blocks == launch.blocks;
    });
    if (total == totals.end())
      total = totals.insert(total, {0, {launch.kernel, launch.gpu, launch.blocks, launch.threads}});
    ++total->launches;
    total->counts += launch;
  }
  constexpr const char* row = "{:10} {:>8} {:>9} {:>7} {:>13} {:>15} {:>15} {:>18} {:>18} {:>12}\n";
  fmt::print(row, "kernel", "launches", "blocks", "threads", "instructions", "tensor flops", "other flops",
             "sectors read, used", "written, used", "conflicts");
  for (const auto& [launches, counts] : totals)
    fmt::print(row, counts.kernel, launches, counts.blocks, counts.threads, counts.warp_instructions,
               counts.tensor_flops, counts.other_flops, text_of(counts.loads), text_of(counts.stores),
               counts.bank_conflicts);
  fmt::print("{} launches, {} driver calls, {} host waits, of which {} for the end of the call\n", record.launches,
             record.driver_calls, record.host_waits, record.host_waits - simulator::waits_within_call(record));
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  CLI::App app("Counts what one warm call does on the simulated GPUs. These are counts, not times.");
  app.add_option("PROGRAM", flags.program, "StableHLO text, or a saved executable")->required();
  app.add_option("--platform", flags.platform)->check(CLI::IsMember({"cuda", "hip"}));
  app.add_option("--option", flags.options, "A compile option, as KEY=VALUE")->allow_extra_args(false);
  app.add_option("--sample", flags.settings.sampled_blocks, "The blocks of each launch to run; 0 runs and checks all")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  app.add_option("--gpus", flags.settings.gpus)->check(CLI::Range(1, 256))->capture_default_str();
  app.add_option("--sm", flags.settings.cuda_processor, "NVIDIA's architecture")->capture_default_str();
  app.add_flag("--without-blas", flags.without_blas, "Run Tessera's own kernels instead of cuBLASLt");
  app.add_flag("--run-each", flags.runs_each, "Also run launches that repeat an earlier one");
  CLI11_PARSE(app, argc, argv);
  flags.settings.repeats_counts = flags.settings.sampled_blocks > 0 && !flags.runs_each;
  flags.settings.prints_faults = true;
  simulator::reset(flags.settings);
  print(record_of_call(flags));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
