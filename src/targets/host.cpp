#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LoopPassManager.h>
#include <llvm/Transforms/Scalar/LoopRotation.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>

#include <mutex>

#include <tessera/compiler/target.hpp>

#include "targets/link.hpp"

namespace tessera {
namespace {

struct Processor {
  std::string_view name;
  std::string_view triple;
  ProcessorTraits traits;
};

constexpr std::string_view x86 = "x86_64-unknown-linux-gnu";
constexpr std::array processors{
    Processor{"x86-64", x86, {}},
    Processor{"x86-64-v2", x86, {}},
    Processor{"x86-64-v3", x86, {.vector_bytes = 32, .fused_multiply_add = true}},
    Processor{"x86-64-v4",
              x86,
              {.vector_bytes = 64, .vector_registers = 32, .cache_bytes = 1 << 20, .fused_multiply_add = true}},
    Processor{"aarch64",
              "aarch64-unknown-linux-gnu",
              {.vector_registers = 32, .cache_bytes = 1 << 20, .fused_multiply_add = true}},
};

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

class HostTarget final : public Target {
public:
  explicit HostTarget(const TargetDescription& description)
      : processor_(processors[detail::parse_enum<std::size_t>(
            description.processor, detail::mapped(processors, &Processor::name), "host processor")]),
        triple_(std::string(processor_.triple)),
        cpu_(processor_.triple == x86 ? processor_.name : "generic") {
    initialize_llvm();
    std::string problem;
    target_ = llvm::TargetRegistry::lookupTarget(triple_, problem);
    if (target_ == nullptr) throw Unsupported("this LLVM cannot compile for {}: {}", processor_.name, problem);
    const std::unique_ptr<llvm::MCSubtargetInfo> subtarget(target_->createMCSubtargetInfo(triple_, cpu_, ""));
    const auto known =
        detail::mapped(subtarget->getAllProcessorFeatures(),
                       [](const llvm::SubtargetFeatureKV& feature) { return std::string_view(feature.Key); });
    for (const std::string& feature : description.features) {
      if (!detail::contains(known, feature))
        throw ProgramError("LLVM knows no feature '{}' of {}", feature, processor_.name);
      features_ += (features_.empty() ? "+" : ",+") + feature;
    }
  }

  ProcessorTraits traits() const override { return processor_.traits; }

  void configure(llvm::Module& module) const override {
    const std::shared_lock lock(detail::llvm_options_mutex());
    module.setTargetTriple(triple_);
    module.setDataLayout(machine()->createDataLayout());
    for (llvm::Function& function : module) {
      function.addFnAttr(llvm::Attribute::NoUnwind);
      function.addFnAttr("prefer-vector-width", fmt::to_string(8 * processor_.traits.vector_bytes));
    }
  }

  /// The code is already vectorised and unrolled, so it needs only tidying.
  void optimize(llvm::Module& module) const override {
    const std::shared_lock lock(detail::llvm_options_mutex());
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager components;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder;
    builder.registerModuleAnalyses(modules);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, components, modules);
    llvm::FunctionPassManager passes;
    passes.addPass(llvm::EarlyCSEPass());
    passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LoopRotatePass()));
    passes.addPass(llvm::SimplifyCFGPass());
    llvm::createModuleToFunctionPassAdaptor(std::move(passes)).run(module, modules);
  }

  std::string emit(llvm::Module& module, Output output) const override {
    const std::shared_lock lock(detail::llvm_options_mutex());
    const std::unique_ptr<llvm::TargetMachine> target = machine();
    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    if (target->addPassesToEmitFile(
            passes, stream, nullptr,
            output == Output::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile))
      throw InternalError("LLVM cannot write code for {}", processor_.name);
    passes.run(module);
    return std::string(bytes);
  }

  bool can_link() const override { return true; }
  std::string link(std::span<const std::string> objects) const override { return detail::link_shared_object(objects); }

private:
  /// A TargetMachine serves one thread.
  std::unique_ptr<llvm::TargetMachine> machine() const {
    return std::unique_ptr<llvm::TargetMachine>(target_->createTargetMachine(
        triple_, cpu_, features_, {}, llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Less));
  }

  Processor processor_;
  llvm::Triple triple_;
  std::string cpu_;
  std::string features_;
  const llvm::Target* target_ = nullptr;
};

}  // namespace

std::unique_ptr<Target> make_host_target(const TargetDescription& description) {
  return std::make_unique<HostTarget>(description);
}

}  // namespace tessera
