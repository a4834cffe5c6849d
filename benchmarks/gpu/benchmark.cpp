// Prints, for each workload at its real size, what the simulator counts or what a GPU takes.

#include <CLI/CLI.hpp>

#include <filesystem>

#include "gpu/call.hpp"
#include "gpu/counts.hpp"
#include "simulator/warm_call.hpp"
#include "support/files.hpp"

namespace benchmark {
namespace {

using namespace tessera;

// The targets.
constexpr std::int64_t large_kernel_bytes = 4 << 20;
constexpr std::int64_t least_blocks = 132;
constexpr double least_sector_use = 0.8;
constexpr double least_tensor_share = 0.95;
constexpr std::int64_t most_launches_of_layer = 10;
constexpr std::int64_t most_launches_of_split_layer = 14;
constexpr std::int64_t most_driver_calls = 10;
constexpr std::int64_t most_decoding_bytes = 64 << 20;
/// On an H100, one kernel for the gradients of keys and values that spills 40 bytes beats two that spill none.
constexpr std::int64_t most_spill_bytes_of_model = 64;

struct Flags {
  std::vector<std::string> names;
  std::vector<std::string> programs;
  std::vector<std::string> options;
  std::string triton;
  std::string hardware;
  Sampling sampling;
  bool lists_kernels = false;
};

struct Row {
  std::string title;
  Computation program;
  Ranges ranges;
  Demand demand = Demand::none;
};

Row row_of(const Workload& workload) {
  Draft draft(Size::full);
  const Values results = workload.build(draft);
  return {workload.title, draft.builder.build({results.begin(), results.end()}), draft.ranges, workload.demand};
}

/// The worst among the kernels that touch much memory. The library's are not known.
struct LargeKernels {
  explicit LargeKernels(const simulator::Record& record) {
    for (const simulator::Counts& launch : record.counts) {
      if (launch.kernel == "cuBLASLt" || launch.loads.bytes + launch.stores.bytes <= large_kernel_bytes) continue;
      fewest_blocks = std::min(fewest_blocks.value_or(launch.blocks), launch.blocks);
      if (launch.loads.sectors == 0) continue;
      sector_use = std::min(sector_use, launch.loads.used_share());
      if (launch.loads.used_share() < least_sector_use) wasteful.insert(launch.kernel);
    }
  }

