// A stable sort by the digits of a key, from the lowest. A pass counts the digits in each chunk of a line, adds up the
// counts, and moves each element to its place. These are ordinary stages, so threads share lines and chunks.
//
// If only a part of the order is kept, the keys at its two ends are found first, from their highest digits. One more
// pass then takes the elements between them, and only those are sorted.

#include "cpu/passes.hpp"
#include "kernel/lower/op_stages.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;
using Arrays = std::vector<StoredArray>;

constexpr int64_t shortest_line = 256;   ///< For each 32 bits of the key. Below it, the counts take the time.
constexpr int64_t long_chunk = 1 << 15;  ///< It repays a wide digit, and a task of its own.
constexpr int64_t enough_chunks = 64;    ///< Of all lines.
constexpr int64_t narrow_digit = 8;
constexpr int64_t wide_digit = 11;

/// A comparator that is `key(a) < key(b)`, or the same with `>`.
class SortKey {
public:
  static std::optional<SortKey> of(const RootOp& root) {
    StageBuilder builder(root.sources);
    const auto elements = [&](int64_t side) {
      const int64_t count = std::ssize(root.results);
      return mapped(sequence(count),
                    [&](int64_t n) { return builder.state(side * count + n, root.results[n].type.dtype()); });
    };
    SortKey key(root.node.regions[0]);
    const Expr forwards = key.comparison(builder, elements(0), elements(1));
    if (forwards.kind != Expr::Kind::apply || (forwards.fn() != Fn::lt && forwards.fn() != Fn::gt)) return std::nullopt;
    const Expr onwards = key.comparison(builder, elements(1), elements(2));
    if (onwards.arguments[0] != forwards.arguments[1]) return std::nullopt;
    const DType compared = builder.exprs[forwards.arguments[0]].dtype;
    key.is_descending_ = forwards.fn() == Fn::gt;
    key.bits = bit_width(compared);
    key.dtype = key.bits > bit_width(u32) ? u64 : u32;
    return key;
  }

  /// An unsigned integer that rises with the order.
  Ref of_elements(StageBuilder& builder, const std::vector<Ref>& elements) const {
    Ref key = comparison(builder, elements, elements).arguments[0];
    const DType given = builder.exprs[key].dtype;
    const DType word = unsigned_of_width(bits);
    const auto with = [&](Fn fn, Ref x, Bits other) {
      return builder.apply(fn, {x, builder.constant(builder.exprs[x].dtype, other)});
    };
    if (is_float(given)) {
      key = builder.apply(Fn::bitcast, {with(Fn::add, key, 0)}, word);  // That makes 0 of -0.
      const Ref if_negative = with(Fn::shift_right_logical, with(Fn::shift_right_arithmetic, key, bits - 1), 1);
      key = builder.apply(Fn::bit_xor, {key, if_negative});
    }
    const Bits flipped =
        (is_float(given) || is_signed(given) ? sign_bit(given) : 0) ^ (is_descending_ ? all_ones(given) : 0);
    return with(Fn::bit_xor, builder.convert(builder.convert(key, word), dtype), flipped);
  }

  int bits = 0;
  DType dtype = u32;

private:
  explicit SortKey(const Region& comparator) : comparator_(&comparator) {}

  Expr comparison(StageBuilder& builder, const std::vector<Ref>& a, const std::vector<Ref>& b) const {
    std::vector<Ref> arguments;
    for (std::size_t n = 0; n < a.size(); ++n) arguments.insert(arguments.end(), {a[n], b[n]});
    const Ref result = builder.call(*comparator_, arguments)[0];
    return builder.exprs[result];
  }

  const Region* comparator_;
  bool is_descending_ = false;
};

/// Builds a stage over the lines.
class LineLoops : public StageBuilder {
public:
  LineLoops(const RootOp& root, int64_t dim) : StageBuilder(root.sources), dim_(dim) {
    const Dims& shape = root.shape_of(0);
    line = add_loops(pick(shape, other_dims(std::ssize(shape), {dim})));
  }

  Index at(const Affine& place) const {
    Index index = line;
    index.insert(index.begin() + dim_, place);
    return index;
  }
  Ref with(Fn fn, Ref x, int64_t other) {
    return apply(fn, {x, constant(exprs[x].dtype, from_number(exprs[x].dtype, other))});
  }

  Index line;

private:
  int64_t dim_;
};

class RadixSorter {
public:
  RadixSorter(const RootOp& root, const SortKey& key, const MakeBuffer& temporary)
      : root_(root), key_(key), temporary_(temporary), dim_(root.node.as<Sort>()->dim) {
    const Dims& shape = root.shape_of(0);
    lines_ = pick(shape, other_dims(std::ssize(shape), {dim_}));
  }

