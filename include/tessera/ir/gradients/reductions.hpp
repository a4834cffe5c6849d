#pragma once

#include <tessera/ir/gradients/indexing.hpp>
#include <tessera/ir/gradients/products.hpp>
#include <tessera/ir/gradients/shapes.hpp>
#include <tessera/ir/gradients/trees.hpp>

namespace tessera::detail {

inline Values first_half(const Values& all) { return {all.begin(), all.begin() + std::ssize(all) / 2}; }
inline Values second_half(const Values& all) { return {all.begin() + std::ssize(all) / 2, all.end()}; }

/// Takes the gradient of a plain reduction that starts from another value than its identity, as two ops. Returns
/// false for any other.
inline bool pull_back_initial_value(Pullback& at) {
  const std::optional<Reduction> kind = at.reduction();
  const DType dtype = at.operand().dtype();
  if (!kind || (!at.wants(at.operand(1)) && constant_in(at.operand(1)) == to_double(dtype, identity(*kind, dtype))))
    return false;
  at.go_through([&](const Values& in) {
    const Region combiner = combiner_region({in[0]}, combining(*kind));
    return with_initial({in[1]}, at.draft.add(at.node.op, {in[0], identity_of(*kind, in[0])}, {combiner}),
                        combining(*kind));
  });
  return true;
}

inline void Reduce::pull_back(Pullback& at) const {
  if (pull_back_initial_value(at)) return;
  const std::optional<Reduction> kind = at.reduction();
  if (!kind || kind == Reduction::product) {
    at.go_through([&](const Values& in) {
      return reduce_as_tree(first_half(in), second_half(in), dims, Replay(at.draft).body_of(at.node.regions[0]));
    });
    return;
  }
  const Value x = at.operand();
  const auto spread = [&](const Value& y) { return broadcast_in_dim(y, x.shape(), other_dims(x.rank(), dims)); };
  at.give(x, [&] {
    if (kind == Reduction::sum) return spread(at.cotangent());
    const Value is_extreme = convert(equal(x, spread(at.result())), x.dtype());
    return spread(at.cotangent() / sum(is_extreme, dims)) * is_extreme;
  });
}

/// The row-major place in `x` of the element that each window picks, or -1 if it has none.
inline Value picked_places(const Value& x, const IndexMap& windows, const Body& prefer_first) {
  const Value places = places_read(windows, x);
  const Values initial{x.builder().full(x.dtype(), 0), x.builder().full(places.dtype(), -1)};
  return reduce_with({emit(View{windows}, {x}), places}, initial, sequence(x.rank(), x.rank()),
                     picking(prefer_first))[1];
}

inline void pull_back_extremes(const ReduceWindow& op, Reduction kind, Pullback& at) {
  const Value x = at.operand();
  const Body prefer_first = [&](const Values& v) {
    return Values{kind == Reduction::max ? v[0] >= v[1] : v[0] <= v[1]};
  };
  at.give(x, [&] {
    if (product(op.window.base_dilation) == 1 && product(op.window.window_dilation) == 1) {
      return select_and_scatter(x, at.cotangent(), at.builder.full(x.dtype(), 0), op.sizes, op.window, prefer_first,
                                combining(Reduction::sum));
    }
    const Value places = picked_places(x, unfolded(at.result().shape(), op.sizes, op.window), prefer_first);
    return scatter_to_places(zeros_like(x), places, at.cotangent(), combining(Reduction::sum));
  });
}

inline void ReduceWindow::pull_back(Pullback& at) const {
  if (pull_back_initial_value(at)) return;
  const std::optional<Reduction> kind = at.reduction();
  const Dims extents = at.operand().shape();
  const Dims places = at.result().shape();
  Replay replay(at.draft);
  const Body combine = replay.body_of(at.node.regions[0]);
  if (kind == Reduction::sum) {
    const Window back = transposed_window(window, sizes, extents, places);
    at.give(0, [&] { return reduce_window(at.cotangent(), Reduction::sum, sizes, back); });
  } else if (const std::optional<Scan> scan = as_scan(*this, extents)) {
    at.go_through([&](const Values& in) {
      const Values running = scan_as_tree(first_half(in), *scan, combine);
      return kind ? running : with_initial(second_half(in), running, combine);
    });
  } else if (kind && kind != Reduction::product) {
    pull_back_extremes(*this, *kind, at);
  } else {
    at.go_through([&](const Values& in) {
      const auto in_windows = [&](const Value& x) { return emit(View{unfolded(places, sizes, window)}, {x}); };
      const Values inputs = mapped(joined(first_half(in), {at.builder.full({i1, extents}, true)}), in_windows);
      const Values initial = joined(second_half(in), {at.builder.full(i1, true)});
      const int64_t rank = std::ssize(sizes);
      return reduce_as_tree(inputs, initial, sequence(rank, rank), skipping_invalid(combine));
    });
  }
}

inline void SelectAndScatter::pull_back(Pullback& at) const {
  at.go_through([&](const Values& in) {
    Replay replay(at.draft);
    const Value places =
        picked_places(in[0], unfolded(in[1].shape(), sizes, window), replay.body_of(at.node.regions[0]));
    return Values{
        scatter_to_places(broadcast(in[2], in[0].shape()), places, in[1], replay.body_of(at.node.regions[1]))};
  });
}

inline void Scan::pull_back(Pullback& at) const {
  if (at.reduction() == Reduction::sum)
    at.give(0, [&] { return cumulative(at.cotangent(), Reduction::sum, dim, reverse ? From::start : From::end); });
  else
    at.go_through(
        [&](const Values& in) { return scan_as_tree(in, *this, Replay(at.draft).body_of(at.node.regions[0])); });
}

/// For each element of a sort's results, the index that it had. The sort gains that result unless it has it.
inline Value sorted_indices(const Sort& op, Pullback& at) {
  const int64_t count = std::ssize(at.node.results);
  const DType counter = counter_type(at.operand().extent(op.dim));
  for (int64_t n = 0; n < count; ++n) {
    const Iota* iota = at.draft.definition<Iota>(at.operand(n)).first;
    if (iota != nullptr && iota->dim == op.dim && iota->type.dtype() == counter) return at.result(n);
  }
  return at.draft.extend(at.node.results[0], [&] {
    const Region& before = at.node.regions[0];
    const Types pairs = joined(at.draft.program.graph.types_of(before.parameters), {counter, counter});
    const auto compare = [&](const Values& v) { return Replay(at.draft).run(before, v); };
    Values operands = at.operands();
    operands.insert(operands.begin() + count, at.builder.iota({counter, at.operand().shape()}, op.dim));
    return at.draft.add(op, operands, {at.draft.region(pairs, compare, Draft::Scope::closed)});
  })[0];
}

/// How much of the start of `g` along `dim` may not be zero. The cotangent of a top-k is mostly padding.
inline int64_t filled_extent(const Value& g, int64_t dim) {
  const auto [view, source] = g.draft().definition<View>(g);
  const bool pads = view != nullptr && view->fill == 0 && view->map == IndexMap::identity(g.shape());
  return pads ? std::min(source[0].extent(dim), g.extent(dim)) : g.extent(dim);
}

inline void Sort::pull_back(Pullback& at) const {
  const Value indices = sorted_indices(*this, at);
  IndexingDims places = along_axis(indices.rank(), dim);
  places.unique_indices = true;
  for (const int64_t n : at.results_with_cotangents()) {
    at.give(n, [&] {
      const Values kept = slices_of({indices, at.cotangent(n)}, dim, 0, filled_extent(at.cotangent(n), dim));
      return scatter(zeros_like(at.operand(n)), kept[0], kept[1], places, Reduction::sum);
    });
  }
}

}  // namespace tessera::detail
