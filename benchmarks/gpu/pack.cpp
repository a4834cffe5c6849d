// Compiles the workloads for a machine that has no compiler: gpu-pack FOLDER GPU_TOPOLOGY CPU [small]
// Each gets FOLDER/NAME/SIZE/, with gpu.tsr, inputs.json and, if it is to be checked, cpu.tsr. FOLDER/titles lists
// them.

#include <nlohmann/json.hpp>

#include <filesystem>

#include "gpu/workloads.hpp"
#include "samples.hpp"

namespace benchmark {
namespace {

using namespace tessera;
namespace files = std::filesystem;

void pack(const Workload& workload, Size size, const files::path& folder, const Topology& gpu, const Topology& cpu) {
  Draft draft(size);
  const Values results = workload.build(draft);
  const Computation program = draft.builder.build({results.begin(), results.end()});
  files::create_directories(folder);
  Compiler().compile(program, gpu).save(folder / "gpu.tsr");
  if (size != Size::full) Compiler().compile(program, cpu).save(folder / "cpu.tsr");

  nlohmann::json inputs = nlohmann::json::array();
  for (const auto& port : program.parameters()) {
    const auto [least, limit] = draft.ranges.at(inputs.size());
    inputs.push_back({{"name", port.name},
                      {"dtype", to_string(port.type.dtype())},
                      {"shape", port.type.shape()},
                      {"least", least},
                      {"limit", limit}});
  }
  save(folder / "inputs.json", nlohmann::json{{"tolerance", workload.tolerance}, {"inputs", inputs}}.dump());
}

int pack_all(const std::vector<std::string>& words) {
  const bool is_small = words.size() == 4 && words[3] == "small";
  if (words.size() != 3 && !is_small) throw ProgramError("usage: gpu-pack FOLDER GPU_TOPOLOGY CPU [small]");
  const files::path top = words[0];
  const Topology gpu = Topology::parse(words[1]);
  const Topology cpu = Topology::host(words[2]);
  std::string titles;
  for (const Workload& workload : workloads()) {
    show_progress(workload.title);
    titles += fmt::format("{} {}\n", workload.name, workload.title);
    pack(workload, Size::small, top / workload.name / "small", gpu, cpu);
    if (is_small) continue;
    pack(workload, Size::checked, top / workload.name / "checked", gpu, cpu);
    pack(workload, Size::full, top / workload.name / "full", gpu, cpu);
  }
  show_progress("");
  save(top / "titles", titles);
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) {
  return benchmark::run([&] { return benchmark::pack_all({argv + 1, argv + argc}); });
}
