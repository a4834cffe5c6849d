#include "compiler/pipeline.hpp"

#include "compiler/fit_memory.hpp"
#include "compiler/generate_code.hpp"
#include "compiler/pass_runner.hpp"
#include "graph/passes.hpp"
#include "graph/types/passes.hpp"
#include "kernel/lower/fusion.hpp"
#include "kernel/passes.hpp"
#include "spmd/passes.hpp"
#include "sweep/passes.hpp"

namespace tessera::detail {
namespace {

/// The share by which temporaries may grow to hide transfers.
constexpr double memory_for_overlap = 0.125;

/// One try at compiling. A frugal one spends traffic and time to save memory.
struct Attempt {
  const Topology& topology;
  const CompileOptions& options;
  PassRunner& passes;
  bool frugal = false;
  std::vector<Replication> replications;

  /// The shardings are those that the program would have without sweeps.
  SweepCriteria criteria_for(const Program& program) const {
    const auto found = std::make_shared<Shardings>();
    const auto sharding_of = [&program, found](Id id) -> const Sharding& {
      if (found->empty()) *found = propagate(program);
      return (*found)[id];
    };
    const auto tile_elements = [&program, sharding_of](Id id) {
      return product(sharding_of(id).tile_shape(program.graph.types[id].shape()));
    };
    const auto is_sum_split = [&program, sharding_of](const Node& node) {
      const Dot& op = *node.as<Dot>();
      return program.mesh.size() > 1 && std::ranges::any_of(other_dims(op.labels(), op.result), [&](int64_t label) {
               const Axes& first = sharding_of(node.operands[0]).axes(index_of(op.lhs, label));
               return !shared(first, sharding_of(node.operands[1]).axes(index_of(op.rhs, label))).empty();
             });
    };
    return {tile_elements, is_sum_split, frugal};
  }

  void make_sweeps(Program& program, const SimplifyOptions& options) const {
    for (const auto pass : {split_joined_scores, recompute_stacked_scores, recompute_returned_scores, find_sweeps}) {
      if (const std::optional<Graph> graph = pass(program.graph, criteria_for(program)))
        program.graph = simplify(*graph, options);
    }
  }

  CostModel costs() const { return options.costs.value_or(CostModel::of(topology)).with(options.cost_figures); }
  PartitionOptions for_partition() const { return {options, costs(), frugal, has_dear_branches(topology.target())}; }
  Rates rates() const {
    const CostModel model = costs();
    return {model.flops, model.memory_bandwidth,
            (topology.hosts() > 1 ? model.between_hosts : model.inside_host).bandwidth};
  }

  Program front_end(Program program) {
    override_placements(program, options);
    const Program declared{.parameters = program.parameters, .results = program.results};
    passes.run("lower-types", program, [&] {
      if (auto graph = program.per_device ? std::nullopt : expand_algorithms(program.graph, program.mesh))
        program.graph = *std::move(graph);
      lower_types(program);
    });
    if (!program.per_device) {
      const SimplifyOptions global{.hoist = !frugal};

      Shardings shardings;
      passes.run("simplify", program, [&] { program.graph = simplify(program.graph, global); });
      passes.run("expand", program, [&] { program.graph = simplify(expand(program.graph), global); });
      passes.run("find-sweeps", program, [&] { make_sweeps(program, global); });
      passes.run("propagate", Sharded{program, shardings}, [&] {
        shardings = propagate(program);
        if (options.even_ports) make_ports_even(program, shardings);
      });
      passes.run("partition", program, [&] { program = partition(program, shardings, for_partition(), replications); });
    }
    const SimplifyOptions local{.per_device = true, .hoist = !frugal};
    passes.run("partition-simplify", program, [&] {
      if (auto graph = expand_ragged_dots(program.graph, has_dear_branches(topology.target())))
        program.graph = *std::move(graph);
      program.graph = simplify(program.graph, local);
      reduce_early(program.graph);
    });
    passes.run("layouts", program, [&] {
      assign_layouts(program);
      declare_ports(program, declared);
      assign_aliases(program);
    });
    return program;
  }

