#include "cpu/weights/words.hpp"

#include "cpu/mapping.hpp"
#include "cpu/weights/activations.hpp"
#include "cpu/weights/loops.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Form = StageLoop::Form;

constexpr int64_t byte_bits = 8;
constexpr int64_t codes_in_group = 32;        ///< Of rounded activations, and of code that is written out.
constexpr int64_t least_codes_in_group = 16;  ///< With fewer, scaling takes what integers save.
constexpr int64_t most_scaled_rows = 2;       ///< Each needs a second register for the sum of its group.

/// Builds the product. Its loops are the parallel ones, and then words or groups, and those that are written out.
class WordProduct {
public:
  WordProduct(const Codes& codes, const WordShape& shape, const WeightContext& context)
      : codes_(codes),
        field_(codes.fields[0]),
        part_(codes.parts[0]),
        shape_(shape),
        context_(context),
        rewriter_(part_),
        builder_(rewriter_.builder) {
    for (const int64_t loop : part_.loops_of(StageLoop::Kind::parallel)) rewriter_.keep_loop(loop);
    const int64_t words_in_group = shape.in_group / shape.in_word;
    if (shape.is_along_sum) {
      word_ = add_summed(shape.elements / shape.in_word, Form::in_lanes);
      group_ = builder_.quotient(word_, words_in_group);
    } else {
      group_ = add_summed(shape.elements / shape.in_group, Form::any);
      word_ = group_ * words_in_group + add_summed(words_in_group, Form::written_out);
    }
    rewriter_.set_digits(codes.summed, word_ * shape.in_word);
  }

  std::optional<LinearWeight> linear_weight() {
    return as_linear(codes_, builder_, [this](Ref ref) { return rewriter_.copy(ref); });
  }

  std::vector<Stage> in_floats() {
    const Activations stored = reordered_activations(codes_, shape_, context_.temporary);
    const int64_t in_element = std::ssize(codes_.fields);
    const Affine slot = add_summed(shape_.in_word, Form::written_out);
    const Affine code = add_summed(in_element, Form::written_out);
    const Affine number = slot * in_element + code;
    const Ref first = shape_.is_along_sum ? activation(stored, number, word_, f32)
                                          : activation(stored, code, word_ * shape_.in_word + slot, f32);
    const Ref value = code_at(number * field_.width);

    const std::optional<LinearWeight> linear = linear_weight();
    const bool is_only_scaled = linear && linear->scale != always && linear->bias == always && !linear->is_rounded;
    if (is_only_scaled && block_of(part_).height <= most_scaled_rows) {
      const Ref total = add_product(builder_.state(0, f32), builder_.state(1, f32), linear->scale);
      return joined(stored.stages, {finish({first, builder_.convert(value, f32), total})});
    }
    rewriter_.replace(codes_.code, builder_.convert(value, part_.exprs[codes_.code].dtype));
    return joined(stored.stages, {finish({first, rewriter_.copy(part_.next[1])})});
  }

