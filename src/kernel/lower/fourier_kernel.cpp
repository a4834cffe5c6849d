// Stockham's form of the fast Fourier transform. A task fetches some lines, passes them back and forth between two
// tiles with one stage for each factor of the length, and stores them.

#include <numbers>

#include "kernel/lower/op_stages.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t largest_composite_radix = 8;  ///< Its 16 numbers fit the registers.
constexpr int64_t usual_lines = 16;             ///< Of a task: one for each lane of the widest vectors.
constexpr int64_t fewest_lines_in_lanes = 8;
constexpr int64_t least_points_of_task = 2048;

/// `exp(2 pi i step / period)`, or without `inverse` its conjugate. Quarter turns are exact.
std::array<double, 2> root_of_unity(int64_t step, int64_t period, bool inverse) {
  const long double angle = (inverse ? 2 : -2) * std::numbers::pi_v<long double> * step / period;
  const auto exact = [&](long double part) {
    return static_cast<double>(4 * step % period == 0 ? std::round(part) : part);
  };
  return {exact(std::cos(angle)), exact(std::sin(angle))};
}

int64_t next_radix(int64_t length) {
  for (int64_t radix = largest_composite_radix; radix > 1; --radix) {
    if (length % radix == 0) return radix;
  }
  int64_t prime = largest_composite_radix + 1;
  while (length % prime != 0) ++prime;
  return prime;
}

using Point = std::array<Ref, 2>;
using Points = std::vector<Point>;

/// Short transforms, written out.
class Butterflies {
public:
  Butterflies(ExprBuilder& builder, DType dtype, bool inverse) : builder_(builder), dtype_(dtype), inverse_(inverse) {}

  Points transform(const Points& points) {
    const int64_t count = std::ssize(points);
    if (count == 1) return points;
    if (count % 2 != 0) return of_odd_count(points);
    std::array<Points, 2> halves;
    for (int64_t n = 0; n < count; ++n) halves.at(n % 2).push_back(points[n]);
    const Points even = transform(halves[0]);
    const Points odd = transform(halves[1]);
    Points results(count);
    for (int64_t k = 0; k < count / 2; ++k) {
      const Point turned = times(odd[k], root_of_unity(k, count, inverse_));
      results[k] = each(Fn::add, even[k], turned);
      results[k + count / 2] = each(Fn::subtract, even[k], turned);
    }
    return results;
  }

  Point times(const Point& a, const Point& b) {
    const auto product = [&](int i, int j) { return builder_.apply(Fn::multiply, {a.at(i), b.at(j)}); };
    return {builder_.apply(Fn::subtract, {product(0, 0), product(1, 1)}),
            builder_.apply(Fn::add, {product(0, 1), product(1, 0)})};
  }
  Point scaled(const Point& a, double factor) {
    const Ref number = builder_.constant(dtype_, from_double(dtype_, factor));
    return factor == 1 ? a : each(Fn::multiply, a, {number, number});
  }

private:
  Point each(Fn fn, const Point& a, const Point& b) {
    return {builder_.apply(fn, {a[0], b[0]}), builder_.apply(fn, {a[1], b[1]})};
  }
  Point times_i(const Point& a) { return {builder_.apply(Fn::negate, {a[1]}), a[0]}; }

  Point times(const Point& a, std::array<double, 2> root) {
    if (root[1] == 0) return scaled(a, root[0]);
    if (root[0] == 0) return root[1] > 0 ? times_i(a) : Point{a[1], builder_.apply(Fn::negate, {a[0]})};
    return each(Fn::add, scaled(a, root[0]), times_i(scaled(a, root[1])));
  }