  std::vector<Stage> run() {
    Arrays from = mapped(sequence(std::ssize(root_.results)), [&](int64_t n) {
      return StoredArray{operand, root_.sources.graph.types[root_.node.operands[n]]};
    });
    const int64_t kept = root_.results[0].type.extent(dim_);
    const int64_t bits = digit_bits(kept);
    const int64_t passes = ceil_div(key_.bits, bits);
    // The passes take turns at the results and at other arrays, and end at the results.
    const Arrays others = mapped(root_.results, [&](const StoredArray& result) { return along_lines(result.type); });
    const auto target = [&](int64_t passes_left) -> const Arrays& {
      return passes_left % 2 == 0 ? root_.results : others;
    };
    if (kept < length_of(from)) {
      take_kept(from, target(passes));
      from = target(passes);
    }
    for (int64_t pass = 0; pass < passes; ++pass) {
      const Digits digits{int64_t{1} << bits, [&](LineLoops& loops, Ref key) {
                            return loops.with(Fn::bit_and, loops.with(Fn::shift_right_logical, key, pass * bits),
                                              (1 << bits) - 1);
                          }};
      distribute(from, digits, target(passes - 1 - pass));
      from = target(passes - 1 - pass);
    }
    return std::move(stages_);
  }

private:
  /// As the buffer of an array, for the op's own.
  static constexpr int64_t operand = -1;

  /// Classes of keys, which rise with them.
  struct Digits {
    int64_t count;
    std::function<Ref(LineLoops&, Ref key)> of;
  };

  /// One step of a walk through the chunks of the lines.
  struct Visit {
    std::vector<Ref> elements;
    Index counter;  ///< Of its digit, in its chunk.
    Ref exists;
  };

  int64_t length_of(const Arrays& arrays) const { return arrays[0].type.extent(dim_); }
  int64_t chunks_of(int64_t length) const {
    return std::clamp<int64_t>(length / long_chunk, 1, ceil_div(enough_chunks, product(lines_)));
  }
  int64_t digit_bits(int64_t length) const {
    return ceil_div(key_.bits, ceil_div(key_.bits, length >= long_chunk ? wide_digit : narrow_digit));
  }

  StoredArray along_lines(const TensorType& type) const {
    StoredArray array = temporary_(type.with_shape(joined(lines_, {type.extent(dim_)})));
    array.type = type;
    std::rotate(array.strides.begin() + dim_, array.strides.end() - 1, array.strides.end());
    return array;
  }

  Visit visit(LineLoops& loops, const Arrays& from, const Digits& digits) const {
    const int64_t length = length_of(from);
    const int64_t chunks = chunks_of(length);
    const Affine chunk = loops.add_loop(chunks);
    const Affine place = chunk * ceil_div(length, chunks) + loops.add_loop(ceil_div(length, chunks), Kind::serial);
    const Ref exists = loops.within(place, length);
    const std::vector<Ref> elements = mapped(sequence(std::ssize(from)), [&](int64_t n) {
      return from[n].buffer == operand ? loops.element(root_.node.operands[n], loops.at(place), exists)
                                       : loops.load_from(from[n], loops.at(place), exists);
    });
    const Affine digit = loops.data(digits.of(loops, key_.of_elements(loops, elements)), {0, digits.count});
    return {elements, joined(loops.line, {chunk, digit}), exists};
  }

  /// For each line, chunk and digit: how many elements have a lower digit, or the same in an earlier chunk.
  StoredArray count(const Arrays& from, const Digits& digits) {
    const TensorType type(i32, joined(lines_, {chunks_of(length_of(from)), digits.count}));
    const StoredArray counts = temporary_(type);
    StageBuilder clearing(root_.sources);
    clearing.store(counts, clearing.add_loops(type.shape()), clearing.constant(i32, 0));
    stages_.push_back(clearing.finish());

    LineLoops counting(root_, dim_);
    const Visit step = visit(counting, from, digits);
    counting.store(counts, step.counter, counting.with(Fn::add, counting.load_from(counts, step.counter, always), 1),
                   step.exists);
    stages_.push_back(counting.finish());

    const StoredArray starts = temporary_(type);
    LineLoops adding(root_, dim_);
    const Affine digit = adding.add_loop(digits.count, Kind::reduced);
    const Index counter = joined(adding.line, {adding.add_loop(chunks_of(length_of(from)), Kind::reduced), digit});
    const Ref own = adding.load_from(counts, counter, always);
    adding.stage.kind = Stage::Kind::scan;
    adding.stage.initial = {adding.constant(i32, 0)};
    adding.stage.next = {adding.apply(Fn::add, {adding.state(0, i32), own})};
    adding.store(starts, counter, adding.apply(Fn::subtract, {adding.state(0, i32), own}));
    stages_.push_back(adding.finish());
    return starts;
  }

