#include "graph/types/complex_functions.hpp"
#include "graph/types/passes.hpp"
#include "graph/types/small_types.hpp"

namespace tessera::detail {
namespace {

std::size_t count_parts(DType dtype) { return is_complex(dtype) ? 2 : 1; }

Bits part_of(DType dtype, Bits bits, std::size_t part) {
  return part == 0 ? stand_in_bits(dtype, real_bits(dtype, bits)) : imaginary_bits(dtype, bits);
}

Constant part_of(const Constant& op, std::size_t part) {
  const TensorType type = op.type.with_dtype(stand_in(op.type.dtype()));
  const int64_t size = element_bytes(type.dtype());
  std::string bytes(type.bytes(), '\0');
  for (int64_t n = 0; n < type.elements(); ++n)
    store_bits(type.dtype(), &bytes[n * size], part_of(op.type.dtype(), op.element(n), part));
  return {type, std::make_shared<const std::string>(std::move(bytes))};
}

/// The parts of numbers of type `from`, as those of `to`.
Values converted_parts(const Values& parts, DType from, DType to) {
  if (from == to) return parts;
  const Value first = narrowed(computable(parts[0], from), real_type(to));
  if (!is_complex(to)) return {first};
  return {first, is_complex(from) ? convert(parts[1], first.dtype()) : first.builder().full(first.type(), 0)};
}

/// Rebuilds a graph with one or two values for each of the source's.
class TypeLowering {
public:
  explicit TypeLowering(const Graph& source) : source_(source), parts_(source.types.size()) { builder_.locate({}); }

  Graph run() {
    for (const Id id : source_.body.parameters) take_apart(id, draft().parameter(stand_in(source_.types[id])));
    run_nodes(source_.body);
    return draft().graph(mapped(source_.body.results, [&](Id id) { return interleaved(id); }), Draft::Keep::no);
  }

private:
  Draft& draft() const { return builder_.draft(); }
  DType dtype_of(Id id) const { return source_.types[id].dtype(); }

  Values parts_of(const Ids& ids) const {
    Values all;
    for (const Id id : ids) all.insert(all.end(), parts_[id].begin(), parts_[id].end());
    return all;
  }
  Types types_of_parts(const Ids& ids) const {
    Types all;
    for (const Id id : ids)
      all.insert(all.end(), count_parts(dtype_of(id)), source_.types[id].with_dtype(stand_in(dtype_of(id))));
    return all;
  }
  void bind(const Ids& ids, const Values& parts) {
    auto next = parts.begin();
    for (const Id id : ids) {
      const auto first = std::exchange(next, next + static_cast<std::ptrdiff_t>(count_parts(dtype_of(id))));
      parts_[id] = {first, next};
    }
  }

  /// A value as it lies in memory.
  Value interleaved(Id id) const {
    if (!is_complex(dtype_of(id))) return parts_[id][0];
    return whole_.contains(id) ? whole_.at(id) : stack(parts_[id], -1);
  }
  Values take_apart(Id id, const Value& whole) {
    if (!is_complex(dtype_of(id))) return parts_[id] = {whole};
    whole_.insert_or_assign(id, whole);
    return parts_[id] = {slab_at(whole, whole.rank() - 1, 0), slab_at(whole, whole.rank() - 1, 1)};
  }

  Values run_nodes(const Region& region) {
    const Restored around(draft().location);
    for (const Node& node : region.nodes) {
      draft().location = node.location;
      bind(node.results, node.has_control_flow() ? lower(node) : at(node.location, [&] { return lower(node); }));
    }
    return parts_of(region.results);
  }

  /// The same op on all parts at once. Its regions take the parts of each of their parameters in turn.
  Values on_all_parts(const Op& op, const Node& node) {
    const Draft::Scope scope = node.has_control_flow() ? Draft::Scope::open : Draft::Scope::closed;
    const auto lowered = [&](const Region& region) {
      const auto body = [&](const Values& arguments) {
        bind(region.parameters, arguments);
        return run_nodes(region);
      };
      return draft().region(types_of_parts(region.parameters), body, scope);
    };
    return draft().add(op, parts_of(node.operands), mapped(node.regions, lowered));
  }

  /// An op of its own for each part. Operands that are not complex serve both.
  Values on_each_part(const Node& node, const std::function<Op(std::size_t)>& op_for, const Body& combine = {}) {
    Values results;
    for (std::size_t part = 0; part < count_parts(dtype_of(node.results.empty() ? node.operands[0] : node.results[0]));
         ++part) {
      const Values operands =
          mapped(node.operands, [&](Id id) { return part == 0 ? parts_[id].front() : parts_[id].back(); });
      std::vector<Region> regions;
      if (combine) regions.push_back(combiner_region({operands[0]}, combine));
      results = joined(std::move(results), draft().add(op_for(part), operands, std::move(regions)));
    }
    return results;
  }
  Values on_each_part(const Node& node, const Body& combine = {}) {
    return on_each_part(node, [&](std::size_t /*part*/) { return node.op; }, combine);
  }

