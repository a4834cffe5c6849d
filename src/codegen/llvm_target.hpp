#pragma once

#include <llvm/Support/CodeGen.h>

#include <tessera/compiler/target.hpp>

namespace llvm {
namespace legacy {
class PassManager;
}
class Target;
class TargetMachine;
}  // namespace llvm

namespace tessera::detail {

/// What the built-in targets share.
class LlvmTarget : public Target {
public:
  ProcessorTraits traits() const override { return traits_; }
  void configure(llvm::Module& module) const override;
  std::string emit(llvm::Module& module, Output output) const override;

protected:
  /// What takes the passes that write code.
  virtual std::unique_ptr<llvm::legacy::PassManager> make_emitter() const;
  LlvmTarget(const ProcessorTraits& traits, std::string triple, std::string cpu,
             const std::vector<std::string>& features, llvm::CodeGenOptLevel level);

  /// Runs passes as `opt -passes` spells them. Generic ones save the time that making a TargetMachine takes.
  enum class Tuning : std::uint8_t { generic, for_target };
  void run_passes(llvm::Module& module, std::string_view pipeline, Tuning tuning = Tuning::for_target) const;

private:
  /// A TargetMachine serves one thread.
  std::unique_ptr<llvm::TargetMachine> machine() const;

  ProcessorTraits traits_;
  std::string triple_;
  std::string cpu_;
  std::string features_;
  llvm::CodeGenOptLevel level_;
  const llvm::Target* target_ = nullptr;
};

}  // namespace tessera::detail
