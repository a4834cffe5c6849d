#pragma once

// Kernels that are written directly in the kernel IR, with forms that no pass makes.

#include "kernel/kernel.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail::written {

/// A stage that combines `term` along the reduced loops of `builder`, and stores what `finish` makes of the total.
inline Stage reduction(NestBuilder& builder, Reduction kind, Ref term, const std::function<Store(Ref)>& finish) {
  const Ref total = builder.state(0, f32);
  const Ref first = builder.constant(f32, identity(kind, f32));
  const Ref next = builder.apply(combiner(kind), {total, term});
  Stage stage = builder.finish(Stage::Kind::reduce, {finish(total)});
  stage.initial = {first};
  stage.next = {next};
  stage.reduction = kind;
  return stage;
}

/// The log-sum-exp of the first `lengths[r]` elements of each row `r`, in one pass over its tiles. It keeps a running
/// maximum, and a sum that it scales when the maximum rises.
struct OnlineSoftmax {
  static constexpr int64_t rows = 5;
  static constexpr int64_t tile = 96;
  static constexpr int64_t tiles = 4;
  static constexpr int64_t width = tile * tiles;
  enum Buffers : std::uint8_t { scores, lengths, results, maximum, sum, new_maximum };

  static Ref scalar(ExprBuilder& builder, int64_t buffer) { return builder.load(buffer, f32, {}, always); }

  static Affine length(ExprBuilder& builder) {
    return builder.data(builder.load(lengths, i32, builder.tile(0, rows), always), {0, width + 1});
  }

  /// Adds the loop over the trip's tile.
  static Ref score(NestBuilder& builder) {
    const Affine first = builder.trip(0, tiles) * tile;
    const Affine column = first + builder.add_loop({tile, StageLoop::Kind::reduced, length(builder) - first});
    return builder.load(scores, f32, builder.tile(0, rows) * width + column, always);
  }

  static Stage start() {
    NestBuilder builder;
    const Ref lowest = builder.constant(f32, identity(Reduction::max, f32));
    const Ref zero = builder.constant(f32, 0);
    return builder.finish(Stage::Kind::map, {{maximum, {}, lowest}, {sum, {}, zero}});
  }

  static Stage raise_maximum() {
    NestBuilder builder;
    return reduction(builder, Reduction::max, score(builder), [&](Ref greatest) {
      return Store{new_maximum, {}, builder.apply(Fn::maximum, {greatest, scalar(builder, maximum)})};
    });
  }

  static Stage add_weights() {
    NestBuilder builder;
    const auto weight = [&](Ref x) {
      return builder.apply(Fn::exp, {builder.apply(Fn::subtract, {x, scalar(builder, new_maximum)})});
    };
    return reduction(builder, Reduction::sum, weight(score(builder)), [&](Ref added) {
      const Ref scaled = builder.apply(Fn::multiply, {scalar(builder, sum), weight(scalar(builder, maximum))});
      return Store{sum, {}, builder.apply(Fn::add, {scaled, added})};
    });
  }

  static Stage keep_maximum() {
    NestBuilder builder;
    const Ref value = scalar(builder, new_maximum);
    return builder.finish(Stage::Kind::map, {{maximum, {}, value}});
  }

  static Stage end() {
    NestBuilder builder;
    const Ref logarithm = builder.apply(Fn::log, {scalar(builder, sum)});
    const Ref value = builder.apply(Fn::add, {scalar(builder, maximum), logarithm});
    return builder.finish(Stage::Kind::map, {{results, builder.tile(0, rows), value}});
  }

  static Kernel kernel() {
    ExprBuilder bounds;
    const Affine limit = bounds.quotient(length(bounds) + (tile - 1), tile);
    const TileLoop loop{.extent = tiles,
                        .exprs = bounds.exprs,
                        .limit = limit,
                        .carried = {maximum, sum},
                        .body = {raise_maximum(), add_weights(), keep_maximum()}};
    const KernelBuffer own{f32, 1, Space::local};
    return {.grid = {rows},
            .buffers = {{f32, rows * width}, {i32, rows}, {f32, rows}, own, own, own},
            .body = {start(), loop, end()}};
  }
};

/// `c[i][j]` is the sum of `a[i][k] * b[k][j]`. While one slice of the operands is multiplied, the next is fetched into
/// a second pair of buffers. So a trip does two slices.
struct PipelinedProduct {
  static constexpr int64_t side = 16;
  static constexpr int64_t slice = 8;
  static constexpr int64_t trips = 3;
  static constexpr int64_t depth = 2 * trips * slice;
  enum Buffers : std::uint8_t { a, b, c, sums, even_a, even_b, odd_a, odd_b };

  /// The slice `number`, after those of the earlier trips if it is `in_loop`.
  static Stage fetch(int64_t number, bool in_loop) {
    NestBuilder builder;
    const Affine step = builder.add_loop({slice});
    const Affine place = builder.add_loop({side});
    const Affine k = (in_loop ? builder.trip(0, trips) * (2 * slice) : Affine{}) + step + number * slice;
    const Ref exists = builder.within(k, depth);
    const int64_t to = number % 2 == 0 ? even_a : odd_a;
    const Ref from_a = builder.load(a, f32, place * depth + k, exists);
    const Ref from_b = builder.load(b, f32, k * side + place, exists);
    return builder.finish(Stage::Kind::map, {{to, step * side + place, from_a}, {to + 1, step * side + place, from_b}});
  }

  static Stage multiply(int64_t slice_of_a, int64_t slice_of_b) {
    NestBuilder builder;
    const Affine row = builder.add_loop({side});
    const Affine column = builder.add_loop({side});
    const Affine step = builder.add_loop({slice, StageLoop::Kind::reduced});
    const Ref term = builder.apply(Fn::multiply, {builder.load(slice_of_a, f32, step * side + row, always),
                                                  builder.load(slice_of_b, f32, step * side + column, always)});
    return reduction(builder, Reduction::sum, term, [&](Ref added) {
      const Affine place = row * side + column;
      return Store{sums, place, builder.apply(Fn::add, {builder.load(sums, f32, place, always), added})};
    });
  }

  /// Sets a matrix to another, or to zero.
  static Stage assign(int64_t to, std::optional<int64_t> from) {
    NestBuilder builder;
    const Affine place = builder.add_loop({side * side});
    const Ref value = from ? builder.load(*from, f32, place, always) : builder.constant(f32, 0);
    return builder.finish(Stage::Kind::map, {{to, place, value}});
  }

  static Kernel kernel() {
    const TileLoop loop{.extent = trips,
                        .carried = {sums, even_a, even_b},
                        .body = {multiply(even_a, even_b), fetch(1, true), multiply(odd_a, odd_b), fetch(2, true)}};
    const KernelBuffer operand{f32, side * depth};
    const KernelBuffer part{f32, side * slice, Space::local};
    return {.buffers = {operand, operand, {f32, side * side}, {f32, side * side, Space::local}, part, part, part, part},
            .body = {assign(sums, {}), fetch(0, false), loop, assign(c, sums)}};
  }
};

}  // namespace tessera::detail::written