  /// Points that lie opposite share their cosines and sines, and so do such results.
  Points of_odd_count(const Points& points) {
    const int64_t count = std::ssize(points);
    Points results(count);
    for (int64_t k = 0; k <= count / 2; ++k) {
      Point cosines = points[0];
      Point sines{};
      for (int64_t j = 1; j <= count / 2; ++j) {
        const auto [cosine, sine] = root_of_unity(j * k % count, count, inverse_);
        const Point term = scaled(each(Fn::subtract, points[j], points[count - j]), sine);
        cosines = each(Fn::add, cosines, scaled(each(Fn::add, points[j], points[count - j]), cosine));
        sines = j == 1 ? term : each(Fn::add, sines, term);
      }
      results[k] = k == 0 ? cosines : each(Fn::add, cosines, times_i(sines));
      if (k > 0) results[count - k] = each(Fn::subtract, cosines, times_i(sines));
    }
    return results;
  }

  ExprBuilder& builder_;
  DType dtype_;
  bool inverse_;
};

class FourierKernel {
public:
  FourierKernel(const RootOp& root, const Fft& op, const StoredArray& roots)
      : root_(root),
        op_(op),
        roots_(roots),
        dtype_(roots.type.dtype()),
        shape_(root.shape_of(0)),
        length_(shape_[op.dim]) {
    shape_.pop_back();
    // Lines that lie side by side in memory are best, if there are enough.
    for (const int64_t dim : other_dims(std::ssize(shape_), {op.dim})) {
      if (line_dim_ < 0 || shape_[dim] >= std::min(shape_[line_dim_], fewest_lines_in_lanes)) line_dim_ = dim;
    }
    const int64_t fitting = root.sources.backend.traits().cache_bytes / bytes_of(dtype_, 2 * 2 * length_);
    const int64_t wanted =
        std::min(std::max(usual_lines, least_points_of_task / length_), std::max<int64_t>(fitting, 1));
    if (line_dim_ >= 0)
      lines_ = std::min(shape_[line_dim_], static_cast<int64_t>(std::bit_floor<std::uint64_t>(wanted)));
    grid_ = shape_;
    grid_[op.dim] = 1;
    if (line_dim_ >= 0) grid_[line_dim_] = ceil_div(shape_[line_dim_], lines_);
  }

  UnboundKernel build(const MakeBuffer& temporary) const {
    UnboundKernel kernel{.grid = grid_};
    std::array<int64_t, 2> tiles{};
    for (int64_t& tile : tiles) {
      tile = temporary({dtype_, {2 * length_ * lines_}}).buffer;
      kernel.own[tile] = {dtype_, 2 * length_ * lines_, Space::local};
    }
    kernel.body.emplace_back(fetch(tiles[0]));
    for (int64_t done = 1; done < length_; done *= next_radix(length_ / done)) {
      kernel.body.emplace_back(pass(tiles[0], tiles[1], done));
      std::swap(tiles[0], tiles[1]);
    }
    kernel.body.emplace_back(store(tiles[0]));
    return kernel;
  }

private:
  bool has_lines_in_lanes() const { return lines_ >= fewest_lines_in_lanes; }

  Affine in_tile(const Affine& line, const Affine& place, const Affine& part) const {
    return has_lines_in_lanes() ? (place * 2 + part) * lines_ + line : (line * 2 + part) * length_ + place;
  }

  Affine add_line_loop(StageBuilder& builder) const {
    const Affine line = builder.add_loop(lines_);
    if (lines_ > 1 && shape_[line_dim_] % lines_ != 0)
      builder.stage.loops.back().limit = Affine{shape_[line_dim_]} - builder.tile(line_dim_, grid_[line_dim_]) * lines_;
    return line;
  }

  using Move = std::function<void(StageBuilder&, const Index& in_array, const Affine& in_tile)>;

  /// A stage that does `move` for each part of each point. If all parts of a line lie in a row in the array, and lines
  /// do in the tile, it is a plain transpose.
  Stage for_each_part(Stage::Kind kind, bool is_in_memory, const Move& move) const {
    StageBuilder builder(root_.sources);
    Index index = mapped(sequence(std::ssize(shape_)), [&](int64_t dim) { return builder.tile(dim, grid_[dim]); });
    const Affine line = add_line_loop(builder);
    if (line_dim_ >= 0) index[line_dim_] = index[line_dim_] * lines_ + line;
    index[op_.dim] = builder.add_loop(length_);
    const bool transposes = is_in_memory && has_lines_in_lanes() && op_.dim + 1 == std::ssize(shape_);
    for (const Affine& part : transposes ? Index{builder.add_loop(2)} : Index{{0}, {1}})
      move(builder, joined(index, {part}), in_tile(line, index[op_.dim], part));
    builder.stage.kind = kind;
    return merge_loops(builder.finish());
  }

