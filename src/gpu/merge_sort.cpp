// A stable merge sort, for any comparator. One launch sorts the tiles of each line in shared memory. Then each pass
// merges pairs of runs: a small launch finds how many elements of the left run come before each tile of the result, and
// a block for each tile merges its share of both runs. Memory is read and written in order throughout.

#include "gpu/passes.hpp"
#include "kernel/lower/op_stages.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

constexpr int64_t elements_of_thread = 8;  ///< That it merges in a row, after one search.
constexpr int64_t longest_tile = elements_of_thread * block_threads;
constexpr int64_t shortest_tile = 256;
constexpr int64_t order_padding = 4;  ///< Against bank conflicts.

/// With arithmetic on i32.
struct SortStage : StageBuilder {
  using StageBuilder::StageBuilder;

  Ref number(const Affine& value) { return index(value, i32); }
  Ref plus(Ref a, Ref b) { return apply(Fn::add, {a, b}); }
  Ref minus(Ref a, Ref b) { return apply(Fn::subtract, {a, b}); }
  Ref less(Ref a, Ref b) { return apply(Fn::lt, {a, b}); }
  Ref lesser(Ref a, Ref b) { return apply(Fn::minimum, {a, b}); }
  Ref either(Ref condition, Ref a, Ref b) { return apply(Fn::select, {condition, a, b}); }
  Ref up_to(Ref value, Ref most) { return lesser(apply(Fn::maximum, {value, number({})}), most); }
  /// Whatever a comparator that is no order makes of `value`, this is inside.
  Affine place(Ref value, int64_t extent) { return data(up_to(value, number({extent - 1})), {0, extent}); }
};

/// Two runs that lie side by side, from `first` on.
struct Runs {
  Ref first;
  Ref left;  ///< The length of each.
  Ref right;
};

/// Gives the element of each operand at a place.
using Reader = std::function<std::vector<Ref>(Ref place)>;
using Arrays = std::vector<StoredArray>;

class MergeSort {
public:
  MergeSort(const RootOp& root, const MakeBuffer& temporary, int64_t tile)
      : root_(root),
        temporary_(temporary),
        dim_(root.node.as<Sort>()->dim),
        length_(root.shape_of(0)[dim_]),
        lines_(product(root.shape_of(0)) / length_),
        tile_(tile),
        tiles_(ceil_div(length_, tile)) {}

  std::vector<OwnLaunch> launches() {
    Arrays sorted = arrays_for_runs_of(tile_);
    std::vector<OwnLaunch> all{sort_tiles(sorted)};
    for (int64_t run = tile_; run < length_; run *= 2) {
      const Arrays merged = arrays_for_runs_of(2 * run);
      const StoredArray splits = temporary_({i32, {lines_, tiles_}});
      all.emplace_back(find_splits(sorted, run, splits));
      all.emplace_back(merge(sorted, run, splits, merged));
      sorted = merged;
    }
    return all;
  }

private:
  Index index_of_line(StageBuilder& builder, const Affine& line, const Affine& place) const {
    const Dims& shape = root_.shape_of(0);
    Index index = digits_of(line, pick(shape, other_dims(std::ssize(shape), {dim_})), builder);
    index.insert(index.begin() + dim_, place);
    return index;
  }

  Arrays arrays_for_runs_of(int64_t run) const {
    if (run >= length_) return root_.results;
    return mapped(root_.results,
                  [&](const StoredArray& any) { return temporary_(any.type.with_shape({lines_, length_})); });
  }

  StoredArray add_local(DType dtype, const Dims& shape) {
    const StoredArray array = temporary_({dtype, shape});
    locals_[array.buffer].space = Space::local;
    return array;
  }

  Arrays add_tiles(const Dims& shape) {
    return mapped(root_.results, [&](const StoredArray& any) { return add_local(any.type.dtype(), shape); });
  }

  static std::vector<Ref> load(SortStage& builder, const Arrays& arrays, const Index& index) {
    return mapped(arrays, [&](const StoredArray& array) { return builder.load_from(array, index, always); });
  }

  static Stage store(SortStage& builder, const Arrays& arrays, const Index& index, const std::vector<Ref>& values,
                     Ref guard = always) {
    for (std::size_t n = 0; n < arrays.size(); ++n) builder.store(arrays[n], index, values[n], guard);
    return builder.finish();
  }

  /// Of the results, only what the sort keeps.
  Stage store_sorted(SortStage& builder, const Arrays& arrays, const Affine& line, const Affine& place,
                     const std::vector<Ref>& values) const {
    const bool is_result = arrays[0].buffer == root_.results[0].buffer;
    const int64_t kept = is_result ? arrays[0].type.extent(dim_) : length_;
    const Ref inside = builder.both(builder.within(line, lines_), builder.within(place, kept));
    return store(builder, arrays, is_result ? index_of_line(builder, line, place) : Index{line, place}, values, inside);
  }

