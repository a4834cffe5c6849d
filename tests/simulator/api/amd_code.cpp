// The two targets number their address spaces alike, so little else has to change.

#include "simulator/api/amd_code.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

namespace simulator {
namespace {

template <class T>
T checked(llvm::Expected<T> outcome) {
  if (!outcome)
    throw Fault(status::invalid_value, "the code object is not valid: {}", llvm::toString(outcome.takeError()));
  return std::move(*outcome);
}

/// The inline assembly that stands for a call. Its operands are integers, and a vector is a list of words.
class Assembly {
public:
  explicit Assembly(llvm::CallInst& call) : call_(call), builder_(&call) {}

  llvm::Value* make(const std::string& opcode) {
    llvm::Type* type = call_.getType();
    std::vector<llvm::Type*> outputs;
    if (!type->isVoidTy()) {
      outputs.assign(words_in(type), word_of(type));
      add_operand(outputs, "=");
    }
    std::vector<llvm::Value*> inputs;
    for (llvm::Value* argument : call_.args()) add_input(argument, inputs);
    constraints_.emplace_back("~{memory}");

    llvm::Type* returned = outputs.empty()       ? type
                           : outputs.size() == 1 ? outputs[0]
                                                 : llvm::StructType::get(type->getContext(), outputs);
    auto* signature = llvm::FunctionType::get(returned, tessera::detail::mapped(inputs, &llvm::Value::getType), false);
    const std::string text = formatted("{} {};", opcode, tessera::detail::separated(operands_, ", "));
    llvm::CallInst* made = builder_.CreateCall(
        llvm::InlineAsm::get(signature, text, tessera::detail::separated(constraints_, ","), /*hasSideEffects=*/true),
        inputs);
    made->setConvergent();
    return outputs.empty() ? made : joined(made, type);
  }

private:
  static unsigned bits_in(llvm::Type* type) { return type->getPrimitiveSizeInBits(); }
  /// A matrix product takes bytes in an i64.
  bool is_list(llvm::Type* type) const {
    return type->isVectorTy() || (type->isIntegerTy(64) && call_.getCalledFunction()->getName().contains("mfma"));
  }
  unsigned words_in(llvm::Type* type) const { return is_list(type) ? bits_in(type) / 32 : 1; }
  llvm::Type* word_of(llvm::Type* type) {
    return builder_.getIntNTy(is_list(type) ? 32 : std::max(bits_in(type), 16U));
  }
  llvm::Type* list_for(llvm::Type* type) { return llvm::FixedVectorType::get(word_of(type), words_in(type)); }

  void add_operand(const std::vector<llvm::Type*>& words, const char* prefix) {
    std::vector<std::string> names;
    for (llvm::Type* word : words) {
      names.push_back(formatted("${}", constraints_.size()));
      constraints_.push_back(formatted("{}{}", prefix, bits_in(word) == 16 ? "h" : bits_in(word) == 32 ? "r" : "l"));
    }
    operands_.push_back(formatted("{{{}}}", tessera::detail::separated(names, ", ")));
  }

  void add_input(llvm::Value* argument, std::vector<llvm::Value*>& inputs) {
    llvm::Type* type = argument->getType();
    if (const auto* number = llvm::dyn_cast<llvm::ConstantInt>(argument); number != nullptr && !is_list(type))
      return operands_.push_back(formatted("{}", number->getZExtValue()));
    add_operand(std::vector(words_in(type), word_of(type)), "");
    if (!is_list(type)) return inputs.push_back(builder_.CreateZExtOrBitCast(argument, word_of(type)));
    llvm::Value* list = builder_.CreateBitCast(argument, list_for(type));
    for (unsigned n = 0; n < words_in(type); ++n) inputs.push_back(builder_.CreateExtractElement(list, n));
  }

  llvm::Value* joined(llvm::Value* words, llvm::Type* type) {
    if (words_in(type) == 1) return builder_.CreateTruncOrBitCast(words, type);
    llvm::Value* list = llvm::PoisonValue::get(list_for(type));
    for (unsigned n = 0; n < words_in(type); ++n)
      list = builder_.CreateInsertElement(list, builder_.CreateExtractValue(words, n), n);
    return builder_.CreateBitCast(list, type);
  }

