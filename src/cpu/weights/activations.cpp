#include "cpu/weights/activations.hpp"

#include "cpu/weights/loops.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t byte_bits = 8;
constexpr int64_t word_bytes = word_bits / byte_bits;

/// Planes that are a power of two apart would fall into the same sets of the cache.
int64_t pitch_for(int64_t words) {
  const int64_t line = elements_in(f32, buffer_alignment);
  return (ceil_div(words, line) | 1) * line;
}

/// Builds a stage over the rows of the first operand.
class RowLoops : public NestBuilder {
public:
  RowLoops(const Codes& codes, const Dims& rows) : codes_(codes), indices_(codes.parts[0].loops.size()) {
    for (const int64_t loop : rows) indices_[loop] = add_loop({codes.parts[0].loops[loop].extent});
    row = row_major_place(codes.parts[0], rows, indices_);
  }

  /// The one that meets a code of an element.
  Ref activation(std::size_t code, const Affine& element) {
    ExprCopier copier(codes_.parts[code], *this);
    copier.indices = indices_;
    copier.set_digits(codes_.summed, element);
    return copier.copy(codes_.parts[code].next[0]);
  }

  Ref number(double value) { return constant(f32, from_double(f32, value)); }

  Stage finish_reduction(Reduction kind, Ref term, const Store& store) {
    const DType dtype = exprs[term].dtype;
    const Ref initial = constant(dtype, identity(kind, dtype));
    const Ref next = apply(combiner(kind), {state(0, dtype), term});
    Stage stage = finish(Stage::Kind::reduce, {store});
    stage.initial = {initial};
    stage.next = {next};
    stage.reduction = kind;
    return without_unused(stage);
  }

  Affine row;

private:
  const Codes& codes_;
  std::vector<Affine> indices_;
};

class Rounder {
public:
  Rounder(const Codes& codes, const WordShape& shape, const Activations& layout)
      : codes_(codes),
        layout_(layout),
        in_group_(shape.in_group),
        groups_(shape.elements / shape.in_group),
        element_bytes_(word_bytes / shape.in_word) {}

  /// The largest of a group becomes 127.
  Stage find_steps() const {
    RowLoops loops(codes_, layout_.rows);
    const Affine group = loops.add_loop({groups_});
    const Affine element = group * in_group_ + loops.add_loop({in_group_, StageLoop::Kind::reduced});
    Ref largest = loops.apply(Fn::abs, {loops.activation(0, element)});
    for (std::size_t code = 1; code < codes_.parts.size(); ++code)
      largest = loops.apply(Fn::maximum, {largest, loops.apply(Fn::abs, {loops.activation(code, element)})});
    const Ref step = loops.apply(Fn::multiply, {loops.state(0, f32), loops.number(1.0 / INT8_MAX)});
    const Ref invertible = loops.apply(Fn::maximum, {step, loops.number(std::numeric_limits<float>::min())});
    return loops.finish_reduction(Reduction::max, largest, {layout_.steps, place_of(loops, group), invertible});
  }

  Stage round() const {
    constexpr double shifter = 0x1.8p23;  // Adding it rounds to a whole number, and leaves that in the lowest bits.
    RowLoops loops(codes_, layout_.rows);
    const Affine group = loops.add_loop({groups_});
    const Affine element = group * in_group_ + loops.add_loop({in_group_});
    const Ref inverse = loops.apply(Fn::divide, {loops.number(1), step_of(loops, group)});
    std::vector<Store> stores;
    for (const Field& field : codes_.fields) {
      const Ref scaled = loops.apply(Fn::multiply, {loops.activation(stores.size(), element), inverse});
      const Ref bits = loops.apply(Fn::bitcast, {loops.apply(Fn::add, {scaled, loops.number(shifter)})}, i32);
      const Affine byte = element * element_bytes_ + field.shift / byte_bits;
      stores.push_back(
          {layout_.buffer, plane_of(loops, field.shift % byte_bits / field.width) + byte, loops.convert(bits, i8)});
    }
    return loops.finish(Stage::Kind::map, std::move(stores));
  }

