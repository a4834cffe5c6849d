#include <llvm/Support/DataExtractor.h>
#include <unistd.h>

#include "codegen/llvm_target.hpp"
#include "gpu/backend.hpp"
#include "gpu/targets/device_library.hpp"
#include "gpu/targets/elf.hpp"
#include "gpu/targets/tool.hpp"
#include "image/cuda_code.hpp"

namespace tessera::detail {
namespace {

struct Processor {
  int64_t number;
  const char* ptx;  ///< A version that knows it, and not below that of CUDA 12.0.
};
constexpr std::array<Processor, 7> processors{
    {{80, "ptx80"}, {86, "ptx80"}, {89, "ptx80"}, {90, "ptx80"}, {100, "ptx87"}, {103, "ptx88"}, {120, "ptx87"}}};

constexpr int64_t hopper = 90;

int64_t number_of(const std::string& name) {
  int64_t number = 0;
  if (!name.starts_with("sm_") ||
      std::from_chars(&name[3], name.data() + name.size(), number).ptr != name.data() + name.size() ||
      number < processors[0].number)
    throw ProgramError("unknown CUDA processor '{}'; valid: sm_80, sm_90, sm_100, and others from sm_80 on", name);
  return number;
}

/// A GPU also runs the cubins of earlier ones of its generation, and the PTX of all earlier ones.
Processor nearest_known(int64_t number) {
  return *std::find_if(processors.rbegin(), processors.rend(), [&](Processor known) { return known.number <= number; });
}

/// Code for any other processor keeps to what all later ones have, so that they can run its PTX.
ProcessorTraits traits_of(Processor processor) {
  constexpr int64_t hopper_shared_bytes = 227 << 10;
  constexpr int64_t least_shared_bytes = 99 << 10;
  ProcessorTraits traits = gpu_traits(ProcessorTraits::Family::nvvm, 32);
  const bool is_hopper = processor.number == hopper;
  traits.matrix_unit = is_hopper ? MatrixUnit::wgmma : MatrixUnit::mma;
  traits.shared_bytes = is_hopper ? hopper_shared_bytes : least_shared_bytes;
  traits.overlaps_kernels = processor.number >= hopper;
  set_default_tiles(traits, is_hopper ? "sm_90" : "sm_80");
  return traits;
}

/// LLVM does not look into inline assembly. Only a module that needs Hopper's own instructions is tied to it.
std::string with_needed_target(std::string ptx) {
  constexpr std::string_view target = ".target sm_90";
  if (ptx.find("wgmma.") != std::string::npos) ptx.insert(ptx.find(target) + target.size(), "a");
  return ptx;
}

/// The properties of each kernel, by its name.
using Figures = std::map<std::string, std::map<std::string, int64_t>>;

/// `.nv.info` is a list of records: a format, an attribute and 16 bits, which in one format are the length of what
/// follows. The figures of a kernel have the number of its symbol and a value there.
Figures recorded_figures(const Elf& cubin, const Elf::Elf_Shdr& info, const Elf::Elf_Shdr& symbols) {
  constexpr std::uint8_t format_with_length = 4;
  const std::map<std::uint8_t, const char*> wanted{{0x2F, "registers"}, {0x11, "spill_bytes"}};
  const llvm::StringRef names = checked(cubin.getStringTableForSymtab(symbols));
  const llvm::DataExtractor records(checked(cubin.getSectionContents(info)), /*IsLittleEndian=*/true, sizeof(void*));

  Figures found;
  llvm::DataExtractor::Cursor at(0);
  while (at && !records.eof(at)) {
    const std::uint8_t format = records.getU8(at);
    const std::uint8_t attribute = records.getU8(at);
    const std::uint16_t length = records.getU16(at);
    if (format != format_with_length) continue;
    if (!wanted.contains(attribute) || length != 2 * sizeof(std::uint32_t)) {
      records.skip(at, length);
      continue;
    }
    const Elf::Elf_Sym* kernel = checked(cubin.getSymbol(&symbols, records.getU32(at)));
    found[checked(kernel->getName(names)).str()][wanted.at(attribute)] = records.getU32(at);
  }
  check_read(at.takeError());
  return found;
}

Figures figures_of(std::string_view code) {
  const Elf cubin = checked(Elf::create(code));
  const auto sections = sections_of(cubin);
  Figures found = recorded_figures(cubin, *sections.at(".nv.info"), *sections.at(".symtab"));
  for (auto& [kernel, figures] : found) {
    const auto shared = sections.find(".nv.shared." + kernel);
    figures["shared_bytes"] = shared == sections.end() ? 0 : static_cast<int64_t>(shared->second->sh_size);
  }
  return found;
}

/// ptxas spills a few registers if one more block then fits on a multiprocessor. Such a kernel is told that one will
/// do.
std::string with_more_registers(std::string ptx, const Figures& figures) {
  constexpr int64_t most_registers = 255;
  for (auto [kernel, own] : figures) {
    if (own["spill_bytes"] == 0 || own["registers"] >= most_registers) continue;
    const std::size_t bounds = ptx.find(".maxntid", ptx.find(formatted(".entry {}(", kernel)));
    if (bounds != std::string::npos) ptx.insert(bounds, ".minnctapersm 1\n");
  }
  return ptx;
}

class NvptxTarget final : public LlvmTarget {
public:
  NvptxTarget(Processor processor, const TargetDescription& description, const GpuTargetOptions& options)
      : LlvmTarget(traits_of(processor), "nvptx64-nvidia-cuda", formatted("sm_{}", processor.number),
                   joined({processor.ptx}, description.features), llvm::CodeGenOptLevel::Default),
        architecture_(formatted("-arch=sm_{}{}", processor.number, processor.number == hopper ? "a" : "")),
        toolkits_{"/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"} {
    if (!options.cuda_toolkit.empty()) toolkits_ = {std::filesystem::absolute(options.cuda_toolkit).string()};
    const bool binary = options.code == GpuTargetOptions::Code::binary &&
                        processor.number / 10 == number_of(description.processor) / 10;
    for (const std::string& toolkit : toolkits_) {
      const std::string tool = toolkit + "/bin/ptxas";
      if (ptxas_.empty() && binary && ::access(tool.c_str(), X_OK) == 0) ptxas_ = tool;
    }
  }

