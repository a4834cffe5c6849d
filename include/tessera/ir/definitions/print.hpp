#pragma once

#include <tessera/core/codec.hpp>
#include <tessera/ir/print.hpp>
#include <tessera/ir/spelling.hpp>
#include <tessera/reshard/schedule.hpp>

namespace tessera::detail {

/// Writes a Program in MLIR's generic syntax. Ops that StableHLO cannot say become `tessera.NAME` with their encoding.
class Printer {
public:
  Printer(const Program& program, PrintOptions options)
      : program_(program), options_(std::move(options)), names_(program.graph.types.size()) {}

  std::string text() && {
    const Region& body = program_.graph.body;
    meshes_.name(program_.mesh);
    std::vector<std::string> parameters;
    std::vector<std::string> results;
    for (std::size_t n = 0; n < body.parameters.size(); ++n)
      parameters.push_back(formatted("{} {{{}}}", parameter(body.parameters[n]), attributes(program_.parameters[n])));
    for (std::size_t n = 0; n < body.results.size(); ++n)
      results.push_back(
          formatted("{} {{{}}}", mlir_type(program_.graph.types[body.results[n]]), attributes(program_.results[n])));
    out_ = formatted("  func.func public @main({}) -> ({}) {{\n", separated(parameters, ",\n      "),
                     separated(results, ",\n      "));
    block(body, "func.return", "    ");
    return formatted(
        "module @{} attributes {{mhlo.num_partitions = {} : i32{}}} {{\n{}{}  }}\n}}\n", quote(program_.name),
        program_.mesh.size(),
        std::string(program_.per_device ? ", tessera.per_device" : "") + (program_.on_host ? ", tessera.on_host" : ""),
        meshes_.declarations(), out_);
  }

private:
  static std::string location_text(const Location& where) {
    if (const Origin* origin = where.origin.get())
      return formatted(" loc({}({}:{}:{}))", quote(origin->name), quote(origin->file), origin->line, origin->column);
    return where.file ? formatted(" loc({}:{}:{})", quote(*where.file), where.line, where.column) : "";
  }

  std::string parameter(Id id) {
    names_[id] = formatted("%{}", count_++);
    return formatted("{}: {}", names_[id], mlir_type(program_.graph.types[id]));
  }

  std::string names(const Ids& ids) const {
    return separated(mapped(ids, [&](Id id) { return names_[id]; }), ", ");
  }
  std::string types(const Ids& ids) const {
    return formatted("({})", separated(mapped(program_.graph.types_of(ids), mlir_type), ", "));
  }

  std::string attributes(const Port& port) {
    const Placement& placement = port.placement;
    std::string text = "tessera.name = " + quote(port.name);
    if (program_.per_device) text += ", tessera.whole = " + quote(port.type.to_string());
    if (placement.sharding) text += ", " + meshes_.attribute("sdy.sharding", *placement.sharding);
    if (placement.layout || placement.auto_layout)
      text += ", mhlo.layout_mode = " + quote(placement.layout ? placement.layout->to_string() : "auto");
    if (placement.memory_kind != MemoryKind::device)
      text += ", mhlo.memory_kind = " + quote(to_string(placement.memory_kind));
    if (placement.aliases) text += formatted(", tf.aliasing_output = {} : i32", *placement.aliases);
    else if (placement.donated) text += ", jax.buffer_donor = true";
    return text;
  }

  Spelling spelling(const Node& node) {
    const auto* constant = node.as<Constant>();
    if (constant != nullptr && constant->type.bytes() > options_.largest_constant)
      return {"stablehlo.constant", "value = dense_resource<__elided__> : " + mlir_type(constant->type)};
    const auto visitor = [&]<class T>(const T& op) -> Spelling {
      if constexpr (std::is_same_v<T, CustomCall>) {
        return {"stablehlo.custom_call",
                formatted("call_target_name = {}, tessera.encoded = {}", quote(op.target), quote(encoded(op)))};
      } else {
        if (std::optional<Spelling> standard = spell(op, program_.graph.signature(node), meshes_))
          return *std::move(standard);
        return {formatted("tessera.{}", T::name), "tessera.encoded = " + quote(encoded(op))};
      }
    };
    return node.op.visit(visitor);
  }

  void block(const Region& region, std::string_view terminator, const std::string& indent) {
    for (const Node& node : region.nodes) {
      for (const Id result : node.results) names_[result] = formatted("%{}", count_++);
      const Spelling op = spelling(node);
      out_ += formatted("{}{}{}\"{}\"({}){}", indent, names(node.results), node.results.empty() ? "" : " = ", op.name,
                        names(node.operands), op.region);
      for (const Region& inner : node.regions) {
        out_ += &inner == node.regions.data() ? " ({\n" : ", {\n";
        out_ += formatted("{}^bb0({}):\n", indent,
                          separated(mapped(inner.parameters, [&](Id id) { return parameter(id); }), ", "));
        block(inner, node.is<Manual>() ? "sdy.return" : "stablehlo.return", indent + "  ");
        out_ += indent + (&inner == &node.regions.back() ? "})" : "}");
      }
      if (!op.attributes.empty()) out_ += " {" + op.attributes + "}";
      out_ += formatted(" : {} -> {}", types(node.operands), types(node.results));
      if (options_.locations) out_ += location_text(node.location);
      if (options_.comment && !node.results.empty()) out_ += "  // " + options_.comment(node.results[0]);
      out_ += '\n';
    }
    out_ += formatted("{}\"{}\"({}) : {} -> ()\n", indent, terminator, names(region.results), types(region.results));
  }

  const Program& program_;
  PrintOptions options_;
  std::vector<std::string> names_;
  MeshNames meshes_;
  std::string out_;
  int64_t count_ = 0;
};

template <int>
std::string to_text(const Program& program, PrintOptions options) {
  return Printer(program, std::move(options)).text();
}

}  // namespace tessera::detail
