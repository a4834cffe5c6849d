#include "graph/rewriter.hpp"

namespace tessera::detail {

Graph Rewriter::run() {
  const Values parameters =
      mapped(source_.body.parameters, [&](Id id) { return draft().parameter(source_.types[id]); });
  return draft().graph(inline_region(source_.body, parameters), Draft::Keep::no);
}

void Rewriter::rewrite_node(const Node& node) {
  draft().location = node.location;
  const Values operands = lookup(node.operands);
  Values results =
      node.has_control_flow() ? rewrite(node, operands) : at(node.location, [&] { return rewrite(node, operands); });
  for (std::size_t n = 0; n < results.size(); ++n) values_[node.results[n]] = std::move(results[n]);
}

void Rewriter::rewrite_early(const Node& node) {
  const Location now = draft().location;
  if (early_.insert(&node).second) rewrite_node(node);
  draft().location = now;
}

Values Rewriter::inline_region(const Region& region, const Values& arguments) {
  const Location outer = draft().location;
  for (std::size_t n = 0; n < arguments.size(); ++n) values_[region.parameters[n]] = arguments[n];
  for (const Node& node : region.nodes) {
    if (!early_.contains(&node)) rewrite_node(node);
  }
  draft().location = outer;
  return lookup(region.results);
}

Values Rewriter::copy(const Node& node, const Values& operands) {
  const Draft::Scope scope = node.has_control_flow() ? Draft::Scope::open : Draft::Scope::closed;
  return draft().add(node.op, operands, mapped(node.regions, [&](const Region& region) {
                       return draft().region(source_.types_of(region.parameters), body_of(region), scope);
                     }));
}

int64_t index_value(DType dtype, Bits bits) {
  return is_signed(dtype) ? std::clamp(sign_extended(dtype, bits), -farthest_index, farthest_index)
                          : static_cast<int64_t>(std::min<Bits>(bits, farthest_index));
}

Value in_parts(const Value& x, int64_t dim, int64_t parts, Bits fill) {
  const int64_t length = ceil_div(x.extent(dim), parts);
  Dims shape = x.shape();
  shape[dim] = length;
  shape.insert(shape.begin() + dim, parts);
  IndexMap map = IndexMap::along(shape, other_dims(std::ssize(shape), {dim}));
  map.reads[dim].terms = {{dim, length}, {dim + 1, 1}};
  return emit(View{map, fill}, {x});
}

}  // namespace tessera::detail
