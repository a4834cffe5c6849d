// Compiles the workloads for a machine that has no compiler: gpu-pack FOLDER GPU_TOPOLOGY CPU [small]
// Each gets FOLDER/NAME/SIZE/, with gpu.tsr, inputs.json and, if it is to be checked, cpu.tsr. FOLDER/titles lists
// them. Those by which tiles are tuned also get variant0.tsr and so on, and FOLDER/tuned lists them.

#include <nlohmann/json.hpp>

#include <filesystem>

#include "gpu/workloads.hpp"
#include "samples.hpp"

namespace benchmark {
namespace {

using namespace tessera;
namespace files = std::filesystem;

/// Returns their tiles. Those that the GPU has no room for are left out.
std::vector<std::string> pack_variants(const Computation& program, const Tuning& tuning, std::size_t most,
                                       const files::path& folder, const Topology& gpu) {
  std::vector<std::string> packed;
  for (const std::string& tiles : tuning.candidates) {
    if (packed.size() == most) break;
    try {
      const CompileOptions options = CompileOptions().set("gpu_blas=false").set(tuning.option + "=" + tiles);
      Compiler().compile(program, gpu, options).save(folder / fmt::format("variant{}.tsr", packed.size()));
      packed.push_back(tiles);
    } catch (const ProgramError&) {  // NOLINT(bugprone-empty-catch): it is no candidate on this GPU.
    }
  }
  return packed;
}

void pack(const Workload& workload, Size size, const files::path& folder, const Topology& gpu, const Topology& cpu) {
  Draft draft(size);
  const Values results = workload.build(draft);
  const Computation program = draft.builder.build({results.begin(), results.end()});
  files::create_directories(folder);
  Compiler().compile(program, gpu).save(folder / "gpu.tsr");
  if (size != Size::full) Compiler().compile(program, cpu).save(folder / "cpu.tsr");

  constexpr std::size_t variants_of_rehearsal = 2;
  const std::size_t most_variants = size == Size::full ? SIZE_MAX : size == Size::small ? variants_of_rehearsal : 0;
  const std::vector<std::string> variants = pack_variants(program, workload.tuning, most_variants, folder, gpu);

  nlohmann::json inputs = nlohmann::json::array();
  for (const auto& port : program.parameters()) {
    const auto [least, limit] = draft.ranges.at(inputs.size());
    inputs.push_back({{"name", port.name},
                      {"dtype", to_string(port.type.dtype())},
                      {"shape", port.type.shape()},
                      {"least", least},
                      {"limit", limit}});
  }
  save(folder / "inputs.json",
       nlohmann::json{{"tolerance", workload.tolerance}, {"inputs", inputs}, {"variants", variants}}.dump());
}

int pack_all(const std::vector<std::string>& words) {
  const bool is_small = words.size() == 4 && words[3] == "small";
  if (words.size() != 3 && !is_small) throw ProgramError("usage: gpu-pack FOLDER GPU_TOPOLOGY CPU [small]");
  const files::path top = words[0];
  const Topology gpu = Topology::parse(words[1]);
  const Topology cpu = Topology::host(words[2]);
  std::string titles;
  std::string tuned;
  for (const Workload& workload : workloads()) {
    if (!workload.is_bundled) continue;
    if (!workload.tuning.option.empty()) tuned += workload.name + "\n";
    show_progress(workload.title);
    titles += fmt::format("{} {}\n", workload.name, workload.title);
    pack(workload, Size::small, top / workload.name / "small", gpu, cpu);
    if (is_small) continue;
    pack(workload, Size::checked, top / workload.name / "checked", gpu, cpu);
    pack(workload, Size::full, top / workload.name / "full", gpu, cpu);
  }
  show_progress("");
  save(top / "titles", titles);
  save(top / "tuned", tuned);
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) {
  return benchmark::run([&] { return benchmark::pack_all({argv + 1, argv + argc}); });
}
