#include "graph/rewriter.hpp"
#include "graph/views.hpp"
#include "spmd/passes.hpp"

namespace tessera::detail {
namespace {

bool is_open(const Placement& placement) { return placement.auto_layout && !placement.layout; }

}  // namespace

/// An `auto` layout is that of the port's alias, the one in which a transpose next to the port moves nothing, or that
/// of an elementwise source.
void assign_layouts(Program& program) {
  const Graph& graph = program.graph;
  const UseIndex index(graph);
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
    // The user has the argument already, so the result gives way if it can.
    const int64_t result = index_of(graph.body.results, node.results[0]);
    const bool result_is_open = result >= 0 && is_open(program.results[result].placement);
    if (!result_is_open && parameter != numbers.end() && index.uses(node.operands[0]) == 1 &&
        program.parameters[parameter->second].placement.auto_layout)
      preferred.emplace(node.operands[0], mapped(minor_first, [&](int64_t d) { return index_of(*dims, d); }));
    else preferred.emplace(node.results[0], pick(*dims, minor_first));
  }
  const auto settle = [&](Port& port, Id id) {
    Placement& placement = port.placement;
    const bool chosen = std::exchange(placement.auto_layout, false) && preferred.contains(id);
    if (!placement.layout) placement.layout = chosen ? preferred.at(id) : Layout::row_major(port.type.rank());
  };
  for (std::size_t n = 0; n < program.parameters.size(); ++n) {
    Placement& own = program.parameters[n].placement;
    Port* alias = own.aliases ? &program.results[*own.aliases] : nullptr;
    if (alias != nullptr && is_open(own) && !is_open(alias->placement))
      own.layout = alias->placement.layout.value_or(Layout::row_major(alias->type.rank()));
    settle(program.parameters[n], graph.body.parameters[n]);
    if (alias != nullptr && is_open(alias->placement)) alias->placement.layout = own.layout;
  }
  for (std::size_t n = 0; n < program.results.size(); ++n) settle(program.results[n], graph.body.results[n]);
}

void assign_aliases(Program& program) {
  const std::vector<ArraySpec> results = mapped(program.results, spec_of);
  std::vector<bool> taken(results.size());
  for (const Port& parameter : program.parameters) {
    const std::optional<int64_t> aliases = parameter.placement.aliases;
    if (!aliases) continue;
    if (!results[*aliases].equivalent(spec_of(parameter)))
      throw ProgramError("'{}' cannot alias result {}, since {}; place both alike, or only donate it", parameter.name,
                         *aliases, difference(spec_of(parameter), results[*aliases]));
    taken[*aliases] = true;
  }
  for (Port& parameter : program.parameters) {
    Placement& placement = parameter.placement;
    if (!placement.donated || placement.aliases) continue;
    const ArraySpec spec = spec_of(parameter);
    for (int64_t n = 0; !placement.aliases && n < std::ssize(results); ++n) {
      if (!taken[n] && results[n].equivalent(spec)) placement.aliases = n;
    }
    if (placement.aliases) taken[*placement.aliases] = true;
  }
}

}  // namespace tessera::detail
