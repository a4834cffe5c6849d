#pragma once

#include <set>

#include <tessera/ir/ids.hpp>
#include <tessera/ir/ops/control.hpp>
#include <tessera/ir/ops/distribution.hpp>
#include <tessera/ir/ops/fourier.hpp>
#include <tessera/ir/ops/indexing.hpp>
#include <tessera/ir/ops/linear_algebra.hpp>
#include <tessera/ir/ops/marks.hpp>
#include <tessera/ir/ops/reductions.hpp>
#include <tessera/ir/ops/shapes.hpp>
#include <tessera/ir/ops/sweep.hpp>

namespace tessera::detail {

/// An immutable variant that copies as a pointer. A std::variant of this many types takes seconds to compile.
template <Operation... Ops>
class OneOf {
public:
  template <Operation T>
  OneOf(T op)
      : index_(number<T>()), infer_(&infer_as<T>), op_(static_cast<const void*>(new T(std::move(op))), &destroy<T>) {}

  Types infer(const Signature& signature) const { return infer_(op_.get(), signature); }
  std::size_t index() const { return index_; }

  template <class T>
  const T* as() const {
    return index_ == number<T>() ? static_cast<const T*>(op_.get()) : nullptr;
  }

  template <class Visitor>
  auto visit(const Visitor& visitor) const {
    using Result = std::common_type_t<std::invoke_result_t<const Visitor&, const Ops&>...>;
    return std::array{&call<Result, Ops, Visitor>...}[index_](visitor, op_.get());
  }

  /// Calls `visitor` with a null pointer to each kind of op.
  template <class Visitor>
  static void for_each_kind(const Visitor& visitor) {
    (visitor(static_cast<const Ops*>(nullptr)), ...);
  }

private:
  template <class T>
  static consteval std::size_t number() {
    constexpr std::array matches{std::is_same_v<T, Ops>...};
    std::size_t n = 0;
    while (!matches.at(n)) ++n;
    return n;
  }

  template <class Result, class T, class Visitor>
  static Result call(const Visitor& visitor, const void* op) {
    return visitor(*static_cast<const T*>(op));
  }

  template <class T>
  static Types infer_as(const void* op, const Signature& signature) {
    return static_cast<const T*>(op)->infer(signature);
  }
  template <class T>
  static void destroy(const void* op) {
    delete static_cast<const T*>(op);
  }

  std::size_t index_;
  Types (*infer_)(const void*, const Signature&);
  std::shared_ptr<const void> op_;
};

using Op = OneOf<Constant, Iota, Elementwise, View, Pad, Reshape, Concatenate, Gather, Scatter, Dot, Convolution,
                 Reduce, ReduceWindow, SelectAndScatter, Scan, Sort, While, Case, Barrier, CustomCall, Constrain,
                 ShardingGroup, Relocate, Manual, Collective, DeviceIndex, Communicate, Sweep, KnownGradient,
                 OwnGradient, Recompute, Fft, Cholesky, TriangularSolve, Reflectors, ReflectorProduct, RaggedDot>;

struct Node;

/// Nodes in an order that defines each value before its uses. Those of ops with control flow may use values of the
/// regions around them. All others work on scalars and are closed.
struct Region {
  Ids parameters;
  std::vector<Node> nodes;
  Ids results;
};

struct Node {
  Op op;
  NodeIds operands;
  NodeIds results;
  std::vector<Region> regions;
  Location location;

  template <class T>
  const T* as() const {
    return op.as<T>();
  }
  template <class... Ts>
  bool is() const {
    return ((op.as<Ts>() != nullptr) || ...);
  }
  bool has_control_flow() const { return is<While, Case, Manual, OwnGradient, Recompute>(); }
};

struct Graph {
  Types types;  ///< Of each value.
  Region body;

  Types types_of(const Ids& ids) const {
    return mapped(ids, [&](Id id) { return types[id]; });
  }

  /// The Reduction that a combiner is, if it is a plain one.
  std::optional<Reduction> reduction_of(const Region& region) const {
    if (region.nodes.size() != 1 || region.parameters.size() != 2) return std::nullopt;
    const Node& node = region.nodes[0];
    const auto* op = node.as<Elementwise>();
    if (op == nullptr || node.results != region.results ||
        !std::is_permutation(node.operands.begin(), node.operands.end(), region.parameters.begin(),
                             region.parameters.end()))
      return std::nullopt;
    if (types[node.results[0]].dtype() == i1 && (op->fn == Fn::bit_or || op->fn == Fn::bit_and))
      return op->fn == Fn::bit_or ? Reduction::max : Reduction::min;
    for (const Reduction kind : {Reduction::sum, Reduction::max, Reduction::min, Reduction::product}) {
      if (op->fn == combiner(kind)) return kind;
    }
    return std::nullopt;
  }

  Signature signature(const Ids& operands, const std::vector<Region>& regions, const Ids& results = {}) const {
    const auto type = [&](const Region& region) {
      return RegionType{types_of(region.parameters), types_of(region.results), reduction_of(region)};
    };
    return {types_of(operands), mapped(regions, type), types_of(results)};
  }
  Signature signature(const Node& node) const { return signature(node.operands, node.regions, node.results); }
};

/// Visits the nodes of `region` and of the regions inside it, outer ones first.
template <class Visit>
void walk(const Region& region, const Visit& visit) {
  for (const Node& node : region.nodes) {
    visit(node);
    for (const Region& inner : node.regions) walk(inner, visit);
  }
}

/// The values from outside that a region uses.
inline std::set<Id> captures(const Region& region) {
  std::set<Id> used(region.results.begin(), region.results.end());
  Ids defined = region.parameters;
  walk(region, [&](const Node& node) {
    used.insert(node.operands.begin(), node.operands.end());
    defined.insert(defined.end(), node.results.begin(), node.results.end());
    for (const Region& inner : node.regions) {
      used.insert(inner.results.begin(), inner.results.end());
      defined.insert(defined.end(), inner.parameters.begin(), inner.parameters.end());
    }
  });
  for (const Id id : defined) used.erase(id);
  return used;
}

/// Its operands, and the values that its regions use from around it.
inline std::set<Id> inputs_of(const Node& node) {
  std::set<Id> inputs(node.operands.begin(), node.operands.end());
  for (const Region& region : node.regions) {
    if (node.has_control_flow()) inputs.merge(captures(region));
  }
  return inputs;
}

/// Whether it is a custom call with a side effect, or has one inside.
inline bool has_side_effect(const Node& node) {
  if (const auto* call = node.as<CustomCall>()) return call->options.has_side_effect;
  return std::ranges::any_of(node.regions,
                             [](const Region& region) { return std::ranges::any_of(region.nodes, has_side_effect); });
}

}  // namespace tessera::detail
