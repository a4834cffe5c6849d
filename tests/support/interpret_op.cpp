#include "graph/evaluate.hpp"
#include "support/interpret.hpp"

namespace tessera::detail {
namespace {

using Scalars = std::vector<Bits>;

class OpInterpreter {
public:
  OpInterpreter(const Tensors& operands, const Types& results, const std::vector<ScalarRegion>& regions,
                std::optional<Reduction> reduction)
      : in_(operands), out_(results), regions_(regions), reduction_(reduction) {}

  template <class T>
  Tensors operator()(const T& /*op*/) const {
    if (is_one_of<T, Barrier, Constrain, Relocate, KnownGradient, OwnGradient>) return in_;
    if (is_one_of<T, ShardingGroup>) return {};
    throw Unsupported("the interpreter cannot run {}", T::name);
  }

  Tensors operator()(const Constant& op) const {
    return {{op.type, mapped(sequence(op.type.elements()), [&](int64_t n) { return op.element(n); })}};
  }
  Tensors operator()(const Iota& op) const {
    return make([&](const Dims& index) { return converted(index[op.dim], i64, op.type.dtype()); });
  }
  Tensors operator()(const Reshape& /*op*/) const { return {{out_[0], in_[0].elements}}; }
  Tensors operator()(const View& op) const { return view(op.map, op.fill); }
  Tensors operator()(const Pad& op) const { return view(op.reads(in_[0].type.shape()), in_[1].elements[0]); }

  Tensors operator()(const Elementwise& op) const {
    return {{out_[0], mapped(sequence(out_[0].elements()), [&](int64_t n) {
               return evaluate(op, in_.back().type.dtype(),
                               mapped(in_, [&](const Tensor& operand) { return operand.elements[n]; }));
             })}};
  }

  Tensors operator()(const Concatenate& op) const {
    return make([&](Dims index) {
      auto piece = in_.begin();
      for (; index[op.dim] >= piece->type.extent(op.dim); ++piece) index[op.dim] -= piece->type.extent(op.dim);
      return piece->at(index);
    });
  }

  Tensors operator()(const Gather& op) const {
    return make(
        [&](const Dims& index) { return in_[0].at(table_index(op.addressing, in_[1], op.shape, index, true)); });
  }

  Tensors operator()(const Scatter& op) const {
    const std::size_t count = out_.size();
    const Dims& shape = out_[0].shape();
    const Dims& slices = in_.back().type.shape();
    const DType dtype = out_[0].dtype();
    const bool widens = rounds_each_step(reduction_, dtype);
    Tensors tables(in_.begin(), in_.begin() + std::ssize(out_));
    std::map<Dims, Bits> wide_sums;
    for_each_index(slices, [&](const Dims& index) {
      const Dims at = table_index(op.addressing, in_[count], slices, index, false);
      for (const int64_t d : op.addressing.indexed) {
        const int64_t start = at[d] - (op.addressing.along[d] < 0 ? 0 : index[op.addressing.along[d]]);
        if (start < 0 || start + op.addressing.window(d, slices) > shape[d]) return;
      }
      if (reduction_ && widens) {
        Bits& sum = wide_sums.try_emplace(at, converted(tables[0].at(at), dtype, f32)).first->second;
        sum = evaluate({combiner(*reduction_)}, f32, Scalars{sum, converted(in_.back().at(index), dtype, f32)});
        tables[0].at(at) = converted(sum, f32, dtype);
        return;
      }
      const Scalars updated = regions_[0](
          joined(mapped(tables, [&](const Tensor& table) { return table.at(at); }), scalars(count + 1, index)));
      for (std::size_t n = 0; n < count; ++n) tables[n].at(at) = updated[n];
    });
    return tables;
  }

  Tensors operator()(const Dot& op) const {
    const Dims extents = op.extents({in_[0].type, in_[1].type});
    const Dims summed = other_dims(op.labels(), op.result);
    return make([&](const Dims& index) {
      Dims labels(extents.size());
      for (std::size_t d = 0; d < index.size(); ++d) labels[op.result[d]] = index[d];
      Bits total = 0;
      for_each_index(pick(extents, summed), [&](const Dims& step) {
        for (std::size_t d = 0; d < step.size(); ++d) labels[summed[d]] = step[d];
        total = add_product(total, pick(labels, op.lhs), pick(labels, op.rhs));
      });
      return converted(total, wide(), op.dtype);
    });
  }