  Values lower(const Node& node) {
    if (node.is<KnownGradient, OwnGradient>())
      return parts_of(pick<Id>(node.operands, sequence(std::ssize(node.results))));
    if (node.is<Recompute>()) return run_nodes(node.regions[0]);
    const auto is_affected = [&](Id id) { return has_stand_in(dtype_of(id)); };
    if (std::ranges::none_of(node.operands, is_affected) && std::ranges::none_of(node.results, is_affected))
      return on_all_parts(node.op, node);
    return node.op.visit([&](const auto& op) { return lower(op, node); });
  }

  template <class T>
  Values lower(const T& op, const Node& node) {
    if constexpr (is_one_of<T, Pad, Reshape, Concatenate, Constrain, ShardingGroup, Relocate>)
      return on_each_part(node);
    else if constexpr (is_one_of<T, While, Case, Barrier>) return on_all_parts(op, node);
    else if constexpr (is_one_of<T, Reduce, ReduceWindow, Scan, Scatter>) return lower_combination(node);
    else if constexpr (is_one_of<T, Dot, Convolution, RaggedDot>) return lower_product(op, node);
    else throw Unsupported("{} is not defined for {}", T::name, list(source_.types_of(node.operands)));
  }

  Values lower(const Constant& op, const Node& node) {
    return on_each_part(node, [&](std::size_t part) { return part_of(op, part); });
  }
  Values lower(const Iota& op, const Node& /*node*/) {
    const DType counter = counter_type(op.type.extent(op.dim));
    return converted_parts({builder_.iota(op.type.with_dtype(counter), op.dim)}, counter, op.type.dtype());
  }
  Values lower(const View& op, const Node& node) {
    return on_each_part(
        node, [&](std::size_t part) { return View{op.map, part_of(dtype_of(node.results[0]), op.fill, part)}; });
  }
  Values lower(const Gather& op, const Node& node) {
    return on_each_part(node, [&](std::size_t part) {
      Gather own = op;
      if (op.fill) own.fill = part_of(dtype_of(node.results[0]), *op.fill, part);
      return own;
    });
  }
  Values lower(const Fft& op, const Node& node) {
    return take_apart(node.results[0], emit(op, {interleaved(node.operands[0])}));
  }

  Values lower(const Elementwise& op, const Node& node) {
    const DType dtype = dtype_of(node.operands.back());
    const Values& first = parts_[node.operands[0]];
    const Values& last = parts_[node.operands.back()];
    if (op.fn == Fn::select) return on_each_part(node);
    if (op.fn == Fn::make_complex) return parts_of(node.operands);
    if (op.fn == Fn::convert) return converted_parts(first, dtype, op.to);
    if (op.fn == Fn::bitcast)
      return {is_packed(dtype) ? narrowed(first[0], op.to) : bitcast(first[0], stand_in(op.to))};
    if (is_complex(dtype)) return apply_to_complex(op.fn, {first[0], first[1]}, {last[0], last[1]});
    return {apply_to_small(op.fn, parts_of(node.operands), dtype)};
  }

  /// Both floats of 8 bits are exact in bf16, which matrix units take.
  template <class Product>
  Values lower_product(Product op, const Node& node) {
    const DType dtype = op.dtype;
    op.dtype = is_byte_float(dtype) ? f32 : stand_in(dtype);
    const auto factors_of = [&](Id id) {
      if (is_byte_float(dtype_of(id))) return Values{convert(computable(parts_[id][0], dtype_of(id)), bf16)};
      return is_complex(dtype) ? parts_[id] : Values{parts_[id][0]};
    };
    const Values a = factors_of(node.operands[0]);
    const Values b = factors_of(node.operands[1]);
    const Values others = parts_of({node.operands.begin() + 2, node.operands.end()});
    const auto product = [&](std::size_t i, std::size_t j) { return emit(op, joined({a[i], b[j]}, others)); };
    if (a.size() == 1 && b.size() == 1) return converted_parts({product(0, 0)}, op.dtype, dtype);
    if (a.size() == 1 || b.size() == 1) return {product(0, 0), product(a.size() - 1, b.size() - 1)};
    return {product(0, 0) - product(1, 1), product(0, 1) + product(1, 0)};
  }

