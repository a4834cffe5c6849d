#include "codegen/llvm_target.hpp"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "codegen/link.hpp"

namespace tessera::detail {
namespace {

void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargetMCs();
#define TESSERA_INITIALIZE(Name) LLVMInitialize##Name##Target(), LLVMInitialize##Name##AsmPrinter()
    TESSERA_INITIALIZE(X86);
    TESSERA_INITIALIZE(AArch64);
    TESSERA_INITIALIZE(NVPTX);
    TESSERA_INITIALIZE(AMDGPU);
    TESSERA_INITIALIZE(SPIRV);
#undef TESSERA_INITIALIZE
    // Every PassBuilder shares it. ThreadSanitizer cannot see the guard with which LLVM would make it on first use.
    llvm::vfs::getRealFileSystem();
  });
}

/// Without one, LLVM prints its errors and exits.
struct Diagnostics final : llvm::DiagnosticHandler {
  explicit Diagnostics(std::string& text) : errors(text) {}

  bool handleDiagnostics(const llvm::DiagnosticInfo& info) override {
    llvm::DiagnosticPrinterRawOStream printer(errors);
    if (info.getSeverity() == llvm::DS_Error) info.print(printer);
    return true;
  }

  llvm::raw_string_ostream errors;
};

}  // namespace

LlvmTarget::LlvmTarget(const ProcessorTraits& traits, std::string triple, std::string cpu,
                       const std::vector<std::string>& features, llvm::CodeGenOptLevel level)
    : traits_(traits), triple_(std::move(triple)), cpu_(std::move(cpu)), level_(level) {
  initialize_llvm();
  std::string problem;
  target_ = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple_), problem);
  if (target_ == nullptr) throw Unsupported("this LLVM cannot compile for {}: {}", triple_, problem);
  const std::unique_ptr<llvm::MCSubtargetInfo> subtarget(
      target_->createMCSubtargetInfo(llvm::Triple(triple_), cpu_, ""));
  const auto known = mapped(subtarget->getAllProcessorFeatures(),
                            [](const llvm::SubtargetFeatureKV& feature) { return std::string_view(feature.Key); });
  for (const std::string& feature : features) {
    if (!contains(known, feature)) throw ProgramError("LLVM knows no feature '{}' of {}", feature, cpu_);
    features_ += (features_.empty() ? "+" : ",+") + feature;
  }
}

std::unique_ptr<llvm::TargetMachine> LlvmTarget::machine() const {
  return std::unique_ptr<llvm::TargetMachine>(target_->createTargetMachine(llvm::Triple(triple_), cpu_, features_, {},
                                                                           llvm::Reloc::PIC_, std::nullopt, level_));
}

void LlvmTarget::configure(llvm::Module& module) const {
  const std::shared_lock lock(llvm_options_mutex());
  module.setTargetTriple(llvm::Triple(triple_));
  module.setDataLayout(machine()->createDataLayout());
  for (llvm::Function& function : module) function.addFnAttr(llvm::Attribute::NoUnwind);
}

void LlvmTarget::run_passes(llvm::Module& module, std::string_view pipeline, Tuning tuning) const {
  const std::shared_lock lock(llvm_options_mutex());
  const std::unique_ptr<llvm::TargetMachine> target = tuning == Tuning::for_target ? machine() : nullptr;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(target.get());
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline))
    throw InternalError("LLVM cannot run '{}': {}", pipeline, llvm::toString(std::move(error)));
  passes.run(module, modules);
}

std::unique_ptr<llvm::legacy::PassManager> LlvmTarget::make_emitter() const {
  return std::make_unique<llvm::legacy::PassManager>();
}

std::string LlvmTarget::emit(llvm::Module& module, Output output) const {
  const std::shared_lock lock(llvm_options_mutex());
  const std::unique_ptr<llvm::TargetMachine> target = machine();
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  const std::unique_ptr<llvm::legacy::PassManager> passes = make_emitter();
  if (target->addPassesToEmitFile(
          *passes, stream, nullptr,
          output == Output::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile))
    throw InternalError("LLVM cannot write code for {}", triple_);
  std::string errors;
  module.getContext().setDiagnosticHandler(std::make_unique<Diagnostics>(errors));
  passes->run(module);
  module.getContext().setDiagnosticHandler(std::make_unique<llvm::DiagnosticHandler>());
  if (!errors.empty()) throw InternalError("LLVM cannot compile a kernel for {}: {}", triple_, errors);
  return std::string(bytes);
}

}  // namespace tessera::detail
