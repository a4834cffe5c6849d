#include "compiler/pipeline.hpp"

#include <tessera/reshard/traffic.hpp>

#include "compiler/generate_code.hpp"
#include "passes/passes.hpp"
#include "support/machine.hpp"

namespace tessera::detail {
namespace {

int64_t temp_bytes(const Script& script) {
  int64_t scratch = 0;
  for (const KernelInfo& kernel : script.kernels) scratch = std::max(scratch, kernel.scratch_bytes);
  return std::accumulate(script.arena_bytes.begin(), script.arena_bytes.end(), scratch);
}

struct Work {
  int64_t flops = 0;
  int64_t bytes_moved = 0;
};

/// A loop counts as one trip, and a choice as its costliest branch.
Work work_of(const Script& script, int64_t block, std::unordered_map<const Schedule*, int64_t>& moved) {
  Work work;
  for (const Step& step : script.blocks[block]) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) work.flops += script.kernels[launch->kernel].flops;
    if (const auto* communication = std::get_if<Communication>(&step.action)) {
      const auto [known, added] = moved.try_emplace(communication->schedule.get());
      if (added) known->second = traffic(*communication->schedule, communication->target.type.dtype(), {}).bytes;
      work.bytes_moved += known->second;
    }
    const bool chooses = std::holds_alternative<Choice>(step.action);
    const auto combined = [chooses](int64_t a, int64_t b) { return chooses ? std::max(a, b) : a + b; };
    Work inside;
    for (const int64_t inner : blocks_of(step)) {
      const Work own = work_of(script, inner, moved);
      inside.flops = combined(inside.flops, own.flops);
      inside.bytes_moved = combined(inside.bytes_moved, own.bytes_moved);
    }
    work.flops += inside.flops;
    work.bytes_moved += inside.bytes_moved;
  }
  return work;
}

Figures figures_of(const Script& script, int64_t replicas) {
  std::unordered_map<const Schedule*, int64_t> moved;
  const Work work = work_of(script, 0, moved);
  Figures figures{.temp_bytes = temp_bytes(script)};
  figures.flops = work.flops;
  figures.bytes_moved = replicas * work.bytes_moved;
  for (const std::shared_ptr<const std::string>& constant : script.constants)
    figures.constant_bytes += std::ssize(*constant);
  return figures;
}

class Pipeline {
public:
  Pipeline(const Program& program, const Topology& topology, const CompileOptions& options)
      : source_(program),
        options_(options),
        costs_(options.costs.value_or(CostModel::of(topology)).with(options.cost_figures)),
        dump_(options.dump, program.name) {
    dump_.write_pass("input", program);
  }

  /// A frugal program spends traffic to save memory.
  Program front_end(bool frugal) {
    Program program = source_;
    override_placements(program, options_);
    replications.clear();
    if (!program.per_device) {
      const SimplifyOptions global{.hoist = !frugal};
      rewrite("simplify", program, [&] { return simplify(program.graph, global); });
      rewrite("expand", program, [&] { return simplify(expand(program.graph), global); });
      const Shardings shardings = timed("propagate", [&] { return propagate(program); });
      dump_.write_pass("propagate", program, [&](Id id) { return shardings[id].spec(); });
      program =
          timed("partition", [&] { return partition(program, shardings, {options_, costs_, frugal}, replications); });
    }
    rewrite("partition-simplify", program,
            [&] { return simplify(program.graph, {.per_device = true, .hoist = !frugal}); });
    assign_layouts(program);
    dump_.write_pass("layouts", program);
    return program;
  }

  Lowered back_end(Program program, const ProcessorTraits& traits, bool frugal) {
    rewrite("split-reductions", program, [&] { return split_reductions(program.graph, traits.task_instructions); });
    if (traits.is_gpu())
      rewrite("split-lines", program, [&] { return split_lines(program.graph, traits.task_instructions); });
    else rewrite("orient-products", program, [&] { return orient_products(program.graph, traits); });
    rewrite("isolate-operands", program, [&] { return isolate_operands(program.graph, traits); });
    timed("read-before-updates", [&] { return read_before_updates(program.graph), 0; });
    Plan plan = timed("fuse", [&] { return make_stages(program, traits); });
    timed("coalesce", [&] { return coalesce_copies(plan), 0; });
    timed("group", [&] { return group_stages(plan, traits, frugal), 0; });
    return timed("tile", [&] { return make_script(std::move(plan), traits); });
  }

  std::string generate(const Lowered& lowered, const Target& target) {
    return timed("generate-code", [&] { return generate_code(lowered, target, options_, dump_); });
  }

  const Dump& dump() const { return dump_; }

  std::vector<Replication> replications;

private:
  template <class Pass>
  std::invoke_result_t<Pass> timed(const char* name, const Pass& pass) {
    const Stopwatch watch;
    auto result = pass();
    if (options_.on_pass) options_.on_pass({name, watch.seconds()});
    return result;
  }

  void rewrite(const char* name, Program& program, const std::function<Graph()>& pass) {
    program.graph = timed(name, pass);
    dump_.write_pass(name, program);
  }

  const Program& source_;
  const CompileOptions& options_;
  CostModel costs_;
  Dump dump_;
};

}  // namespace

Program run_front_end(const Program& program, const Topology& topology, const CompileOptions& options) {
  return Pipeline(program, topology, options).front_end(options.memory_limit.has_value());
}

Image run_pipeline(const Program& program, const Topology& topology, const CompileOptions& options,
                   const std::function<const Target&()>& target) {
  Pipeline pipeline(program, topology, options);
  Image image{.name = program.name, .topology = topology, .options = options.assignments()};
  const Program local = pipeline.front_end(/*frugal=*/false);
  assign_devices(image, local, options);
  if (options.stop_after == CompileOptions::StopAfter::code) {
    Lowered lowered = pipeline.back_end(local, target().traits(), /*frugal=*/false);
    const int64_t limit = options.memory_limit.value_or(INT64_MAX);
    if (temp_bytes(lowered.script) > limit)
      lowered = pipeline.back_end(pipeline.front_end(/*frugal=*/true), target().traits(), /*frugal=*/true);
    image.figures = figures_of(lowered.script, options.replicas);
    require(image.figures.temp_bytes <= limit,
            "'{}' needs {} bytes of temporary memory on each device, over the memory_limit of {}", program.name,
            image.figures.temp_bytes, limit);
    lowered.script.code = pipeline.generate(lowered, target());
    if (!lowered.kernels.empty()) target().describe(lowered.script.code, lowered.script.kernels);
    pipeline.dump().write("code", lowered.script.code);
    image.script = std::move(lowered.script);
  }
  image.replications = std::move(pipeline.replications);
  if (pipeline.dump()) pipeline.dump().write("steps.txt", Executable(std::make_shared<const Image>(image)).to_string());
  return image;
}

}  // namespace tessera::detail