  /// Each group adds `(step * (codes . rounded) + offset * sum) * scale + sum * bias`.
  std::vector<Stage> in_bytes(const LinearWeight& linear) {
    const bool is_whole_byte = field_.width == byte_bits;
    const bool wants_sign = is_whole_byte && context_.traits.byte_dot != ByteDot::vnni;
    const auto offset = static_cast<double>(offset_if(wants_sign));
    // Along the sum, each word of a group adds its share.
    const double share =
        shape_.is_along_sum ? static_cast<double>(shape_.in_word) / static_cast<double>(shape_.in_group) : 1;
    const double factor = linear.bias != always ? share : share * offset;
    const Activations stored = rounded_activations(codes_, shape_, factor, context_.temporary);

    const Affine plane = add_summed(stored.planes, Form::written_out);
    const Ref shifted =
        builder_.apply(Fn::shift_right_logical, {word(wants_sign), builder_.index(plane * field_.width, i32)});
    const Ref bytes =
        is_whole_byte ? word(wants_sign) : with(Fn::bit_and, shifted, repeated((1 << field_.width) - 1, byte_bits));

    const Affine group = row_of(stored) * (shape_.elements / shape_.in_group) + group_;
    const Ref dot = builder_.convert(builder_.state(1, i32), f32);
    const Ref step = builder_.load(stored.steps, f32, group, always);
    const Ref sum = factor != 0 ? builder_.load(stored.sums, f32, group, always) : always;
    const Ref scale = linear.scale != always ? linear.scale : number(1);
    const Ref unscaled = add_product(linear.bias == always ? sum : always, dot, step);
    Ref total = add_product(builder_.state(0, f32), unscaled, scale);
    if (linear.bias != always) total = add_product(total, sum, add_product(linear.bias, scale, number(offset)));

    Stage product = finish({activation(stored, plane, word_, i32), bytes, total});
    product.packing = is_whole_byte ? Packing::bytes : Packing::nibbles;
    return joined(stored.stages, {std::move(product)});
  }

private:
  Affine add_summed(int64_t extent, Form form) {
    return extent == 1 ? Affine{} : builder_.add_loop({extent, StageLoop::Kind::reduced, {}, form});
  }
  Ref number(double value) { return builder_.constant(f32, from_double(f32, value)); }
  Ref with(Fn fn, Ref word, int64_t other) {
    return builder_.apply(fn, {word, builder_.constant(i32, from_number(i32, other))});
  }
  Ref add_product(Ref sum, Ref a, Ref b) {
    const Ref term = builder_.apply(Fn::multiply, {a, b});
    return sum == always ? term : builder_.apply(Fn::add, {sum, term});
  }
  /// A word with `bits` at every multiple of `period`.
  static int64_t repeated(int64_t bits, int64_t period) {
    return bits * (int64_t{UINT32_MAX} / ((int64_t{1} << period) - 1));
  }

  Affine row_of(const Activations& stored) const { return row_major_place(part_, stored.rows, rewriter_.indices); }
  Ref activation(const Activations& stored, const Affine& plane, const Affine& place, DType dtype) {
    return builder_.load(stored.buffer, dtype, (row_of(stored) * stored.planes + plane) * stored.pitch + place, always);
  }

  /// What is left to add to codes that are read with or without a sign.
  int64_t offset_if(bool has_sign) const {
    const int64_t half = int64_t{1} << (field_.width - 1);
    return field_.offset + (has_sign == field_.is_signed ? 0 : has_sign ? half : -half);
  }

  /// With codes that are to be read with or without a sign.
  Ref word(bool has_sign) {
    const Expr& element = part_.exprs[codes_.element];
    const Affine address = rewriter_.copy(element.affine);
    const int64_t stride = part_.stride(element.affine, codes_.summed.back());
    const int bits = bit_width(element.dtype);
    Ref whole = always;
    if (stride == 1 && shape_.in_word > 1) {
      whole = builder_.load(element.number, i32, builder_.quotient(address, shape_.in_word), always);
    } else {
      for (int64_t slot = 0; slot < shape_.in_word; ++slot) {
        const Ref loaded = builder_.load(element.number, element.dtype, address + slot * stride, always);
        const Ref widened = builder_.convert(builder_.convert(loaded, unsigned_of_width(bits)), i32);
        whole = slot == 0 ? widened : builder_.apply(Fn::bit_or, {whole, with(Fn::shift_left, widened, slot * bits)});
      }
    }
    const int64_t signs = repeated(int64_t{1} << (field_.width - 1), field_.width);
    return has_sign == field_.is_signed ? whole : with(Fn::bit_xor, whole, signs);
  }

  /// The code that starts at a bit of the word, as an i32. A sign costs no more than a mask, and may save the offset.
  Ref code_at(const Affine& bit) {
    const bool has_sign = offset_if(true) == 0;
    const int64_t spare_bits = word_bits - field_.width;
    Ref code = always;
    if (has_sign) {
      const Ref raised = builder_.apply(Fn::shift_left, {word(true), builder_.index(Affine{spare_bits} - bit, i32)});
      code = with(Fn::shift_right_arithmetic, raised, spare_bits);
    } else {
      const Ref lowered = builder_.apply(Fn::shift_right_logical, {word(false), builder_.index(bit, i32)});
      code = with(Fn::bit_and, lowered, (1 << field_.width) - 1);
    }
    return offset_if(has_sign) == 0 ? code : with(Fn::add, code, offset_if(has_sign));
  }