  Stage add_up(double factor) const {
    RowLoops loops(codes_, layout_.rows);
    const Affine group = loops.add_loop({groups_});
    const int64_t bytes = in_group_ * element_bytes_;
    const Affine byte = group * bytes + loops.add_loop({bytes, StageLoop::Kind::reduced});
    Ref term = always;
    for (int64_t plane = 0; plane < layout_.planes; ++plane) {
      const Ref own = loops.convert(loops.load(layout_.buffer, i8, plane_of(loops, plane) + byte, always), i32);
      term = term == always ? own : loops.apply(Fn::add, {term, own});
    }
    const Ref unit = loops.apply(Fn::multiply, {step_of(loops, group), loops.number(factor)});
    const Ref sum = loops.apply(Fn::multiply, {loops.convert(loops.state(0, i32), f32), unit});
    return loops.finish_reduction(Reduction::sum, term, {layout_.sums, place_of(loops, group), sum});
  }

private:
  Affine place_of(const RowLoops& loops, const Affine& group) const { return loops.row * groups_ + group; }
  Ref step_of(RowLoops& loops, const Affine& group) const {
    return loops.load(layout_.steps, f32, place_of(loops, group), always);
  }
  /// In bytes.
  Affine plane_of(const RowLoops& loops, int64_t plane) const {
    return (loops.row * layout_.planes + plane) * (layout_.pitch * word_bytes);
  }

  const Codes& codes_;
  const Activations& layout_;
  int64_t in_group_;
  int64_t groups_;
  int64_t element_bytes_;
};

}  // namespace

Activations reordered_activations(const Codes& codes, const WordShape& shape, const MakeBuffer& temporary) {
  const Stage& first = codes.parts[0];
  const int64_t in_element = std::ssize(codes.fields);
  const int64_t apart = shape.is_along_sum ? shape.in_word : 1;  // So many neighbours go to planes of their own.
  Activations stored{.rows = parallel_loops(first, first.next[0]),
                     .planes = apart * in_element,
                     .pitch = pitch_for(shape.elements / apart)};
  stored.buffer = temporary({f32, {first.steps(stored.rows), stored.planes, stored.pitch}}).buffer;

  RowLoops loops(codes, stored.rows);
  const Affine place = loops.add_loop({shape.elements / apart});
  std::vector<Store> stores;
  for (int64_t slot = 0; slot < apart; ++slot) {
    for (int64_t code = 0; code < in_element; ++code) {
      const int64_t plane = slot * in_element + codes.fields[code].shift / codes.fields[code].width;
      stores.push_back({stored.buffer, (loops.row * stored.planes + plane) * stored.pitch + place,
                        loops.activation(code, place * apart + slot)});
    }
  }
  stored.stages = {loops.finish(Stage::Kind::map, std::move(stores))};
  return stored;
}

Activations rounded_activations(const Codes& codes, const WordShape& shape, double factor_of_sums,
                                const MakeBuffer& temporary) {
  const Stage& first = codes.parts[0];
  Activations stored{.rows = parallel_loops(first, first.next[0]),
                     .planes = byte_bits / codes.fields[0].width,
                     .pitch = pitch_for(shape.elements / shape.in_word)};
  const TensorType by_group(f32, {first.steps(stored.rows), shape.elements / shape.in_group});
  stored.buffer = temporary({i32, {first.steps(stored.rows), stored.planes, stored.pitch}}).buffer;
  stored.steps = temporary(by_group).buffer;
  if (factor_of_sums != 0) stored.sums = temporary(by_group).buffer;

  const Rounder rounder(codes, shape, stored);
  stored.stages = {rounder.find_steps(), rounder.round()};
  if (factor_of_sums != 0) stored.stages.push_back(rounder.add_up(factor_of_sums));
  return stored;
}

}  // namespace tessera::detail