  Stage fetch(int64_t tile) const {
    const Id source = root_.node.operands[0];
    return for_each_part(Stage::Kind::pack, root_.sources.fused(source) == nullptr,
                         [&](StageBuilder& builder, const Index& from, const Affine& to) {
                           builder.stage.stores.push_back({tile, to, builder.element(source, from)});
                         });
  }

  Stage store(int64_t tile) const {
    return for_each_part(Stage::Kind::map, true, [&](StageBuilder& builder, const Index& to, const Affine& from) {
      builder.store(root_.results[0], to, builder.load(tile, dtype_, from, always));
    });
  }

  /// The tile holds `done` transforms that are yet to be made, interleaved. Each becomes `radix` shorter ones.
  Stage pass(int64_t from, int64_t to, int64_t done) const {
    const int64_t radix = next_radix(length_ / done);
    const int64_t shorter = length_ / done / radix;
    StageBuilder builder(root_.sources);
    const Affine step = builder.add_loop(shorter);
    const Affine which = builder.add_loop(done);
    const Affine line = add_line_loop(builder);
    const auto load = [&](int64_t buffer, const Affine& real, const Affine& imaginary) {
      return Point{builder.load(buffer, dtype_, real, always), builder.load(buffer, dtype_, imaginary, always)};
    };
    Butterflies butterflies(builder, dtype_, op_.inverse);
    const Points results = butterflies.transform(mapped(sequence(radix), [&](int64_t j) {
      const Affine place = which + (step + shorter * j) * done;
      return load(from, in_tile(line, place, {0}), in_tile(line, place, {1}));
    }));
    for (int64_t k = 0; k < radix; ++k) {
      const Affine root = step * (2 * k * done);
      Point point =
          k == 0 || shorter == 1 ? results[k] : butterflies.times(results[k], load(roots_.buffer, root, root + 1));
      if (op_.inverse && shorter == 1) point = butterflies.scaled(point, 1 / static_cast<double>(length_));
      for (const int part : {0, 1})
        builder.stage.stores.push_back({to, in_tile(line, which + (step * radix + k) * done, {part}), point.at(part)});
    }
    return builder.finish();
  }

  const RootOp& root_;
  const Fft& op_;
  const StoredArray& roots_;
  DType dtype_;
  Dims shape_;  ///< Without the parts.
  int64_t length_;
  int64_t line_dim_ = -1;  ///< Along which a task has several lines.
  int64_t lines_ = 1;
  Dims grid_;
};

}  // namespace

Constant roots_of_unity(const Fft& op, const TensorType& operand) {
  const DType dtype = operand.dtype();
  const int64_t length = operand.extent(op.dim);
  std::string bytes;
  for (int64_t step = 0; step < length; ++step) {
    for (const double part : root_of_unity(step, length, op.inverse))
      bytes += *Constant::scalar(dtype, from_double(dtype, part)).bytes;
  }
  return {{dtype, {length, 2}}, std::make_shared<const std::string>(std::move(bytes))};
}

UnboundKernel fourier_kernel(const RootOp& root, const Fft& op, const StoredArray& roots, const MakeBuffer& temporary) {
  const TensorType& type = root.results[0].type;
  require(Fft::fits_kernel(type.extent(op.dim), type.dtype()), "a per-device program has no fft of {}", type);
  return FourierKernel(root, op, roots).build(temporary);
}

int64_t flops_of(const Fft& op, const TensorType& operand) {
  constexpr double of_point_and_bit = 5;  // As is usual in counting them.
  const double points = static_cast<double>(operand.elements()) / 2;
  return std::llround(of_point_and_bit * points * std::log2(operand.extent(op.dim)));
}

}  // namespace tessera::detail
