#include <unistd.h>

#include "targets/device_library.hpp"
#include "targets/elf.hpp"
#include "targets/llvm_target.hpp"
#include "targets/tool.hpp"

namespace tessera::detail {
namespace {

constexpr std::array<std::string_view, 7> processors{"sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120"};

/// The oldest version of PTX that knows the processor, and not below that of CUDA 12.0.
std::string ptx_version(const std::string& processor) {
  const auto number = parse_enum<std::size_t>(processor, processors, "CUDA processor");
  return number <= 3 ? "ptx80" : processor == "sm_103" ? "ptx88" : "ptx87";
}

class NvptxTarget final : public LlvmTarget {
public:
  NvptxTarget(const TargetDescription& description, const GpuTargetOptions& options)
      : LlvmTarget(gpu_traits(ProcessorTraits::Family::nvvm, 32), "nvptx64-nvidia-cuda", description.processor,
                   joined({ptx_version(description.processor)}, description.features)),
        architecture_("-arch=" + description.processor),
        toolkits_{"/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"} {
    if (!options.cuda_toolkit.empty()) toolkits_ = {std::filesystem::absolute(options.cuda_toolkit).string()};
    for (const std::string& toolkit : toolkits_) {
      const auto has = [&](const char* tool) { return ::access((toolkit + "/bin/" + tool).c_str(), X_OK) == 0; };
      if (tools_.empty() && options.code == GpuTargetOptions::Code::binary && has("ptxas") && has("nvlink"))
        tools_ = toolkit + "/bin/";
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
    return output == Output::assembly || tools_.empty()
               ? ptx
               : run_tool({tools_ + "ptxas", "-c", architecture_}, {&ptx, 1}, ".ptx");
  }

  bool can_link() const override { return !tools_.empty(); }
  std::string link(std::span<const std::string> objects) const override {
    return run_tool({tools_ + "nvlink", architecture_}, objects, ".cubin");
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
  return std::make_unique<NvptxTarget>(description, options);
}

}  // namespace tessera::detail