  Stage finish(std::vector<Ref> next) {
    std::vector<Ref> initial{number(0)};
    if (next.size() > 2) initial.push_back(builder_.constant(builder_.exprs[next[0]].dtype, 0));
    const Store& target = part_.stores[0];
    const Store store{target.buffer, rewriter_.copy(target.address), builder_.state(0, f32)};
    Stage product = builder_.finish(Stage::Kind::product, {store});
    product.initial = std::move(initial);
    product.next = std::move(next);
    return without_unused(product);
  }

  const Codes& codes_;
  const Field& field_;
  const Stage& part_;
  WordShape shape_;
  const WeightContext& context_;
  StageRewriter rewriter_;
  NestBuilder& builder_;
  Affine word_;  ///< Its number along the sum.
  Affine group_;
};

/// With `fills_words`, elements that are apart are put together too.
std::optional<WordShape> shape_of(const Codes& codes, bool fills_words, const ProcessorTraits& traits) {
  const Stage& part = codes.parts[0];
  const Expr& element = part.exprs[codes.element];
  const bool is_contiguous = part.stride(element.affine, codes.summed.back()) == 1;
  WordShape shape{.in_word = is_contiguous || fills_words ? word_bits / bit_width(element.dtype) : 1,
                  .in_group = std::gcd(codes.run, codes_in_group / std::ssize(codes.fields)),
                  .elements = part.steps(codes.summed)};
  shape.is_along_sum = is_contiguous && block_of(part).height <= most_streamed_rows &&
                       shape.elements / shape.in_word >= lanes_of(f32, traits);

  const auto starts_word = [&](Affine::Term term) {
    return term.atom == part.atom_of(codes.summed.back()) || term.scale % shape.in_word == 0;
  };
  const bool is_aligned =
      element.affine.constant % shape.in_word == 0 && std::ranges::all_of(element.affine.terms, starts_word);
  const bool has_groups = shape.in_group % shape.in_word == 0 && shape.elements > shape.in_group;
  return has_groups && (is_aligned || !is_contiguous) ? std::optional(shape) : std::nullopt;
}

/// The loops that a vector of columns runs along: where the weights are contiguous if they are, or else the results.
Dims columns_of(const Stage& product) {
  const Dims own = without(parallel_loops(product, product.next[1]), parallel_loops(product, product.next[0]));
  for (const Affine* address :
       {&product.exprs[leading_load(product, product.next[1])].affine, &product.stores[0].address}) {
    Dims run = dense_run(product, *address, own);
    if (!run.empty() && product.stride(*address, run.back()) == 1) return run;
  }
  return {sorted_by(own, [&](int64_t loop) { return product.loops[loop].extent; }).back()};
}

std::vector<Stage> in_bytes(const Codes& codes, const WeightContext& context) {
  const std::optional<WordShape> shape = shape_of(codes, /*fills_words=*/true, context.traits);
  if (!shape || shape->in_group * std::ssize(codes.fields) < least_codes_in_group) return {};
  WordProduct product(codes, *shape, context);
  const std::optional<LinearWeight> linear = product.linear_weight();
  return linear ? product.in_bytes(*linear) : std::vector<Stage>{};
}

std::vector<Stage> in_floats(const Codes& codes, const WeightContext& context) {
  const std::optional<WordShape> shape = shape_of(codes, /*fills_words=*/false, context.traits);
  return shape ? WordProduct(codes, *shape, context).in_floats() : std::vector<Stage>{};
}

}  // namespace

std::vector<Stage> word_stages(const Codes& codes, const WeightContext& context) {
  std::vector<Stage> stages = context.rounds_activations ? in_bytes(codes, context) : std::vector<Stage>{};
  if (stages.empty()) stages = in_floats(codes, context);
  if (stages.empty() || !stages.back().loops_of(Form::in_lanes).empty()) return stages;

  Stage& product = stages.back();
  const Dims columns = columns_of(product);
  const std::vector<Stage> moves = redirect_results(product, columns, context.temporary);
  product = flattened(product, columns, Form::any);
  return joined(std::move(stages), moves);
}

}  // namespace tessera::detail
