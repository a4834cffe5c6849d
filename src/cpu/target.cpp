#include <llvm/IR/Module.h>

#include "codegen/link.hpp"
#include "codegen/llvm_target.hpp"
#include "cpu/backend.hpp"

namespace tessera::detail {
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

ByteDot byte_dot_of(std::string_view processor, const std::vector<std::string>& features) {
  if (processor == "aarch64") return contains(features, "dotprod") ? ByteDot::sdot : ByteDot::none;
  if (processor == "x86-64-v4") return contains(features, "avx512vnni") ? ByteDot::vnni : ByteDot::in_pairs;
  if (processor == "x86-64-v3") return contains(features, "avxvnni") ? ByteDot::vnni : ByteDot::in_pairs;
  return ByteDot::none;
}

class HostTarget final : public LlvmTarget {
public:
  HostTarget(const Processor& processor, const std::vector<std::string>& features)
      : LlvmTarget(processor.traits, std::string(processor.triple),
                   std::string(processor.triple == x86 ? processor.name : "generic"), features,
                   llvm::CodeGenOptLevel::Less) {}

  void configure(llvm::Module& module) const override {
    LlvmTarget::configure(module);
    for (llvm::Function& function : module)
      function.addFnAttr("prefer-vector-width", formatted("{}", 8 * traits().vector_bytes));
  }

  /// The code is already vectorised and unrolled, so it needs only tidying.
  void optimize(llvm::Module& module) const override {
    run_passes(module, "function(early-cse,loop(loop-rotate),simplifycfg)", Tuning::generic);
  }

  bool can_link() const override { return true; }
  std::string link(std::span<const std::string> objects) const override { return link_shared_object(objects); }
};

}  // namespace

std::unique_ptr<Target> make_host_target(const TargetDescription& description) {
  const auto number =
      parse_enum<std::size_t>(description.processor, mapped(processors, &Processor::name), "host processor");
  Processor processor = processors.at(number);
  processor.traits.bf16_dot = processor.name == "x86-64-v4" && contains(description.features, "avx512bf16");
  processor.traits.i16_dot = processor.triple == x86;
  processor.traits.byte_dot = byte_dot_of(processor.name, description.features);
  return std::make_unique<HostTarget>(processor, description.features);
}

}  // namespace tessera::detail