  Tensors operator()(const Convolution& op) const {
    const Dims input = pick(in_[0].type.shape(), op.dims.input);
    const Dims filter = pick(in_[1].type.shape(), op.dims.filter);
    const auto placed = [](const Dims& by_role, const Dims& dims) {
      return mapped(sequence(std::ssize(dims)), [&](int64_t d) { return by_role[index_of(dims, d)]; });
    };
    return make([&](const Dims& index) {
      const Dims out = pick(index, op.dims.output);
      const int64_t batch = out[0] + out[1] / (filter[0] / op.batch_groups) * (input[0] / op.batch_groups);
      const int64_t first_feature = out[1] / (filter[0] / op.feature_groups) * filter[1];
      Bits total = 0;
      for_each_index({filter.begin() + 1, filter.end()}, [&](const Dims& step) {
        if (const auto at = window_index(op.window, {out.begin() + 2, out.end()}, {step.begin() + 1, step.end()},
                                         {input.begin() + 2, input.end()}))
          total = add_product(total, placed(joined({batch, first_feature + step[0]}, *at), op.dims.input),
                              placed(joined({out[1]}, step), op.dims.filter));
      });
      return converted(total, wide(), op.dtype);
    });
  }

  Tensors operator()(const Reduce& op) const {
    const Dims& shape = in_[0].type.shape();
    const Dims order = joined(other_dims(std::ssize(shape), op.dims), op.dims);
    return fold(pick(shape, op.dims), [&](const Dims& index, const Dims& step) {
      return std::optional(
          mapped(sequence(std::ssize(shape)), [&](int64_t d) { return joined(index, step)[index_of(order, d)]; }));
    });
  }

  Tensors operator()(const ReduceWindow& op) const {
    return fold(op.sizes, [&](const Dims& index, const Dims& step) {
      return window_index(op.window, index, step, in_[0].type.shape());
    });
  }

  Tensors operator()(const SelectAndScatter& op) const {
    Tensors result = make([&](const Dims& /*index*/) { return in_[2].elements[0]; });
    for_each_index(in_[1].type.shape(), [&](const Dims& index) {
      std::optional<Dims> chosen;
      for_each_index(op.sizes, [&](const Dims& step) {
        const std::optional<Dims> at = window_index(op.window, index, step, in_[0].type.shape());
        if (at && (!chosen || regions_[0]({in_[0].at(*chosen), in_[0].at(*at)})[0] == 0)) chosen = at;
      });
      if (chosen) result[0].at(*chosen) = regions_[1]({result[0].at(*chosen), in_[1].at(index)})[0];
    });
    return result;
  }

  Tensors operator()(const Scan& op) const {
    Tensors results = in_;
    const int64_t extent = out_[0].extent(op.dim);
    for_each_index(out_[0].shape(), [&](Dims index) {
      if (index[op.dim] == 0) return;
      if (op.reverse) index[op.dim] = extent - 1 - index[op.dim];
      Dims before = index;
      before[op.dim] += op.reverse ? 1 : -1;
      const Scalars next = regions_[0](
          joined(mapped(results, [&](const Tensor& result) { return result.at(before); }), scalars(0, index)));
      for (std::size_t n = 0; n < next.size(); ++n) results[n].at(index) = next[n];
    });
    return results;
  }

  Tensors operator()(const Sort& op) const {
    std::map<Dims, Dims> orders;
    const int64_t last_start = in_[0].type.extent(op.dim) - out_[0].extent(op.dim);
    const int64_t given = in_.size() > out_.size() ? sign_extended(i64, in_.back().elements[0]) : 0;
    const int64_t start = std::clamp<int64_t>(given, 0, last_start);
    return make_all([&](const Dims& index) {
      const auto on_line = [&](int64_t place) {
        Dims at = index;
        at[op.dim] = place;
        return scalars(0, at);
      };
      Dims line = index;
      line[op.dim] = 0;
      Dims& order = orders[line];
      if (!order.empty()) return on_line(order[start + index[op.dim]]);
      order = sequence(in_[0].type.extent(op.dim));
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        Scalars pairs;
        for (std::size_t n = 0; n < out_.size(); ++n) pairs.insert(pairs.end(), {on_line(a)[n], on_line(b)[n]});
        return regions_[0](pairs)[0] != 0;
      });
      return on_line(order[start + index[op.dim]]);
    });
  }

private:
  Tensors make(const std::function<Bits(const Dims&)>& element) const { return {make_tensor(out_[0], element)}; }