  std::optional<std::int64_t> fewest_blocks;
  double sector_use = 1;
  std::set<std::string> wasteful;
};

double tensor_share(const simulator::Counts& counts) {
  return static_cast<double>(counts.tensor_flops) /
         std::max(static_cast<double>(counts.tensor_flops + counts.other_flops), 1.0);
}

void check_targets(const Row& row, const Counted& counted, bool has_graphs, Misses& misses) {
  const auto expect = [&](bool holds, const char* what) {
    if (!holds) misses.push_back(fmt::format("{}: {}", row.title, what));
  };
  const simulator::Record& record = counted.record;
  const LargeKernels large(record);
  expect(large.fewest_blocks.value_or(least_blocks) >= least_blocks, "a large kernel has too few blocks");
  const bool is_model = row.demand == Demand::model;
  expect(large.wasteful.size() <= (row.demand == Demand::lookups || is_model ? 1 : 0),
         "a large kernel uses too little of its sectors");
  expect(counted.spill_bytes.value_or(0) <= (is_model ? most_spill_bytes_of_model : 0), "a kernel spills");
  if (row.demand == Demand::tensor_cores || is_model)
    expect(tensor_share(counted.total) > least_tensor_share, "too little on tensor cores");
  if (row.demand != Demand::quiet_decoding) return;
  const std::int64_t of_layer = counted.gpus > 1 ? most_launches_of_split_layer : most_launches_of_layer;
  expect(record.launches <= of_layer * llama_layers * counted.gpus, "too many launches");
  expect(!has_graphs || record.driver_calls <= most_driver_calls * counted.gpus, "too many driver calls");
  expect(simulator::waits_within_call(record) == 0, "the host waits");
  expect(counted.temp_bytes < most_decoding_bytes, "too many temporaries");
}

void list_kernels(const simulator::Record& record) {
  std::set<std::pair<std::string, std::int64_t>> listed;
  for (const simulator::Counts& launch : record.counts) {
    if (!listed.emplace(launch.kernel, launch.blocks).second) continue;
    fmt::print("    {}: {} blocks, {} instructions, {} sectors read, {:.0f}% used, {} conflicts\n", launch.kernel,
               launch.blocks, launch.warp_instructions, launch.loads.sectors, 100 * launch.loads.used_share(),
               launch.bank_conflicts);
  }
}

void print_counts(const Row& row, const CompileOptions& options, const Flags& flags, Misses& misses) {
  const Counted counted = count(row.program, row.ranges, options, flags.sampling);
  const auto& [record, total, gpus, temp_bytes, spill_bytes] = counted;
  const LargeKernels large(record);
  const auto millions = [&](std::int64_t all) {
    return static_cast<double>(all) / 1e6 / static_cast<double>(counted.gpus);
  };
  fmt::print("| {} | {} | {} | {} | {} | {:.1f} | {:.1f} | {:.1f}% | {} | {:.0f}% | {} |\n", row.title,
             record.launches / gpus, detail::ceil_div(record.driver_calls, gpus), simulator::waits_within_call(record),
             detail::ceil_div(temp_bytes, 1 << 20), millions(total.warp_instructions),
             millions(total.loads.sectors + total.stores.sectors), 100 * tensor_share(total),
             large.fewest_blocks ? fmt::to_string(*large.fewest_blocks) : "", 100 * large.sector_use,
             spill_bytes ? fmt::to_string(*spill_bytes) : "");
  if (flags.lists_kernels) list_kernels(record);
  check_targets(row, counted, flags.sampling.platform == "cuda", misses);
}

void print_time(const Row& row, const CompileOptions& options, const std::string& platform) {
  const Client client = Client::on(platform, {.devices = row.program.devices()});
  const Ranges any(row.program.parameters().size(), {0, 1});
  Call call(client, Compiler().compile(row.program, client.topology(), options), row.ranges.empty() ? any : row.ranges);
  fmt::print("| {} | {:.3f} |\n", row.title, 1e3 * median_seconds(call));
}

int run_all(const Flags& flags) {
  CompileOptions options;
  for (const std::string& assignment : flags.options) options.set(assignment);
  if (flags.hardware.empty()) {
    fmt::print(
        "Counts on the simulator, not times, of one warm call for each GPU. Large kernels touch over 4 MiB.\n\n"
        "| Program | Launches | Driver calls | Host waits | Temporaries, MiB | Instructions, millions | Sectors, "
        "millions "
        "| Flops on tensor cores | Fewest blocks of a large kernel | Its least use of sectors | Spills |\n"
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: |\n");
  } else {
    fmt::print("| Program | Median, ms |\n| --- | ---: |\n");
  }

  Misses misses;
  const auto print = [&](const Row& row) {
    if (flags.hardware.empty()) print_counts(row, options, flags, misses);
    else print_time(row, options, flags.hardware);
    std::fflush(stdout);
  };
  for (const Workload& workload : workloads()) {
    if (flags.names.empty() || detail::contains(flags.names, workload.name)) print(row_of(workload));
  }
  for (const std::string& file : flags.programs)
    print({std::filesystem::path(file).stem(), import_stablehlo(detail::read_file(file), file), {}, Demand::model});
  if (!flags.triton.empty()) compare_with_triton(flags.triton, misses);

  for (const std::string& miss : misses) fmt::print("\nMissed: {}", miss);
  if (flags.hardware.empty()) fmt::print("\n{} targets missed\n", misses.size());
  return misses.empty() ? 0 : 1;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) {
  using namespace benchmark;
  return run([&] {
    Flags flags;
    CLI::App app("Counts the GPU workloads on the simulator and fails if they miss a target, or times them on a GPU.");
    std::vector<std::string> names = tessera::detail::mapped(workloads(), &Workload::name);
    names.emplace_back("none");
    app.add_option("WORKLOAD", flags.names, "By default all")->check(CLI::IsMember(names));
    app.add_option("--program", flags.programs, "A model in StableHLO, to be counted too")->allow_extra_args(false);
    app.add_option("--triton", flags.triton, "A folder with Triton's PTX and its launches.json, to compare with");
    app.add_option("--option", flags.options, "A compile option, as KEY=VALUE")->allow_extra_args(false);
    app.add_option("--platform", flags.sampling.platform, "To simulate")->check(CLI::IsMember({"cuda", "hip"}));
    app.add_option("--sm", flags.sampling.processor, "NVIDIA's architecture to simulate")->capture_default_str();
    app.add_option("--hardware", flags.hardware, "The platform to time them on")
        ->check(CLI::IsMember({"cuda", "hip", "opencl"}));
    app.add_flag("--kernels", flags.lists_kernels, "List each kernel's counts");
    CLI11_PARSE(app, argc, argv);
    return run_all(flags);
  });
}
