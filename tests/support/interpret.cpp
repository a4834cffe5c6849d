#include "support/interpret.hpp"

#include "graph/evaluate.hpp"

namespace tessera::detail {
namespace {

/// Inside a manual region every device has values of its own. Outside, one stands for all.
class Interpreter {
public:
  explicit Interpreter(const Graph& graph) : graph_(graph) {}

  Tensors run(const Tensors& arguments) {
    bind(shared, graph_.body.parameters, arguments);
    run_region(graph_.body, {shared});
    return lookup(shared, graph_.body.results);
  }

private:
  static constexpr int64_t shared = -1;

  void bind(int64_t device, const Ids& ids, Tensors values) {
    for (std::size_t n = 0; n < ids.size(); ++n) values_[{device, ids[n]}] = std::move(values[n]);
  }
  const Tensor& lookup(int64_t device, Id id) const {
    return values_.at({values_.contains({device, id}) ? device : shared, id});
  }
  Tensors lookup(int64_t device, const Ids& ids) const {
    return mapped(ids, [&](Id id) { return lookup(device, id); });
  }

  void run_region(const Region& region, const Dims& devices) {
    for (const Node& node : region.nodes) {
      if (node.is<While>()) run_loop(node, devices);
      else if (node.is<Manual>()) run_manual(node, *node.as<Manual>(), devices);
      else if (node.is<Case, Recompute>()) run_branches(node, devices);
      else
        for (const int64_t device : devices) bind(device, node.results, run_op(node, device));
    }
  }

  Tensors run_op(const Node& node, int64_t device) {
    if (node.is<DeviceIndex>()) return {{u32, {static_cast<Bits>(std::max<int64_t>(device, 0))}}};
    if (const auto* op = node.as<Collective>()) return {receive(node, *op, device)};
    const auto callable = [&](const Region& region) -> ScalarRegion {
      return [this, &region, device](const std::vector<Bits>& scalars) {
        for (std::size_t n = 0; n < scalars.size(); ++n)
          values_[{device, region.parameters[n]}] = {graph_.types[region.parameters[n]], {scalars[n]}};
        run_region(region, {device});
        return mapped(region.results, [&](Id id) { return lookup(device, id).elements[0]; });
      };
    };
    return interpret_op(node.op, lookup(device, node.operands), graph_.types_of(node.results),
                        mapped(node.regions, callable),
                        node.regions.empty() ? std::nullopt : graph_.reduction_of(node.regions[0]));
  }

  void run_loop(const Node& node, Dims devices) {
    const auto copy = [&](const Ids& from, const Ids& to) {
      for (const int64_t device : devices) bind(device, to, lookup(device, from));
    };
    copy(node.operands, node.results);
    while (!devices.empty()) {
      copy(node.results, node.regions[0].parameters);
      run_region(node.regions[0], devices);
      std::erase_if(devices,
                    [&](int64_t device) { return lookup(device, node.regions[0].results[0]).elements[0] == 0; });
      copy(node.results, node.regions[1].parameters);
      if (!devices.empty()) run_region(node.regions[1], devices);
      copy(node.regions[1].results, node.results);
    }
  }

  void run_branches(const Node& node, const Dims& devices) {
    for (std::size_t n = 0; n < node.regions.size(); ++n) {
      Dims takers = devices;
      std::erase_if(takers, [&](int64_t device) {
        return node.is<Case>() &&
               std::min<Bits>(lookup(device, node.operands[0]).elements[0], node.regions.size() - 1) != n;
      });
      if (!takers.empty()) run_region(node.regions[n], takers);
      for (const int64_t device : takers) bind(device, node.results, lookup(device, node.regions[n].results));
    }
  }

  void run_manual(const Node& node, const Manual& op, const Dims& outer) {
    const Region& body = node.regions[0];
    const Dims devices = outer == Dims{shared} ? op.mesh.devices() : outer;
    for (const int64_t device : devices) {
      for (std::size_t n = 0; n < op.in.size(); ++n) {
        const TensorType& tile = graph_.types[body.parameters[n]];
        values_[{device, body.parameters[n]}] = make_tensor(tile, [&](Dims index) {
          for (int64_t d = 0; d < tile.rank(); ++d)
            index[d] += coordinate(op.split(op.in[n], d), op.mesh.position(device).value_or(0)) * tile.extent(d);
          return lookup(device, node.operands[n]).at(index);
        });
      }
    }
    run_region(body, devices);
    for (const int64_t device : outer) {
      const int64_t own = op.mesh.position(device).value_or(0);
      for (std::size_t n = 0; n < op.out.size(); ++n) {
        const Dims& tile = graph_.types[body.results[n]].shape();
        values_[{device, node.results[n]}] = make_tensor(graph_.types[node.results[n]], [&](Dims index) {
          int64_t holder = own - position_of(op.axes, coordinate(op.axes, own));
          for (int64_t d = 0; d < std::ssize(tile); ++d)
            holder += position_of(op.split(op.out[n], d), std::exchange(index[d], index[d] % tile[d]) / tile[d]);
          return lookup(op.mesh.device(holder), body.results[n]).at(index);
        });
      }
    }
  }

  Tensor receive(const Node& node, const Collective& op, int64_t device) const {
    using enum Collective::Kind;
    const TensorType& type = graph_.types[node.results[0]];
    const Dims& source = graph_.types[node.operands[0]].shape();
    const auto group = std::find_if(op.groups.begin(), op.groups.end(), [&](const Dims& any) {
      return op.kind == collective_permute ? any[1] == device : contains(any, device);
    });
    if (group == op.groups.end()) return {type, std::vector<Bits>(type.elements())};
    const int64_t size = std::ssize(*group);
    return make_tensor(type, [&](Dims index) {
      int64_t sender = 0;
      if (op.concat_dim >= 0) {
        const int64_t piece = type.extent(op.concat_dim) / size;
        sender = std::exchange(index[op.concat_dim], index[op.concat_dim] % piece) / piece;
      }
      if (op.split_dim >= 0) index[op.split_dim] += index_of(*group, device) * (source[op.split_dim] / size);
      Bits value = lookup((*group)[sender], node.operands[0]).at(index);
      for (int64_t n = 1; op.reduces() && n < size; ++n)
        value = evaluate({combiner(op.reduction)}, type.dtype(),
                         std::array{value, lookup((*group)[n], node.operands[0]).at(index)});
      return value;
    });
  }

  const Graph& graph_;
  std::map<std::pair<int64_t, Id>, Tensor> values_;
};

}  // namespace

Tensors interpret(const Program& program, const Tensors& arguments) {
  return Interpreter(program.graph).run(arguments);
}

}  // namespace tessera::detail
