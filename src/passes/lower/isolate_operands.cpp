#include <deque>

#include "passes/lower/lower.hpp"
#include "passes/lower/mapping.hpp"
#include "passes/passes.hpp"
#include "passes/rewriter.hpp"

namespace tessera::detail {
namespace {

Value stored(const Value& x) { return optimization_barrier({x})[0]; }

bool slides(const View& view) {
  return std::any_of(view.map.reads.begin(), view.map.reads.end(),
                     [](const DimRead& read) { return read.terms.size() > 1; });
}

class Isolator final : public Rewriter {
public:
  Isolator(const Graph& graph, const ProcessorTraits& traits) : Rewriter(graph), traits_(traits) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* dot = node.as<Dot>();
    Values results = dot != nullptr ? Values{isolate(*dot, operands)} : copy(node, operands);
    if (node.is<View, Reshape, Gather, Barrier>() && !results.empty())
      definitions_.emplace(results[0].id(), std::pair(&node, operands));
    return results;
  }

  Value isolate(const Dot& op, Values operands) {
    constexpr int64_t least_reuse = 4;
    const Dims extents = op.extents(types_of(operands));
    const auto rows =
        std::find_if(op.result.rbegin(), op.result.rend(), [&](int64_t label) { return extents[label] > 1; });
    const std::optional<DType> pair = pair_type(operands[0].dtype(), operands[1].dtype(), op.dtype, traits_);
    for (const std::size_t n : {0, 1}) {
      const Dims& labels = n == 0 ? op.lhs : op.rhs;
      const bool reused = product(pick(extents, other_dims(op.labels(), labels))) >= least_reuse;
      if (traits_.is_gpu()) {
        // Vendors' libraries need plain matrices. The windows of a convolution are read where they are.
        const View* view = defined_by<View>(operands[n]).first;
        if (reused && (view == nullptr || !slides(*view))) operands[n] = addressable(operands[n], false);
        continue;
      }
      // The operand along the result's rows is packed, which takes care of its views and conversions.
      const bool packed = rows != op.result.rend() && contains(labels, *rows);
      const Value window = addressable(operands[n], packed || !reused);
      const DType dtype = pair && sums_along_rows(window, op, labels) ? *pair : op.dtype;
      operands[n] = packed || !reused || window.dtype() == dtype ? window : converted(window, dtype);
    }
    return emit(op, operands);
  }

  /// Whether the sum runs along rows of `x` that can be read in pairs.
  bool sums_along_rows(const Value& x, const Dot& op, const Dims& labels) const {
    if (labels.empty()) return false;
    const auto [view, source] = defined_by<View>(x);
    if (view != nullptr && (source.rank() == 0 || !view->map.reads.back().is_plain(x.shape(), source.extent(-1))))
      return false;
    const int64_t along = view != nullptr ? view->map.reads.back().terms[0].dim : x.rank() - 1;
    return !contains(op.result, labels[along]) && x.extent(along) % 2 == 0;
  }

  template <class T>
  std::pair<const T*, Value> defined_by(const Value& x) const {
    const auto found = definitions_.find(x.id());
    return found == definitions_.end() ? std::pair<const T*, Value>{}
                                       : std::pair(found->second.first->as<T>(), found->second.second[0]);
  }

  Value converted(const Value& x, DType dtype) {
    const auto [view, source] = defined_by<View>(x);
    return view != nullptr ? emit(*view, {converted(source, dtype)})
                           : once(x, dtype, [&] { return stored(convert(x, dtype)); });
  }

  Value once(const Value& x, DType dtype, const std::function<Value()>& make) {
    Value& known = stored_[{x.id(), dtype}];
    if (known.id() < 0 || !draft().in_scope(known.id())) known = make();
    return known;
  }

  /// `x` as a strided window of a buffer. If `lenient`, only a sliding window needs that.
  Value addressable(const Value& x, bool lenient) {
    const auto [view, source] = defined_by<View>(x);
    if (view == nullptr) return lenient || is_dense(x) ? x : once(x, x.dtype(), [&] { return stored(x); });
    if (lenient && !slides(*view)) return x;
    IndexMap window = view->map;
    View padding{IndexMap::identity(source.shape()), view->fill};
    for (int64_t d = 0; d < source.rank(); ++d) {
      DimRead& read = window.reads[d];
      if (!read.may_miss(window.shape, source.extent(d))) continue;
      const Interval range = read.range(window.shape);
      padding.map.shape[d] = range.size();
      padding.map.reads[d] = {{{d, 1}}, range.begin, std::exchange(read.divisor, 1)};
      read.offset -= range.begin;
    }
    const Value base =
        view->map.may_miss(source.shape()) ? stored(emit(padding, {source})) : addressable(source, false);
    const Values operands{base};
    windows_.push_back({View{window}, {}, {}});
    Value result = emit(windows_.back().op, operands);
    definitions_.emplace(result.id(), std::pair(&windows_.back(), operands));
    return result;
  }

  /// A dynamic slice of a buffer is read in place.
  bool is_dense(const Value& x) {
    const auto [slice, table] = defined_by<Gather>(x);
    return slice != nullptr && slice->addressing.batch.empty() && !slice->fill && !definitions_.contains(table.id());
  }

  const ProcessorTraits& traits_;
  std::unordered_map<Id, std::pair<const Node*, Values>> definitions_;
  std::map<std::pair<Id, DType>, Value> stored_;
  std::deque<Node> windows_;
};

}  // namespace

Graph isolate_operands(const Graph& graph, const ProcessorTraits& traits) {
  Graph isolated = Isolator(graph, traits).run();
  remove_dead_nodes(isolated, false);
  return isolated;
}

}  // namespace tessera::detail