  llvm::CallInst& call_;
  llvm::IRBuilder<> builder_;
  std::vector<std::string> operands_;
  std::vector<std::string> constraints_;
};

/// Whether AMD's processors have an instruction for the function, and NVIDIA's back end cannot compile it exactly.
bool is_amd_math(llvm::Intrinsic::ID id) {
  namespace math = llvm::Intrinsic;
  return contains(
      std::array<math::ID, 6>{math::exp, math::exp2, math::log, math::log2, math::log10, math::canonicalize}, id);
}

/// Returns the value that replaces `call`, or null if it can stay.
llvm::Value* translated(llvm::CallInst& call) {
  const llvm::Function* callee = call.getCalledFunction();
  if (callee == nullptr) throw Fault(status::invalid_value, "inline assembly and indirect calls are not simulated");
  const std::string name = callee->getName().drop_front(callee->isIntrinsic() ? sizeof "llvm" : 0).str();
  if (callee->isTargetIntrinsic()) return Assembly(call).make(name);
  if (!is_amd_math(callee->getIntrinsicID())) return nullptr;
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(call.getType());
  if (vector == nullptr) return Assembly(call).make("amdgcn." + name);
  llvm::IRBuilder<> builder(&call);
  llvm::Value* results = llvm::PoisonValue::get(call.getType());
  for (unsigned n = 0; n < vector->getNumElements(); ++n) {
    llvm::Value* element = builder.CreateExtractElement(call.getArgOperand(0), n);
    auto* one = llvm::cast<llvm::CallInst>(builder.CreateUnaryIntrinsic(callee->getIntrinsicID(), element));
    results = builder.CreateInsertElement(results, translated(*one), n);
    one->eraseFromParent();
  }
  return results;
}

void retarget_signature(llvm::Function& function) {
  llvm::LLVMContext& context = function.getContext();
  const llvm::StringRef sizes = function.getFnAttribute("amdgpu-flat-work-group-size").getValueAsString();
  if (!sizes.empty()) function.addFnAttr("nvvm.maxntid", sizes.split(',').second);
  function.removeFnAttr("target-cpu");
  function.removeFnAttr("target-features");
  if (function.getCallingConv() == llvm::CallingConv::AMDGPU_KERNEL)
    function.setCallingConv(llvm::CallingConv::PTX_Kernel);
  for (llvm::Argument& argument : function.args()) {
    llvm::Type* referred = argument.getParamByRefType();
    if (referred == nullptr) continue;
    argument.removeAttr(llvm::Attribute::ByRef);
    argument.addAttr(llvm::Attribute::getWithByValType(context, referred));
  }
}

void retarget_body(llvm::Function& function) {
  const llvm::SyncScope::ID agent = function.getContext().getOrInsertSyncScopeID("agent");
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) {
      llvm::Value* replacement = translated(*call);
      if (replacement == nullptr) continue;
      call->replaceAllUsesWith(replacement);
      call->eraseFromParent();
    } else if (const std::optional<llvm::SyncScope::ID> scope = llvm::getAtomicSyncScopeID(&instruction)) {
      const bool leaves_block = *scope == agent || *scope == llvm::SyncScope::System;
      llvm::setAtomicSyncScopeID(&instruction,
                                 function.getContext().getOrInsertSyncScopeID(leaves_block ? "device" : "block"));
    }
  }
}

/// The linker has put those of its inputs end to end. Each is a magic word and blocks, whose second words count the
/// rest.
std::vector<std::string> bitcode_files(std::string_view section) {
  constexpr std::string_view magic = "BC\xC0\xDE";
  constexpr std::size_t word = sizeof(std::uint32_t);
  std::vector<std::string> files;
  while (section.size() >= 2 * word) {
    if (section.starts_with(magic)) files.emplace_back();
    const std::size_t length =
        section.starts_with(magic) ? word : (2 + llvm::support::endian::read32le(&section[word])) * word;
    require(!files.empty() && length <= section.size(), "the code object's LLVM IR is not valid");
    files.back() += section.substr(0, length);
    section.remove_prefix(length);
  }
  return files;
}

std::string ptx_of(llvm::Module& module) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const std::unique_ptr<llvm::TargetMachine> machine(llvm::TargetRegistry::lookupTarget(triple, problem)
                                                         ->createTargetMachine(triple, "sm_90", "+ptx80", {},
                                                                               std::nullopt, std::nullopt,
                                                                               llvm::CodeGenOptLevel::None));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  for (llvm::Function& function : module) {
    retarget_signature(function);
    retarget_body(function);
  }
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(module);
  return std::string(text);
}

}  // namespace

std::vector<std::string> ptx_of_code_object(std::string_view object) {
  const auto file = checked(llvm::object::ObjectFile::createObjectFile({object, "the code object"}));
  std::vector<std::string> texts;
  for (const llvm::object::SectionRef& section : file->sections()) {
    if (checked(section.getName()) != ".llvmbc") continue;
    for (const std::string& bitcode : bitcode_files(checked(section.getContents()))) {
      llvm::LLVMContext context;
      texts.push_back(ptx_of(*checked(llvm::parseBitcodeFile({bitcode, "the code object"}, context))));
    }
  }
  require(!texts.empty(), "the code object does not keep its LLVM IR");
  return texts;
}

}  // namespace simulator