  Tensors make_all(const std::function<Scalars(const Dims&)>& elements) const {
    Tensors results = mapped(out_, [](const TensorType& type) { return Tensor{type}; });
    for_each_index(out_[0].shape(), [&](const Dims& index) {
      const Scalars all = elements(index);
      for (std::size_t n = 0; n < all.size(); ++n) results[n].elements.push_back(all[n]);
    });
    return results;
  }

  /// One element of as many operands as there are results.
  Scalars scalars(std::size_t first, const Dims& index) const {
    return mapped(sequence(std::ssize(out_), static_cast<int64_t>(first)), [&](int64_t n) { return in_[n].at(index); });
  }

  Tensors view(const IndexMap& map, Bits fill) const {
    return make([&](const Dims& index) {
      const std::optional<Dims> at = map.apply(index, in_[0].type.shape());
      return at ? in_[0].at(*at) : fill;
    });
  }

  Dims table_index(const Addressing& addressing, const Tensor& indices, const Dims& slices, const Dims& index,
                   bool clamps) const {
    Dims at = mapped(addressing.along, [&](int64_t dim) { return dim < 0 ? 0 : index[dim]; });
    for (int64_t entry = 0; entry < std::ssize(addressing.indexed); ++entry) {
      const int64_t dim = addressing.indexed[entry];
      const double start = to_double(indices.type.dtype(), indices.at(joined(pick(index, addressing.batch), {entry})));
      const auto last = static_cast<double>(in_[0].type.extent(dim) - addressing.window(dim, slices));
      at[dim] += static_cast<int64_t>(clamps ? std::clamp(start, 0.0, last) : std::clamp(start, -1e15, 1e15));
    }
    return at;
  }

  static std::optional<Dims> window_index(const Window& window, const Dims& place, const Dims& step,
                                          const Dims& shape) {
    Dims at(place.size());
    for (std::size_t d = 0; d < at.size(); ++d) {
      const int64_t spread = place[d] * window.strides[d] + step[d] * window.window_dilation[d] - window.low[d];
      at[d] = spread / window.base_dilation[d];
      if (spread < 0 || spread % window.base_dilation[d] != 0 || at[d] >= shape[d]) return std::nullopt;
    }
    return at;
  }

  /// The type in which the result is summed.
  DType wide() const { return is_narrow_float(out_[0].dtype()) ? f32 : out_[0].dtype(); }

  Bits add_product(Bits total, const Dims& left, const Dims& right) const {
    const Bits term = evaluate({Fn::multiply}, wide(),
                               Scalars{converted(in_[0].at(left), in_[0].type.dtype(), wide()),
                                       converted(in_[1].at(right), in_[1].type.dtype(), wide())});
    return evaluate({Fn::add}, wide(), Scalars{total, term});
  }

  /// Combines, for each result, the elements that `locate` finds for the steps of `sizes`.
  Tensors fold(const Dims& sizes, const std::function<std::optional<Dims>(const Dims&, const Dims&)>& locate) const {
    const DType dtype = out_[0].dtype();
    return make_all([&](const Dims& index) {
      Scalars state = scalars(out_.size(), {});
      if (reduction_) state[0] = converted(state[0], dtype, wide());
      for_each_index(sizes, [&](const Dims& step) {
        const std::optional<Dims> at = locate(index, step);
        if (at)
          state = reduction_ ? Scalars{evaluate({combiner(*reduction_)}, wide(),
                                                Scalars{state[0], converted(in_[0].at(*at), dtype, wide())})}
                             : regions_[0](joined(state, scalars(0, *at)));
      });
      if (reduction_) state[0] = converted(state[0], wide(), dtype);
      return state;
    });
  }

  const Tensors& in_;
  const Types& out_;
  const std::vector<ScalarRegion>& regions_;
  std::optional<Reduction> reduction_;
};

}  // namespace

Tensor make_tensor(const TensorType& type, const std::function<Bits(const Dims&)>& element) {
  Tensor tensor{type};
  for_each_index(type.shape(), [&](const Dims& index) { tensor.elements.push_back(element(index)); });
  return tensor;
}

Tensors interpret_op(const Op& op, const Tensors& operands, const Types& results,
                     const std::vector<ScalarRegion>& regions, std::optional<Reduction> reduction) {
  return op.visit(OpInterpreter(operands, results, regions, reduction));
}

}  // namespace tessera::detail
