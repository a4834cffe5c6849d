#include "passes/folder.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tessera::detail {
namespace {

/// An `auto` layout is the one in which a transpose next to the port moves nothing, or that of an elementwise source.
void choose_layouts(Program& program) {
  const Graph& graph = program.graph;
  const std::vector<int> uses = count_uses(graph);
  std::unordered_map<Id, Layout> preferred;
  std::unordered_map<Id, std::size_t> numbers;
  for (std::size_t n = 0; n < program.parameters.size(); ++n) {
    numbers.emplace(graph.body.parameters[n], n);
    if (const std::optional<Layout>& fixed = program.parameters[n].placement.layout)
      preferred.emplace(graph.body.parameters[n], *fixed);
  }
  for (const Node& node : graph.body.nodes) {
    for (const Id id : node.is<Elementwise>() ? node.operands : NodeIds{}) {
      if (preferred.contains(id)) preferred.emplace(node.results[0], preferred.at(id));
    }
    const auto* view = node.as<View>();
    const std::optional<Dims> dims =
        view != nullptr ? permutation_of(view->map, graph.types[node.operands[0]].shape()) : std::nullopt;
    if (!dims) continue;
    const Dims minor_first = Layout::row_major(std::ssize(*dims)).minor_to_major();
    const auto parameter = numbers.find(node.operands[0]);
    if (parameter != numbers.end() && uses[node.operands[0]] == 1 &&
        program.parameters[parameter->second].placement.auto_layout)
      preferred.emplace(node.operands[0], mapped(minor_first, [&](int64_t d) { return index_of(*dims, d); }));
    else preferred.emplace(node.results[0], pick(*dims, minor_first));
  }
  for (const auto& [ports, ids] :
       {std::tie(program.parameters, graph.body.parameters), std::tie(program.results, graph.body.results)}) {
    for (std::size_t n = 0; n < ports.size(); ++n) {
      Placement& placement = ports[n].placement;
      const bool chosen = std::exchange(placement.auto_layout, false) && preferred.contains(ids[n]);
      if (!placement.layout) placement.layout = chosen ? preferred.at(ids[n]) : Layout::row_major(ports[n].type.rank());
    }
  }
}

}  // namespace

ArraySpec spec_of(const Port& port) {
  const Placement& placement = port.placement;
  if (!placement.sharding) throw ProgramError("'{}' of a per-device program has no sharding", port.name);
  return {port.type, placement.sharding->sharding(), placement.layout, placement.memory_kind};
}

void assign_layouts(Program& program) {
  choose_layouts(program);
  const std::vector<ArraySpec> results = mapped(program.results, spec_of);
  std::vector<bool> taken(results.size());
  for (const bool named : {true, false}) {
    for (Port& parameter : program.parameters) {
      std::optional<int64_t>& aliases = parameter.placement.aliases;
      if (!parameter.placement.donated || aliases.has_value() != named) continue;
      const ArraySpec spec = spec_of(parameter);
      const auto fits = [&](int64_t n) { return !taken[n] && results[n].equivalent(spec); };
      if (aliases) {
        require(*aliases >= 0 && *aliases < std::ssize(results) && !taken[*aliases],
                "'{}' is donated to result {}, which does not exist or is taken", parameter.name, *aliases);
        // The argument is still consumed; the result just gets memory of its own.
        if (!fits(*aliases)) aliases.reset();
      }
      for (int64_t n = 0; !named && !aliases && n < std::ssize(results); ++n) {
        if (fits(n)) aliases = n;
      }
      if (aliases) taken[*aliases] = true;
    }
  }
}

}  // namespace tessera::detail
