#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

template <int>
Values Draft::add(const Op& op, const Values& operands, std::vector<Region> regions) {
  const Ids ids = uses(operands);
  const Signature signature = program.graph.signature(ids, regions);
  const Types types = op.infer(signature);
  // The scalars of a combiner are in no memory and on no mesh.
  if (in_combiner() && (op.as<Constrain>() || op.as<Relocate>() || op.as<Barrier>())) return values(ids);
  if (in_combiner() && op.as<ShardingGroup>()) return {};
  if (++nodes_ > limits::ops) throw Unsupported("the program has more than the limit of {} ops", limits::ops);
  const Ids results = mapped(types, [&](const TensorType& type) { return define(type, current_); });
  if (const auto* constant = op.as<Constant>(); constant != nullptr && constant->type.rank() == 0)
    scalars_.emplace(results[0], constant->element(0));
  for (const Id id : results) homes_[id].node = std::ssize(open_[current_].region.nodes);
  open_[current_].region.nodes.push_back({op, ids, results, std::move(regions), location});
  return values(results);
}

template <int>
Region Draft::region(const Types& types, const Body& body, Scope scope) {
  if (std::ssize(open_) > limits::nesting)
    throw Unsupported("regions are nested deeper than the limit of {}", limits::nesting);
  open_.push_back({.serial = ++serials_, .scope = scope, .parent = current_});
  const std::size_t mine = current_ = depth();
  // The body is the user's code again.
  const Location outer_location = location;
  const bool outer_in_call = std::exchange(in_call, false);
  const auto close = [&] {
    location = outer_location;
    in_call = outer_in_call;
    Open done = std::move(open_.back());
    open_.pop_back();
    current_ = done.parent;
    return finished(std::move(done));
  };
  try {
    const Ids parameters = mapped(types, [&](const TensorType& type) { return define(type, mine); });
    const Ids results = uses(body(values(parameters)));
    Region region = close();
    return {parameters, std::move(region.nodes), results};
  } catch (...) {
    close();
    throw;
  }
}

template <int>
Values Draft::extend(Id id, const std::function<Values()>& make) {
  const Home home = homes_[id];
  const std::size_t before = open_[home.depth].region.nodes.size();
  const Values results = at_depth(home.depth, make);
  std::vector<Node>& nodes = open_[home.depth].region.nodes;
  Ids ids = nodes[home.node].results;
  const Values more(results.begin() + std::ssize(ids), results.end());
  for (const Value& result : more) {
    ids.push_back(result.id());
    homes_[result.id()] = home;
  }
  nodes[home.node] = std::move(nodes.back());
  nodes[home.node].results = ids;
  for (std::size_t n = before; n + 1 < nodes.size(); ++n) {
    for (const Id result : nodes[n].results) homes_[result].node = -1;
    open_[home.depth].preamble.push_back(std::move(nodes[n]));
  }
  nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(before), nodes.end());
  return more;
}

}  // namespace tessera::detail
