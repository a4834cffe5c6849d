#pragma once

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
             const std::vector<std::string>& features);

  /// Runs passes as `opt -passes` spells them.
  void run_passes(llvm::Module& module, std::string_view pipeline) const;

private:
  /// A TargetMachine serves one thread.
  std::unique_ptr<llvm::TargetMachine> machine() const;

  ProcessorTraits traits_;
  std::string triple_;
  std::string cpu_;
  std::string features_;
  const llvm::Target* target_ = nullptr;
};

/// A GPU's block has about 1024 elements of work, and may fill 32 KiB of shared memory with what its stages pass on.
constexpr ProcessorTraits gpu_traits(ProcessorTraits::Family family, int64_t warp_lanes) {
  return {.cache_bytes = 32 << 10,
          .task_instructions = 1024,
          .fused_multiply_add = true,
          .family = family,
          .warp_lanes = warp_lanes};
}

std::unique_ptr<Target> make_host_target(const TargetDescription& description);
std::unique_ptr<Target> make_nvptx_target(const TargetDescription& description, const GpuTargetOptions& options);
std::unique_ptr<Target> make_amdgpu_target(const TargetDescription& description, const GpuTargetOptions& options);
std::unique_ptr<Target> make_spirv_target(const TargetDescription& description, const GpuTargetOptions& options);

}  // namespace tessera::detail