  /// Plain reductions stay plain, which later passes rely on for speed and for the digits of long sums.
  Values lower_combination(const Node& node) {
    const Region& region = node.regions[0];
    const DType dtype = dtype_of(node.results[0]);
    const std::optional<Reduction> kind = source_.reduction_of(region);
    if (node.results.size() == 1 && region.results[0] == region.parameters[1])
      return on_each_part(node, [](const Values& pair) { return Values{pair[1]}; });
    if (is_complex(dtype) && kind == Reduction::sum) return on_each_part(node, combining(*kind));
    if (is_complex(dtype) || !kind) return on_all_parts(node.op, node);
    const Values wide = computable_operands(node);
    return {narrowed(draft().add(node.op, wide, {combiner_region({wide[0]}, combining(*kind))})[0], dtype)};
  }

  Values computable_operands(const Node& node) const {
    return mapped(node.operands, [&](Id id) { return computable(parts_[id][0], dtype_of(id)); });
  }

  Values lower(const SelectAndScatter& op, const Node& node) {
    if (is_complex(dtype_of(node.results[0])))
      throw Unsupported("select_and_scatter of complex numbers is not supported");
    return on_all_parts(op, node);
  }

  Values lower(const Collective& op, const Node& node) {
    const DType dtype = dtype_of(node.results[0]);
    if (op.reduces() && !is_complex(dtype)) return {narrowed(emit(op, computable_operands(node)), dtype)};
    if (op.reduces() && op.reduction != Reduction::sum)
      throw Unsupported("{} of complex numbers can only add them; gather them and reduce that", op.label());
    return on_each_part(node);
  }

  /// A comparator takes two elements of each part in turn.
  Values lower(const Sort& op, const Node& node) {
    const Region& region = node.regions[0];
    const Values operands = parts_of(node.operands);
    const auto body = [&](const Values& pairs) {
      auto next = pairs.begin();
      for (std::size_t n = 0; n < region.parameters.size(); n += 2) {
        const bool has_two = is_complex(dtype_of(region.parameters[n]));
        for (const int side : {0, 1})
          parts_[region.parameters[n + side]] = has_two ? Values{next[side], next[side + 2]} : Values{next[side]};
        next += has_two ? 4 : 2;
      }
      return run_nodes(region);
    };
    return draft().add(op, operands, {draft().region(types_of_parts(region.parameters), body, Draft::Scope::closed)});
  }

  Values lower(const Manual& op, const Node& node) {
    const auto for_parts = [&](const std::vector<ShardingConstraint>& shardings, const Ids& ids) {
      std::vector<ShardingConstraint> all;
      for (std::size_t n = 0; n < ids.size(); ++n) {
        const ShardingConstraint checked = shardings[n].fitted(source_.types[ids[n]]);
        all.insert(all.end(), count_parts(dtype_of(ids[n])), checked);
      }
      return all;
    };
    return on_all_parts(Manual{op.mesh, op.axes, for_parts(op.in, node.operands), for_parts(op.out, node.results)},
                        node);
  }

  /// Its kernel sees the types that it was declared with, but for a byte in place of 4 bits.
  Values lower(CustomCall op, const Node& node) {
    const Ids arrays = joined<Id>(node.operands, node.results);
    op.declared_types = mapped(arrays, [&](Id id) { return unpacked_type(dtype_of(id)); });
    CustomCallOptions& options = op.options;
    for (auto& [n, layout] : options.operand_layouts) layout = stand_in(layout, dtype_of(node.operands[n]));
    for (auto& [n, layout] : options.result_layouts) layout = stand_in(layout, dtype_of(node.results[n]));
    if (!options.rule.empty()) {
      const std::vector<std::string> terms = op.terms();
      options.rule.clear();
      for (std::size_t n = 0; n < terms.size(); ++n)
        options.rule += (n == node.operands.size() ? "->"
                         : n == 0                  ? ""
                                                   : ",") +
                        terms[n] + (is_complex(dtype_of(arrays[n])) ? "_" : "");
    }
    for (TensorType& type : op.results) type = stand_in(type);

    const Values results = draft().add(op, mapped(node.operands, [&](Id id) { return interleaved(id); }));
    for (std::size_t n = 0; n < results.size(); ++n) {
      const DType dtype = dtype_of(node.results[n]);
      take_apart(node.results[n], is_packed(dtype) ? narrowed(results[n], dtype) : results[n]);
    }
    return parts_of(node.results);
  }

  const Graph& source_;
  Builder builder_;
  std::vector<Values> parts_;
  std::unordered_map<Id, Value> whole_;  ///< Of the complex values that were interleaved when they came.
};

}  // namespace

void lower_types(Program& program) {
  for (std::vector<Port>* ports : {&program.parameters, &program.results}) {
    for (Port& port : *ports) port = stand_in(port);
  }
  if (std::ranges::any_of(program.graph.types, [](const TensorType& type) { return has_stand_in(type.dtype()); }))
    program.graph = TypeLowering(program.graph).run();
}

}  // namespace tessera::detail