  Ref is_before(SortStage& builder, const std::vector<Ref>& a, const std::vector<Ref>& b) const {
    std::vector<Ref> arguments;
    for (std::size_t n = 0; n < a.size(); ++n) arguments.insert(arguments.end(), {a[n], b[n]});
    return builder.call(root_.node.regions[0], arguments)[0];
  }

  /// A block has one tile of a long line, or several short lines.
  UnboundKernel sort_tiles(const Arrays& target) {
    const int64_t length = std::min(length_, tile_);
    const int64_t height = std::min(tile_ / next_power_of_two(length), ceil_div(lines_, processors_of_gpu));
    const Dims grid{ceil_div(lines_, height), tiles_};
    const Arrays held = add_tiles({height, length});
    const StoredArray order = add_local(i32, {height, length});
    const auto line_of = [&](SortStage& builder, const Affine& i) { return builder.tile(0, grid[0]) * height + i; };
    const auto place_of = [&](SortStage& builder, const Affine& j) { return builder.tile(1, grid[1]) * length + j; };

    SortStage in(root_.sources);
    const Index at = in.add_loops({height, length});
    const Ref inside = in.both(in.within(line_of(in, at[0]), lines_), in.within(place_of(in, at[1]), length_));
    const Index source = index_of_line(in, line_of(in, at[0]), place_of(in, at[1]));
    in.stage.kind = Stage::Kind::pack;
    const auto element = [&](Id id) { return in.where(inside, in.element(id, source, inside)); };
    const Stage fetch = store(in, held, at, mapped(root_.node.operands, element));

    // Nothing overtakes from past the end of the line, so that stays last.
    SortStage sort(root_.sources);
    const Affine row = sort.add_loop(height);
    const Affine later = sort.add_loop(length, Kind::serial);
    const Affine earlier = sort.add_loop(length, Kind::serial);
    const Ref overtakes = is_before(sort, load(sort, held, {row, later}), load(sort, held, {row, earlier}));
    sort.stage.kind = Stage::Kind::sort;
    sort.stage.initial = {sort.constant(i64, length)};
    sort.stage.next = {sort.where(sort.within(place_of(sort, later), length_), overtakes)};
    sort.store(order, {row, {}}, sort.state(0, i32));

    SortStage out(root_.sources);
    const Index to = out.add_loops({height, std::min(length, tiles_ == 1 ? target[0].type.extent(dim_) : length)});
    const Affine from = out.data(out.load_from(order, to, always), {0, length});
    const Stage put =
        store_sorted(out, target, line_of(out, to[0]), place_of(out, to[1]), load(out, held, {to[0], from}));
    return {grid, {fetch, sort.finish(), put}, locals_};
  }

  /// Makes the stage a binary search for how many of the first `count` of the merged runs come from the left one.
  Ref count_from_left(SortStage& builder, const Runs& runs, int64_t longest, Ref count, const Reader& read) const {
    const int64_t bits = std::bit_width(static_cast<std::uint64_t>(longest));
    const Affine bit = builder.add_loop(bits, Kind::reduced);
    const Ref step =
        builder.apply(Fn::shift_right_logical, {builder.number({int64_t{1} << (bits - 1)}), builder.number(bit)});
    const Ref known = builder.state(0, i32);
    const Ref can_grow = builder.apply(Fn::le, {step, builder.minus(builder.lesser(count, runs.left), known)});
    const Ref tried = builder.either(can_grow, builder.plus(known, step), known);
    const Ref last_of_left = builder.plus(runs.first, builder.plus(tried, builder.number({-1})));
    const Ref next_of_right = builder.plus(builder.plus(runs.first, runs.left), builder.minus(count, tried));
    builder.stage.kind = Stage::Kind::reduce;
    builder.stage.initial = {builder.up_to(builder.minus(count, runs.right), runs.left)};
    builder.stage.next = {builder.either(is_before(builder, read(next_of_right), read(last_of_left)), known, tried)};
    return known;
  }

  /// The pair of runs that a tile of the result belongs to.
  Runs runs_at(SortStage& builder, const Affine& tile, int64_t run) const {
    const Ref first = builder.number(builder.quotient(tile, 2 * run / tile_) * (2 * run));
    const Ref rest = builder.minus(builder.number({length_}), first);
    const Ref left = builder.lesser(rest, builder.number({run}));
    return {first, left, builder.lesser(builder.minus(rest, left), builder.number({run}))};
  }

  Stage find_splits(const Arrays& source, int64_t run, const StoredArray& splits) const {
    SortStage builder(root_.sources);
    const Index at = builder.add_loops({lines_, tiles_});
    const Runs runs = runs_at(builder, at[1], run);
    const Reader read = [&](Ref place) { return load(builder, source, {at[0], builder.place(place, length_)}); };
    const Ref before = builder.minus(builder.number(at[1] * tile_), runs.first);
    builder.store(splits, at, count_from_left(builder, runs, run, before, read));
    return builder.finish();
  }

