#include "compiler/generate_code.hpp"

#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <atomic>
#include <future>

#include "codegen/code.hpp"
#include "support/machine.hpp"

namespace tessera::detail {
namespace {

// Sizes of code are roughly in instructions.
constexpr int64_t loops_size = 20;     ///< Of a kernel's entry, and of a stage's loops.
constexpr int64_t product_size = 200;  ///< Of a block of multiply-adds.
constexpr int64_t most_size_of_expr = 4;
constexpr int64_t lanes_in_instruction = 16;
constexpr double shard_size = 100;  ///< The code that takes as long as a shard's fixed cost.
constexpr int64_t most_shards = 16;

int64_t size_of(const Kernel& kernel) {
  int64_t size = loops_size;
  for_each_stage(kernel.body, [&](const Stage& stage) {
    const int64_t step = std::min(stage.cost(), most_size_of_expr * std::ssize(stage.exprs));
    const int64_t vectors = ceil_div(stage.mapping.lanes, lanes_in_instruction);
    size += stage.kind == Stage::Kind::product ? product_size : loops_size + step * vectors;
  });
  return size;
}

/// Deals the kernels out, the largest first. Each shard has a fixed cost, so small programs get few.
std::vector<Dims> make_shards(const std::vector<Kernel>& kernels, bool can_link) {
  const Dims sizes = mapped(kernels, size_of);
  const auto total = static_cast<double>(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}));
  const auto wanted =
      static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::sqrt(total / shard_size) + 1)));
  std::vector<Dims> shards(can_link ? std::min({wanted, most_shards, std::ssize(kernels)}) : 1);
  Dims loads(shards.size());
  for (const int64_t kernel : sorted_by(sequence(std::ssize(kernels)), [&](int64_t n) { return -sizes[n]; })) {
    const auto lightest = std::min_element(loads.begin(), loads.end());
    *lightest += sizes[kernel];
    shards[lightest - loads.begin()].push_back(kernel);
  }
  return shards;
}

std::string compile_shard(const ScriptWithKernels& lowered, const Dims& kernels, const Backend& backend,
                          const Target& target, const CompileOptions& options, const Dump& dump,
                          const std::string& name) {
  const std::unique_ptr<Code> code = backend.make_code();
  for (const int64_t kernel : kernels) code->add_kernel(lowered.script.kernels[kernel].name, lowered.kernels[kernel]);
  if (dump) dump.write(name + ".mlir", code->text());
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = code->finish(context, options.verify);
  target.configure(*module);
  const auto inspect = [&](const ModuleHook& hook, const char* suffix, bool verify) {
    if (hook) hook(*module);
    std::string text;
    llvm::raw_string_ostream stream(text);
    if ((verify || hook) && llvm::verifyModule(*module, &stream))
      throw InternalError("the LLVM IR of {} is not valid: {}", name, text);
    if (dump) module->print(stream, nullptr);
    dump.write(name + suffix, text);
  };
  inspect(options.before_optimization, ".ll", true);
  target.optimize(*module);
  inspect(options.after_optimization, ".optimized.ll", options.verify);
  if (dump) dump.write(name + ".s", target.emit(*llvm::CloneModule(*module), Target::Output::assembly));
  return target.emit(*module, Target::Output::object);
}

void run_on_threads(int64_t threads, int64_t count, const std::function<void(int64_t)>& task) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) task(index);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t n = 1; n < std::min(threads, count); ++n) helpers.push_back(std::async(std::launch::async, work));
  work();
}

}  // namespace

void generate_code(ScriptWithKernels& lowered, const Backend& backend, const Target& target,
                   const CompileOptions& options, const Dump& dump) {
  if (lowered.kernels.empty()) return;
  const std::vector<Dims> shards = make_shards(lowered.kernels, target.can_link());
  std::vector<std::string> objects(shards.size());
  std::vector<std::exception_ptr> failures(shards.size());
  const auto task = [&](int64_t n) {
    try {
      objects[n] = compile_shard(lowered, shards[n], backend, target, options, dump, formatted("shard{}", n));
    } catch (...) {
      failures[n] = std::current_exception();
    }
  };
  if (options.executor) options.executor(std::ssize(shards), task);
  else run_on_threads(options.threads > 0 ? options.threads : available_cores(), std::ssize(shards), task);
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  Script& script = lowered.script;
  script.code = target.can_link() ? target.link(objects) : std::move(objects[0]);
  target.describe(script.code, script.kernels);
  dump.write("code", script.code);
}

}  // namespace tessera::detail