  void configure(llvm::Module& module) const override {
    LlvmTarget::configure(module);
    rename_math_calls(module, [](const std::string& name, bool single, int64_t /*arity*/) {
      return "__nv_" + name + (single ? "f" : "");
    });
    if (calls_into(module, "__nv_"))
      link_device_library(module, toolkits_, "nvvm/libdevice/libdevice.10.bc", "cuda_toolkit");
  }

  void optimize(llvm::Module& module) const override { run_passes(module, "default<O2>"); }

  /// Each module is assembled as a whole program. In relocatable code, ptxas waits after every `wgmma` of a kernel
  /// that divides, and nvlink drops the alignment of dynamic shared memory, on which the swizzles rest.
  std::string emit(llvm::Module& module, Output output) const override {
    const std::string ptx = with_needed_target(LlvmTarget::emit(module, Output::assembly));
    if (output == Output::assembly || ptxas_.empty()) return ptx;
    const std::string cubin = run_tool({ptxas_, architecture_}, ptx, ".ptx");
    const std::string freer = with_more_registers(ptx, figures_of(cubin));
    return CudaModule{freer == ptx ? cubin : run_tool({ptxas_, architecture_}, freer, ".ptx"), ptx}.bytes();
  }

  bool can_link() const override { return !ptxas_.empty(); }
  std::string link(std::span<const std::string> objects) const override { return separated(objects, ""); }

  void describe(std::string_view code, std::span<KernelInfo> kernels) const override {
    if (ptxas_.empty()) return;
    Figures found;
    for (const CudaModule& module : CudaModule::parse_all(code)) found.merge(figures_of(module.cubin));
    for (KernelInfo& kernel : kernels) {
      kernel.properties.merge(found[kernel.name]);
      if (kernel.properties.contains("dynamic_shared_bytes"))
        kernel.properties["shared_bytes"] += kernel.properties.at("dynamic_shared_bytes");
    }
  }

private:
  std::string architecture_;
  std::vector<std::string> toolkits_;
  std::string ptxas_;  ///< Empty if the driver is to compile the PTX.
};

}  // namespace

std::unique_ptr<Target> make_nvptx_target(const TargetDescription& description, const GpuTargetOptions& options) {
  return std::make_unique<NvptxTarget>(nearest_known(number_of(description.processor)), description, options);
}

}  // namespace tessera::detail