  /// What a block merges.
  struct Share {
    Runs held;       ///< In its tile.
    Ref left_start;  ///< In the line.
    Ref right_start;
  };

  Share share_of(SortStage& builder, int64_t run, const StoredArray& splits) const {
    const Affine line = builder.tile(0, lines_);
    const Affine tile = builder.tile(1, tiles_);
    const Runs runs = runs_at(builder, tile, run);
    const Ref before = builder.minus(builder.number(tile * tile_), runs.first);
    const Ref remaining = builder.minus(builder.plus(runs.left, runs.right), before);
    const Ref count = builder.lesser(remaining, builder.number({tile_}));
    const Ref split = builder.load_from(splits, {line, tile}, always);
    const Ref next_split = builder.load_from(splits, {line, builder.place(builder.number(tile + 1), tiles_)}, always);
    const Ref end = builder.either(builder.less(count, remaining), next_split, runs.left);
    const Ref from_left = builder.up_to(builder.minus(end, split), count);
    return {{builder.number({}), from_left, builder.minus(count, from_left)},
            builder.plus(runs.first, split),
            builder.plus(builder.plus(runs.first, runs.left), builder.minus(before, split))};
  }

  UnboundKernel merge(const Arrays& source, int64_t run, const StoredArray& splits, const Arrays& target) {
    const int64_t threads = tile_ / elements_of_thread;
    const Arrays held = add_tiles({tile_});
    const StoredArray starts = add_local(i32, {threads});
    const StoredArray order = add_local(i32, {elements_of_thread, threads + order_padding});
    const auto reader = [&](SortStage& builder) -> Reader {
      return [&](Ref place) { return load(builder, held, {builder.place(place, tile_)}); };
    };

    SortStage in(root_.sources);
    const Affine at = in.add_loop(tile_);
    const Share share = share_of(in, run, splits);
    const Ref place = in.either(in.less(in.number(at), share.held.left), in.plus(share.left_start, in.number(at)),
                                in.plus(share.right_start, in.minus(in.number(at), share.held.left)));
    const Stage fetch = store(in, held, {at}, load(in, source, {in.tile(0, lines_), in.place(place, length_)}));

    SortStage search(root_.sources);
    const Affine searcher = search.add_loop(threads);
    const Ref before = search.number(searcher * elements_of_thread);
    search.store(starts, {searcher},
                 count_from_left(search, share_of(search, run, splits).held, tile_, before, reader(search)));

    // The accumulators are the next of the left run, and the place that was last taken.
    SortStage walk(root_.sources);
    const Affine walker = walk.add_loop(threads);
    const Affine step = walk.add_loop(elements_of_thread, Kind::reduced);
    const Runs runs = share_of(walk, run, splits).held;
    const Ref left = walk.state(0, i32);
    const Ref right = walk.plus(runs.left, walk.minus(walk.number(walker * elements_of_thread + step), left));
    const Ref right_wins = walk.apply(
        Fn::bit_or, {walk.apply(Fn::ge, {left, runs.left}), is_before(walk, reader(walk)(right), reader(walk)(left))});
    const Ref takes_right = walk.both(walk.less(right, walk.plus(runs.left, runs.right)), right_wins);
    walk.stage.kind = Stage::Kind::scan;
    walk.stage.initial = {walk.load_from(starts, {walker}, always), walk.number({})};
    walk.stage.next = {walk.either(takes_right, left, walk.plus(left, walk.number({1}))),
                       walk.either(takes_right, right, left)};
    walk.store(order, {step, walker}, walk.state(1, i32));

    SortStage out(root_.sources);
    const Index to = out.add_loops({threads, elements_of_thread});
    const Affine in_line = out.tile(1, tiles_) * tile_ + to[0] * elements_of_thread + to[1];
    const Stage put = store_sorted(out, target, out.tile(0, lines_), in_line,
                                   reader(out)(out.load_from(order, {to[1], to[0]}, always)));
    return {{lines_, tiles_}, {fetch, search.finish(), walk.finish(), put}, locals_};
  }

  const RootOp& root_;
  const MakeBuffer& temporary_;
  int64_t dim_;
  int64_t length_;
  int64_t lines_;
  int64_t tile_;
  int64_t tiles_;
  std::map<int64_t, KernelBuffer> locals_;
};

}  // namespace

std::vector<OwnLaunch> merge_sort(const RootOp& root, const MakeBuffer& temporary, const ProcessorTraits& traits) {
  const int64_t length = root.shape_of(0)[root.node.as<Sort>()->dim];
  int64_t bytes = element_bytes(i32);
  for (const StoredArray& result : root.results) bytes += element_bytes(result.type.dtype());
  int64_t tile = longest_tile;
  while (tile * bytes > traits.cache_bytes) tile /= 2;
  const bool is_empty = root.results[0].type.elements() == 0;
  if (is_empty || length < 2 || length > INT32_MAX / 2 || tile < shortest_tile) return {};
  return MergeSort(root, temporary, tile).launches();
}

}  // namespace tessera::detail