  /// Stably, by their digits. If `to` is shorter, it gets the part that the sort keeps.
  void distribute(const Arrays& from, const Digits& digits, const Arrays& to) {
    const StoredArray next_places = count(from, digits);
    LineLoops loops(root_, dim_);
    const Visit step = visit(loops, from, digits);
    const Ref next = loops.load_from(next_places, step.counter, always);
    loops.store(next_places, step.counter, loops.with(Fn::add, next, 1), step.exists);
    Affine place = loops.data(next, {0, length_of(from)});
    if (length_of(to) < length_of(from)) place = place - first_kept(root_, loops);
    const Ref is_kept = loops.both(step.exists, loops.within(place, length_of(to)));
    for (std::size_t n = 0; n < to.size(); ++n) loops.store(to[n], loops.at(place), step.elements[n], is_kept);
    stages_.push_back(loops.finish());
  }

  /// For each line, the key of the element that is so many places after the first that is kept.
  StoredArray find_key(const Arrays& from, int64_t offset) {
    const int64_t bits = digit_bits(length_of(from));
    std::optional<StoredArray> known;  // Its digits so far, and zeros for the others.
    const auto known_of = [&](LineLoops& loops) {
      return known ? loops.load_from(*known, loops.line, always) : loops.constant(key_.dtype, 0);
    };
    for (int64_t shift = (ceil_div(key_.bits, bits) - 1) * bits; shift >= 0; shift -= bits) {
      // Lower keys count as the first digit, and higher ones as the last.
      const Digits digits{
          int64_t{1} << bits, [&](LineLoops& loops, Ref key) {
            const Ref above =
                loops.apply(Fn::subtract, {loops.apply(Fn::maximum, {key, known_of(loops)}), known_of(loops)});
            return loops.with(Fn::minimum, loops.with(Fn::shift_right_logical, above, shift), (1 << bits) - 1);
          }};
      const StoredArray starts = count(from, digits);
      const StoredArray longer = temporary_({key_.dtype, lines_});
      LineLoops loops(root_, dim_);
      const Affine digit = loops.add_loop(digits.count - 1, Kind::reduced) + 1;
      const Ref start = loops.load_from(starts, joined(loops.line, {Affine{}, digit}), always);
      const Ref has_begun = loops.apply(Fn::le, {start, loops.index(first_kept(root_, loops) + offset, i32)});
      const Ref own = loops.reduce(Reduction::sum, loops.convert(has_begun, key_.dtype));
      loops.store(longer, loops.line,
                  loops.apply(Fn::bit_or, {known_of(loops), loops.with(Fn::shift_left, own, shift)}));
      stages_.push_back(loops.finish());
      known = longer;
    }
    return known.value();
  }

  /// Elements that tie with one of its ends come to their final places, and so are kept or not as they should be.
  void take_kept(const Arrays& from, const Arrays& to) {
    std::vector<StoredArray> ends{find_key(from, length_of(to) - 1)};
    if (root_.has_start()) ends.push_back(find_key(from, 0));
    const Digits digits{2 * std::ssize(ends) + 1, [&](LineLoops& loops, Ref key) {
                          Ref passed = loops.constant(i32, 0);
                          for (const StoredArray& end : ends) {
                            for (const Fn fn : {Fn::ge, Fn::gt}) {
                              const Ref has_passed = loops.apply(fn, {key, loops.load_from(end, loops.line, always)});
                              passed = loops.apply(Fn::add, {passed, loops.convert(has_passed, i32)});
                            }
                          }
                          return passed;
                        }};
    distribute(from, digits, to);
  }

  const RootOp& root_;
  const SortKey& key_;
  const MakeBuffer& temporary_;
  int64_t dim_;
  Dims lines_;  ///< The extents of the other dimensions.
  std::vector<Stage> stages_;
};

}  // namespace

std::vector<Stage> radix_sort(const RootOp& root, const MakeBuffer& temporary) {
  const int64_t dim = root.node.as<Sort>()->dim;
  const int64_t length = root.shape_of(0)[dim];
  const bool keeps_few = !root.has_start() && is_short_list(root.results[0].type.extent(dim), length);
  const std::optional<SortKey> key =
      length < shortest_line || length > INT32_MAX || keeps_few ? std::nullopt : SortKey::of(root);
  if (!key || length < shortest_line * ceil_div(key->bits, bit_width(u32))) return {};
  return RadixSorter(root, *key, temporary).run();
}

}  // namespace tessera::detail