  ScriptWithKernels back_end(Program program, const Backend& backend, const Savings& savings) const {
    Graph& graph = program.graph;
    const auto take = [&](const std::optional<Graph>& changed) {
      if (changed) graph = simplify(*changed, {.per_device = true, .hoist = !frugal});
    };
    take(store_ports(program));
    passes.run("update-stacks", program, [&] { take(update_stacks(graph)); });
    if (savings.stack_bytes > 0)
      passes.run("recompute-stacks", program, [&] { take(recompute_stacks(graph, savings.stack_bytes, rates())); });
    passes.run("plan-sweeps", program, [&] {
      take(plan_sweeps(graph, backend));
      take(finish_softmax_means(graph));
    });
    passes.run("split-reductions", program, [&] {
      const auto parts = [&](const ProductSizes& sizes) { return backend.product_parts(sizes); };
      graph = split_reductions(graph, backend.traits().task_instructions, parts);
    });
    for (const Pass<Graph>& pass : backend.graph_passes()) passes.run(pass.name, program, [&] { pass.run(graph); });
    if (savings.value_bytes > 0) {
      passes.run("recompute-values", program, [&] {
        graph = recompute_values(graph, choose_fused(graph, backend, /*frugal=*/true), savings.value_bytes, rates());
      });
    }
    passes.run("read-before-updates", program, [&] { read_before_updates(graph); });

    StagedScript staged;
    passes.run("fuse", staged, [&] { staged = make_stages(program, backend, savings.are_wanted()); });
    passes.run("coalesce", staged, [&] { coalesce_copies(staged); });
    passes.run("write-early", staged, [&] { write_results_early(staged); });
    passes.run("group", staged, [&] { group_stages(staged, backend, savings.are_wanted()); });
    for (const Pass<StagedScript>& pass : backend.script_passes())
      passes.run(pass.name, staged, [&] { pass.run(staged); });

    ScriptWithKernels lowered;
    const double spare_memory =
        (topology.hosts() > 1 || backend.overlaps_local_transfers()) && !savings.are_wanted() ? memory_for_overlap : 0;
    passes.run("tile", lowered, [&] { lowered = make_kernels(std::move(staged), backend); });
    passes.run("schedule", lowered.script, [&] { schedule_steps(lowered.script, spare_memory); });
    passes.run("place", lowered.script, [&] { place_buffers(lowered.script); });
    return lowered;
  }
};

}  // namespace

Program run_front_end(const Program& program, const Topology& topology, const CompileOptions& options) {
  PassRunner passes(program, options);
  return Attempt{topology, options, passes, options.memory_limit.has_value()}.front_end(program);
}

Image run_pipeline(const Program& program, const Topology& topology, const CompileOptions& options,
                   const std::function<const Target&()>& target) {
  PassRunner passes(program, options);
  Attempt attempt{topology, options, passes};
  Image image{.name = program.name, .topology = topology, .options = options.assignments()};
  Program local = attempt.front_end(program);
  assign_devices(image, local, options);

  if (options.stop_after == CompileOptions::StopAfter::code) {
    const std::unique_ptr<Backend> backend = make_backend(target().traits(), options);
    ScriptWithKernels lowered = fit_memory(image, options, [&](const Savings& savings) {
      if (std::exchange(attempt.frugal, savings.frugal) != savings.frugal) {
        attempt.replications.clear();
        local = attempt.front_end(program);
      }
      return attempt.back_end(local, *backend, savings);
    });
    image.figures = figures_of(lowered.script, options.replicas);
    passes.time("generate-code", [&] { generate_code(lowered, *backend, target(), options, passes.dump()); });
    image.script = std::move(lowered.script);
  }
  image.replications = std::move(attempt.replications);
  if (passes.dump()) passes.dump().write("steps.txt", Executable(std::make_shared<const Image>(image)).to_string());
  return image;
}

}  // namespace tessera::detail
