#include <unistd.h>

#include "runtime/drivers/cuda/code.hpp"
#include "targets/device_library.hpp"
#include "targets/elf.hpp"
#include "targets/llvm_target.hpp"
#include "targets/tool.hpp"

namespace tessera::detail {
namespace {

struct Processor {
  int64_t number;
  const char* ptx;  ///< A version that knows it, and not below that of CUDA 12.0.
};
constexpr std::array<Processor, 7> processors{
    {{80, "ptx80"}, {86, "ptx80"}, {89, "ptx80"}, {90, "ptx80"}, {100, "ptx87"}, {103, "ptx88"}, {120, "ptx87"}}};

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

class NvptxTarget final : public LlvmTarget {
public:
  NvptxTarget(Processor processor, const TargetDescription& description, const GpuTargetOptions& options)
      : LlvmTarget(gpu_traits(ProcessorTraits::Family::nvvm, 32), "nvptx64-nvidia-cuda",
                   formatted("sm_{}", processor.number), joined({processor.ptx}, description.features)),
        architecture_(formatted("-arch=sm_{}", processor.number)),
        toolkits_{"/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"} {
    if (!options.cuda_toolkit.empty()) toolkits_ = {std::filesystem::absolute(options.cuda_toolkit).string()};
    const bool binary = options.code == GpuTargetOptions::Code::binary &&
                        processor.number / 10 == number_of(description.processor) / 10;
    for (const std::string& toolkit : toolkits_) {
      const auto has = [&](const char* tool) { return ::access((toolkit + "/bin/" + tool).c_str(), X_OK) == 0; };
      if (tools_.empty() && binary && has("ptxas") && has("nvlink")) tools_ = toolkit + "/bin/";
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

  std::string emit(llvm::Module& module, Output output) const override {
    const std::string ptx = LlvmTarget::emit(module, Output::assembly);
    if (output == Output::assembly || tools_.empty()) return ptx;
    return CudaCode{run_tool({tools_ + "ptxas", "-c", architecture_}, {&ptx, 1}, ".ptx"), {ptx}}.bytes();
  }

  bool can_link() const override { return !tools_.empty(); }
  std::string link(std::span<const std::string> objects) const override {
    std::vector<std::string> cubins;
    std::vector<std::string> ptx;
    for (const std::string& object : objects) {
      CudaCode code = CudaCode::parse(object);
      cubins.push_back(std::move(code.cubin));
      ptx = joined(std::move(ptx), code.ptx);
    }
    return CudaCode{run_tool({tools_ + "nvlink", architecture_}, cubins, ".cubin"), ptx}.bytes();
  }

  /// `.nv.info` is a list of records: a format, an attribute, and for format 4 a length and that many bytes.
  void describe(std::string_view code, std::span<KernelInfo> kernels) const override {
    if (tools_.empty()) return;
    const std::map<int, const char*> wanted{{0x2F, "registers"}, {0x11, "spill_bytes"}};
    const Elf cubin(code);
    const std::string_view records = cubin.contents(".nv.info");
    std::map<std::string, std::map<std::string, int64_t>> found;
    for (std::size_t at = 0; at < records.size();) {
      const std::size_t length = records[at] == 4 ? read_at<std::uint16_t>(records, at + 2) : 0;
      if (const auto key = wanted.find(read_at<std::uint8_t>(records, at + 1)); key != wanted.end() && length == 8)
        found[cubin.symbol(read_at<std::uint32_t>(records, at + 4))][key->second] =
            read_at<std::uint32_t>(records, at + 8);
      at += 4 + length;
    }
    for (KernelInfo& kernel : kernels) {
      kernel.properties.merge(found[kernel.name]);
      kernel.properties["shared_bytes"] = static_cast<int64_t>(cubin.size(".nv.shared." + kernel.name));
    }
  }

private:
  std::string architecture_;
  std::vector<std::string> toolkits_;
  std::string tools_;  ///< The folder of ptxas and nvlink, or empty if the driver is to compile the PTX.
};

}  // namespace

std::unique_ptr<Target> make_nvptx_target(const TargetDescription& description, const GpuTargetOptions& options) {
  return std::make_unique<NvptxTarget>(nearest_known(number_of(description.processor)), description, options);
}

}  // namespace tessera::detail
