#include <llvm/BinaryFormat/MsgPackDocument.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include "codegen/link.hpp"
#include "codegen/llvm_target.hpp"
#include "gpu/backend.hpp"
#include "gpu/targets/device_library.hpp"
#include "gpu/targets/elf.hpp"

namespace tessera::detail {
namespace {

constexpr std::array<std::string_view, 2> processors{"gfx90a", "gfx942"};
constexpr std::array isa_versions{9010, 9402};
constexpr int code_object_version = 500;

ProcessorTraits traits_for(std::string_view processor) {
  ProcessorTraits traits = gpu_traits(ProcessorTraits::Family::rocdl, 64);
  traits.matrix_unit = MatrixUnit::mfma;
  traits.mfma_i8_depth = processor == "gfx90a" ? 16 : 32;
  traits.shared_bytes = 64 << 10;
  set_default_tiles(traits, "gfx942");
  return traits;
}

class AmdgpuTarget final : public LlvmTarget {
public:
  AmdgpuTarget(std::size_t processor, const TargetDescription& description, const GpuTargetOptions& options)
      : LlvmTarget(traits_for(description.processor), "amdgcn-amd-amdhsa", description.processor, description.features,
                   llvm::CodeGenOptLevel::Default),
        isa_version_(isa_versions.at(processor)),
        binary_(options.code == GpuTargetOptions::Code::binary),
        folders_{"/opt/rocm/amdgcn/bitcode", "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode", "/usr/lib64/amdgcn/bitcode"} {
    if (!options.rocm_device_libs.empty()) folders_ = {options.rocm_device_libs};
  }

  void configure(llvm::Module& module) const override {
    LlvmTarget::configure(module);
    rename_math_calls(module, [](const std::string& name, bool single, int64_t /*arity*/) {
      return formatted("__ocml_{}_{}", name, single ? f32 : f64);
    });
    for (const std::string library : {"ocml", "ockl"}) {
      if (calls_into(module, "__" + library))
        link_device_library(module, folders_, library + ".bc", "rocm_device_libs");
    }
    module.setModuleFlag(llvm::Module::Error, "amdhsa_code_object_version", code_object_version);
    // The libraries read their settings from these. The rest, such as finite_only_opt, are off.
    const std::map<std::string, int> settings{{"__oclc_ISA_version", isa_version_},
                                              {"__oclc_ABI_version", code_object_version},
                                              {"__oclc_wavefrontsize64", 1},
                                              {"__oclc_correctly_rounded_sqrt32", 1}};
    for (llvm::GlobalVariable& global : module.globals()) {
      const std::string name = global.getName().str();
      if (!global.isDeclaration() || !name.starts_with("__oclc_")) continue;
      global.setInitializer(
          llvm::ConstantInt::get(global.getValueType(), settings.contains(name) ? settings.at(name) : 0));
      global.setLinkage(llvm::GlobalValue::InternalLinkage);
      global.setConstant(true);
    }
  }

  void optimize(llvm::Module& module) const override { run_passes(module, "default<O2>"); }
  std::string emit(llvm::Module& module, Output output) const override {
    if (!binary_ || output == Output::assembly) return LlvmTarget::emit(module, Output::assembly);
    // The object keeps its LLVM IR, in a section that no GPU loads, for tools that cannot read AMD's instructions.
    llvm::embedBitcodeInModule(module, {}, /*EmbedBitcode=*/true, /*EmbedCmdline=*/false, {});
    return LlvmTarget::emit(module, Output::object);
  }

  bool can_link() const override { return binary_; }
  std::string link(std::span<const std::string> objects) const override {
    return link_shared_object(objects, {"--no-undefined"});
  }

  /// Each shard has left a note with a MessagePack document.
  void describe(std::string_view code, std::span<KernelInfo> kernels) const override {
    if (!binary_) return;
    const Elf object = checked(Elf::create(code));
    const Elf::Elf_Shdr& notes = *sections_of(object).at(".note");
    std::map<std::string, std::map<std::string, int64_t>> found;
    llvm::Error error = llvm::Error::success();
    for (const Elf::Elf_Note note : object.notes(notes, error)) {
      llvm::msgpack::Document document;
      if (!document.readFromBlob(note.getDescAsStringRef(notes.sh_addralign), /*Multi=*/false) ||
          !document.getRoot().isMap())
        continue;
      for (llvm::msgpack::DocNode& entry : document.getRoot().getMap()["amdhsa.kernels"].getArray(/*Convert=*/true)) {
        const auto number = [&](const char* key) { return static_cast<int64_t>(entry.getMap()[key].getUInt()); };
        found[entry.getMap()[".name"].getString().str()] = {{"registers", number(".vgpr_count")},
                                                            {"scalar_registers", number(".sgpr_count")},
                                                            {"shared_bytes", number(".group_segment_fixed_size")},
                                                            {"spill_bytes", number(".private_segment_fixed_size")}};
      }
    }
    check_read(std::move(error));
    for (KernelInfo& kernel : kernels) {
      for (const auto& [key, value] : found[kernel.name]) kernel.properties[key] = value;
    }
  }

private:
  int isa_version_;
  bool binary_;
  std::vector<std::string> folders_;
};

}  // namespace

std::unique_ptr<Target> make_amdgpu_target(const TargetDescription& description, const GpuTargetOptions& options) {
  return std::make_unique<AmdgpuTarget>(parse_enum<std::size_t>(description.processor, processors, "HIP processor"),
                                        description, options);
}

}  // namespace tessera::detail
