#include <tessera/core/codec.hpp>

#include "compiler/pipeline.hpp"
#include "support/digest.hpp"

namespace tessera::detail {
namespace {

void describe(const Region& region, std::string& out) {
  out += encoded(region.parameters, region.results, region.nodes.size());
  for (const Node& node : region.nodes) {
    out += encoded(node.op.index(), Ids(node.operands), Ids(node.results), node.regions.size());
    out += node.op.visit(Overloaded{[](const Constant& op) { return encoded(op.type, digest(*op.bytes)); },
                                    [](const auto& op) { return encoded(op); }});
    for (const Region& inner : node.regions) describe(inner, out);
  }
}

}  // namespace

std::string fingerprint(const Program& program, const Topology& topology, const CompileOptions& options) {
  std::string description = encoded(std::string(TESSERA_VERSION), topology, options.assignments(), program.name,
                                    program.parameters, program.results, program.mesh, program.per_device);
  describe(program.graph.body, description);
  return digest(description);
}

}  // namespace tessera::detail
