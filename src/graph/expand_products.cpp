#include "graph/expand_products.hpp"

#include <tessera/ir/math.hpp>

namespace tessera::detail {
namespace {

/// An array with a Dot label for each dimension.
struct Labelled {
  Value value;
  Dims labels;

  /// Turns the dimension with `label` into a major one of `count` with the label `major`, and the rest.
  void split(int64_t label, int64_t major, int64_t count) {
    const int64_t dim = index_of(labels, label);
    Dims shape = value.shape();
    shape[dim] /= count;
    shape.insert(shape.begin() + dim, count);
    labels.insert(labels.begin() + dim, major);
    value = reshape(value, shape);
  }

  /// Reads the dimension with `label` along it and new ones after it, by `read`, whose terms count from it.
  void unfold(int64_t label, const Dims& minors, const Dims& counts, DimRead read) {
    const int64_t dim = index_of(labels, label);
    Dims shape = value.shape();
    shape.insert(shape.erase(shape.begin() + dim), counts.begin(), counts.end());
    IndexMap map = IndexMap::along(shape, other_dims(std::ssize(shape), sequence(std::ssize(minors), dim + 1)));
    for (DimRead::Term& term : read.terms) term.dim += dim;
    map.reads[dim] = std::move(read);
    labels.insert(labels.begin() + dim + 1, minors.begin(), minors.end());
    value = emit(View{map}, {value});
  }
};

/// Over a spread input, most taps meet holes. Which ones do depends on the output's place modulo the spread, its phase.
/// This is a run of phases whose taps meet the same elements of the input.
struct Phases {
  int64_t count;
  int64_t taps;         ///< That meet data. They lie one spread apart.
  int64_t first_tap;    ///< Of the first phase. That of each next phase is one less.
  int64_t first_input;  ///< That it meets at the first place.
};

std::vector<Phases> phases_of(int64_t taps, int64_t low, int64_t spread) {
  const int64_t longer = taps % spread;  // Phases that start below this have one tap more.
  std::vector<Phases> runs;
  for (int64_t phase = 0; phase < spread; phase += runs.back().count) {
    const int64_t first_tap = floor_mod(low - phase, spread);
    const int64_t alike = first_tap + 1 - (first_tap >= longer ? longer : 0);
    runs.push_back({.count = std::min(alike, spread - phase),
                    .taps = ceil_div(taps - first_tap, spread),
                    .first_tap = first_tap,
                    .first_input = (phase + first_tap - low) / spread});
  }
  return runs;
}

/// The places of the output along spatial dimension `d` have the label `d`, and the filter's taps `spatial + d`.
class ConvolutionExpander {
public:
  ConvolutionExpander(const Convolution& op, Dims shape)
      : op_(op), shape_(std::move(shape)), spatial_(std::ssize(shape_) - 2), phase_labels_(spatial_, -1) {}

  Value run(const Values& operands) {
    int64_t next = 2 * spatial_;
    const int64_t batch = next++;
    const int64_t in = next++;
    const int64_t out = next++;
    Labelled input{operands[0], labels(op_.dims.input, batch, in, 0)};
    Labelled filter{operands[1], labels(op_.dims.filter, out, in, spatial_)};
    result_ = labels(op_.dims.output, batch, out, 0);

    if (const int64_t groups = op_.feature_groups * op_.batch_groups; groups > 1) {
      input.split(op_.feature_groups > 1 ? in : batch, next, groups);
      filter.split(out, next, groups);
      result_.insert(result_.begin() + index_of(result_, out), next++);
    }
    const Window& window = op_.window;
    Dims padded = shape_;
    for (int64_t d = 0; d < spatial_; ++d) {
      if (window.base_dilation[d] == 1 || window.strides[d] != 1 || window.window_dilation[d] != 1) continue;
      phase_labels_[d] = next++;
      result_.insert(result_.begin() + index_of(result_, d) + 1, phase_labels_[d]);
      padded[op_.dims.output[d + 2]] = round_up(places(d), window.base_dilation[d]);
    }
    return slice(reshape(from_dimension(0, input, filter), padded), Dims(shape_.size(), 0), shape_);
  }

private:
  Dims labels(const Dims& dims, int64_t first, int64_t second, int64_t others) const {
    const Dims by_role = joined({first, second}, sequence(spatial_, others));
    return mapped(sequence(spatial_ + 2), [&](int64_t dim) { return by_role[index_of(dims, dim)]; });
  }

  int64_t places(int64_t d) const { return shape_[op_.dims.output[d + 2]]; }

  /// The result, from operands whose spatial dimensions before `d` are unfolded.
  Value from_dimension(int64_t d, Labelled input, Labelled filter) const {
    if (d == spatial_)
      return wide_dot({input.labels, filter.labels, result_, op_.dtype, op_.precision}, input.value, filter.value);
    const Window& window = op_.window;
    const int64_t tap = spatial_ + d;
    const int64_t phase = phase_labels_[d];
    const int64_t taps = filter.value.extent(index_of(filter.labels, tap));
    const int64_t spread = window.base_dilation[d];
    if (phase < 0) {
      input.unfold(d, {tap}, {places(d), taps},
                   {{{0, window.strides[d]}, {1, window.window_dilation[d]}}, -window.low[d], spread});
      return from_dimension(d + 1, input, filter);
    }

    const int64_t rounds = ceil_div(places(d), spread);
    const std::vector<Phases> runs = phases_of(taps, window.low[d], spread);
    if (spread == 2 && runs.size() == 2 && runs[0].taps == runs[1].taps) {
      // The second phase starts one element and one tap later, so both are one product.
      input.unfold(d, {phase, tap}, {rounds, 2, taps / 2}, {{{0, 1}, {1, 1}, {2, 1}}, runs[0].first_input});
      filter.unfold(tap, {phase}, {taps / 2, 2}, {{{0, 2}, {1, 1}}});
      return from_dimension(d + 1, input, filter);
    }
    const Values pieces = mapped(runs, [&](const Phases& run) {
      Labelled own_input = input;
      Labelled own_filter = filter;
      own_input.unfold(d, {tap}, {rounds, run.taps}, {{{0, 1}, {1, 1}}, run.first_input});
      own_filter.unfold(tap, {phase}, {run.taps, run.count}, {{{0, spread}, {1, -1}}, run.first_tap});
      return from_dimension(d + 1, own_input, own_filter);
    });
    return concatenate(pieces, index_of(result_, phase));
  }

  const Convolution& op_;
  Dims shape_;
  int64_t spatial_;
  Dims phase_labels_;  ///< For each spatial dimension, or -1 if it has no phases.
  Dims result_;
};

}  // namespace

Value wide_dot(Dot op, const Value& lhs, const Value& rhs) {
  const DType dtype = op.dtype;
  if (is_narrow_float(dtype)) op.dtype = f32;
  return convert(emit(op, {lhs, rhs}), dtype);
}

Value expand_convolution(const Convolution& op, const Values& operands, const Dims& shape) {
  return ConvolutionExpander(op, shape).run(operands);
}

}  // namespace tessera::detail
