#include "cpu/weights/codes.hpp"

#include "cpu/weights/loops.hpp"
#include "graph/evaluate.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int widest_code = 8;
constexpr int widest_element = 32;
constexpr double largest_offset = 1 << 16;

using BitMask = std::uint64_t;

/// The product at one step of its selectors, with the constants that it then reads.
Stage part_of(const Stage& product, const Dims& selectors, const Dims& steps, const WeightContext& context) {
  StageRewriter rewriter(product);
  for (int64_t loop = 0; loop < std::ssize(product.loops); ++loop) {
    const int64_t selector = index_of(selectors, loop);
    if (selector < 0) rewriter.keep_loop(loop);
    else rewriter.indices[loop] = rewriter.builder.add_loop({1, StageLoop::Kind::reduced}) + steps[selector];
  }
  for (const Ref ref : parts_of(product, product.next[1])) {
    const Expr& load = product.exprs[ref];
    if (load.kind != Expr::Kind::load || load.guard() != always || !context.constants.contains(load.number)) continue;
    const auto is_selector = [&](Affine::Term term) {
      return product.exprs[term.atom].kind == Expr::Kind::loop && contains(selectors, product.exprs[term.atom].number);
    };
    if (!std::ranges::all_of(load.affine.terms, is_selector)) continue;
    const Bits bits = context.constants.at(load.number)->element(rewriter.copy(load.affine).constant);
    rewriter.replace(ref, rewriter.builder.constant(load.dtype, bits));
  }
  return rewriter.finish();
}

/// The expressions of a weight that follow from its element alone.
class CodeFinder {
public:
  CodeFinder(const Stage& part, Ref element)
      : exprs_(part.exprs), element_(element), all_(parts_of(part, part.next[1])) {
    for (const Ref ref : all_) {
      const Expr& expr = exprs_[ref];
      const auto is_known = [&](Ref argument) { return own_.contains(argument) || is_constant(argument); };
      if (ref == element || (expr.kind == Expr::Kind::apply && std::ranges::all_of(expr.arguments, is_known)))
        own_.insert(ref);
    }
  }

  /// The last expression that is a field, and by way of which alone the element reaches the weight.
  std::optional<std::pair<Ref, Field>> find() const {
    for (auto code = own_.rbegin(); code != own_.rend(); ++code) {
      if (!is_only_way(*code)) continue;
      if (const std::optional<Field> field = field_of(*code)) return std::pair(*code, *field);
    }
    return std::nullopt;
  }

private:
  bool is_constant(Ref ref) const { return exprs_[ref].kind == Expr::Kind::constant; }

  bool is_only_way(Ref code) const {
    std::set<Ref> reached{element_};
    reached.erase(code);
    for (const Ref ref : all_) {
      const auto is_reached = [&](Ref any) { return reached.contains(any); };
      const bool reads = std::ranges::any_of(exprs_[ref].arguments, is_reached) ||
                         std::ranges::any_of(exprs_[ref].affine.terms, is_reached, &Affine::Term::atom);
      if (reads && ref != code) reached.insert(ref);
    }
    return !reached.contains(all_.back());
  }

  /// The bits of its first argument on which the `wanted` ones of a function may depend.
  BitMask bits_behind(const Expr& expr, BitMask wanted) const {
    const DType from = exprs_[expr.arguments[0]].dtype;
    const BitMask all = low_word(all_ones(from));
    if (!is_integer(from) || !is_integer(expr.dtype)) return all;
    const auto with_sign = [&](BitMask bits, bool is_past_end) {
      return (bits & all) | (is_past_end ? low_word(sign_bit(from)) : 0);
    };
    if (expr.fn() == Fn::convert || expr.fn() == Fn::bitcast) return with_sign(wanted, is_signed(from) && wanted > all);
    if (expr.arguments.size() != 2 || !is_constant(expr.arguments[1])) return all;
    const BitMask other = low_word(exprs_[expr.arguments[1]].bits);
    if (expr.fn() == Fn::bit_and) return wanted & other;
    if (other >= static_cast<BitMask>(bit_width(from))) return all;
    if (expr.fn() == Fn::shift_left) return wanted >> other;
    if (expr.fn() == Fn::shift_right_logical) return wanted << other & all;
    if (expr.fn() == Fn::shift_right_arithmetic) return with_sign(wanted << other, wanted > all >> other);
    return all;
  }

  BitMask bits_behind(Ref code) const {
    std::map<Ref, BitMask> wanted{{code, low_word(all_ones(exprs_[code].dtype))}};
    for (auto ref = own_.rbegin(); *ref != element_; ++ref) {
      if (!wanted.contains(*ref)) continue;
      const Expr& expr = exprs_[*ref];
      for (const Ref argument : expr.arguments) {
        const bool is_first = argument == expr.arguments[0] && std::ranges::count(expr.arguments, argument) == 1;
        wanted[argument] |= is_first ? bits_behind(expr, wanted.at(*ref)) : low_word(all_ones(exprs_[argument].dtype));
      }
    }
    return wanted[element_];
  }

  double value_of(Ref code, Bits element) const {
    std::vector<Bits> values = mapped(std::span(exprs_).first(code + 1), &Expr::bits);
    values[element_] = element;
    for (auto ref = std::next(own_.begin()); ref != own_.end() && *ref <= code; ++ref) {
      const Expr& expr = exprs_[*ref];
      values[*ref] = evaluate({expr.fn(), expr.dtype}, exprs_[expr.arguments.back()].dtype,
                              pick(values, Dims(expr.arguments.begin(), expr.arguments.end())));
    }
    return to_double(exprs_[code].dtype, values[code]);
  }

  /// It tries every value of the bits that may matter.
  std::optional<Field> field_of(Ref code) const {
    const BitMask behind = bits_behind(code);
    if (behind == 0) return std::nullopt;
    const int lowest = std::countr_zero(behind);
    const auto count = static_cast<int>(std::bit_width(behind >> lowest));
    if (count > widest_code) return std::nullopt;
    const std::vector<double> table =
        mapped(sequence(1 << count), [&](int64_t bits) { return value_of(code, static_cast<Bits>(bits) << lowest); });
    if (!(std::abs(table[0]) <= largest_offset) || table[0] != std::trunc(table[0])) return std::nullopt;

    BitMask moving = 0;
    for (int bit = 0; bit < count; ++bit) moving |= table[1 << bit] != table[0] ? 1U << bit : 0;
    if (moving == 0) return std::nullopt;
    const int shift = std::countr_zero(moving);
    const auto width = static_cast<int>(std::bit_width(moving >> shift));
    const int64_t sign = int64_t{1} << (width - 1);
    const Field field{lowest + shift, width, table[sign << shift] < table[0], static_cast<int64_t>(table[0])};
    for (int64_t bits = 0; bits < std::ssize(table); ++bits) {
      const int64_t plain = bits >> shift & (2 * sign - 1);
      if (table[bits] != static_cast<double>((field.is_signed ? (plain ^ sign) - sign : plain) + field.offset))
        return std::nullopt;
    }
    return field;
  }

  const Exprs& exprs_;
  Ref element_;
  std::vector<Ref> all_;
  std::set<Ref> own_;
};

/// The weight alone, with something that `stand_in` makes in place of its code.
Stage weight_with(const Stage& part, Ref code, const std::function<Ref(StageRewriter&)>& stand_in) {
  StageRewriter rewriter(part);
  rewriter.keep_loops();
  rewriter.replace(code, rewriter.builder.convert(stand_in(rewriter), part.exprs[code].dtype));
  const Ref weight = rewriter.copy(part.next[1]);
  return rewriter.builder.finish(Stage::Kind::map, {{.buffer = -1, .value = weight}});
}

/// How many bits hold an integer with its sign, as far as its masks and conversions tell.
int64_t signed_bits(const Stage& stage, Ref ref, const Codes& codes, int depth = 0) {
  constexpr int deepest = 4;
  const Expr& expr = stage.exprs[ref];
  const int64_t of_type = bit_width(expr.dtype) + (is_signed(expr.dtype) ? 0 : 1);
  const auto bits_of = [](int64_t number) {
    return 1 + static_cast<int64_t>(std::bit_width(static_cast<BitMask>(number < 0 ? ~number : number)));
  };
  if (ref == codes.code) {
    const Field& field = codes.fields[0];
    return bits_of(std::abs(field.offset) + (int64_t{1} << field.width) - 1);
  }
  if (expr.kind == Expr::Kind::constant && bit_width(expr.dtype) <= widest_element)
    return bits_of(static_cast<int64_t>(to_double(expr.dtype, expr.bits)));
  if (expr.kind != Expr::Kind::apply || depth == deepest || !is_integer(stage.exprs[expr.arguments[0]].dtype))
    return of_type;
  const Dims each =
      mapped(expr.arguments, [&](Ref argument) { return signed_bits(stage, argument, codes, depth + 1); });
  const Expr& last = stage.exprs[expr.arguments.back()];
  if (expr.fn() == Fn::bit_and && last.kind == Expr::Kind::constant && to_double(last.dtype, last.bits) >= 0)
    return each[1];
  if (!is_signed(expr.dtype)) return of_type;
  if (expr.fn() == Fn::convert) return std::min(each[0], of_type);
  if (expr.fn() == Fn::add || expr.fn() == Fn::subtract) return std::min(std::max(each[0], each[1]) + 1, of_type);
  return of_type;
}

/// Whether a function of integers, such as the subtraction of a zero point, is sure not to wrap.
bool is_exact(const Stage& stage, Ref ref, const Codes& codes) {
  return is_signed(stage.exprs[ref].dtype) && signed_bits(stage, ref, codes) < bit_width(stage.exprs[ref].dtype);
}

bool fill_element(const std::vector<Field>& fields, DType element) {
  const Field& first = fields[0];
  std::set<int64_t> shifts;
  for (const Field& field : fields) {
    if (field.width != first.width || field.is_signed != first.is_signed || field.offset != first.offset) return false;
    if (field.shift % field.width == 0) shifts.insert(field.shift);
  }
  return shifts.size() == fields.size() && std::ssize(fields) * first.width == bit_width(element);
}

}  // namespace

std::optional<Codes> find_codes(const Stage& product, const Dims& selectors, const WeightContext& context) {
  Codes codes;
  std::optional<Exprs> weight;
  bool are_alike = true;
  for_each_index(mapped(pick(product.loops, selectors), &StageLoop::extent), [&](const Dims& steps) {
    if (!are_alike) return;
    const Stage& part = codes.parts.emplace_back(part_of(product, selectors, steps, context));
    const Ref element = leading_load(part, part.next[1]);
    const bool is_packed = element != always && is_integer(part.exprs[element].dtype) &&
                           bit_width(part.exprs[element].dtype) <= widest_element &&
                           part.exprs[element].guard() == always;
    const auto found = is_packed ? CodeFinder(part, element).find() : std::nullopt;
    are_alike = found.has_value();
    if (!found) return;
    codes.fields.push_back(found->second);
    if (!weight) std::tie(codes.code, codes.element) = std::pair(found->first, element);
    const Exprs own =
        weight_with(part, found->first, [&](StageRewriter& copier) { return copier.copy(element); }).exprs;
    are_alike = own == weight.value_or(own);
    weight = own;
  });
  if (!are_alike) return std::nullopt;

  const Stage& first = codes.parts[0];
  const Dims summed = without(product.loops_of(StageLoop::Kind::reduced), selectors);
  codes.summed = dense_run(first, first.exprs[codes.element].affine, summed);
  if (summed.empty() || codes.summed.size() != summed.size() ||
      !fill_element(codes.fields, first.exprs[codes.element].dtype))
    return std::nullopt;

  const Stage rest = weight_with(first, codes.code, [](StageRewriter& copier) { return copier.builder.partition(); });
  const LoopSet changing = rest.dependencies()[rest.stores[0].value];
  for (auto loop = codes.summed.rbegin(); loop != codes.summed.rend() && !changing.has(*loop); ++loop)
    codes.run *= first.loops[*loop].extent;
  return codes;
}

std::optional<LinearWeight> as_linear(const Codes& codes, ExprBuilder& builder, const std::function<Ref(Ref)>& copy) {
  const Stage& part = codes.parts[0];
  const auto wide = [&](Ref ref) { return builder.convert(copy(ref), f32); };
  const auto times = [&](Ref a, Ref b) { return a == always ? b : builder.apply(Fn::multiply, {a, b}); };
  const auto scaled = [&](LinearWeight weight, Ref factor) {
    if (weight.bias != always) weight.bias = times(weight.bias, factor);
    weight.scale = times(weight.scale, factor);
    return weight;
  };
  const Ref one = builder.constant(f32, from_double(f32, 1));
  const Ref minus_one = builder.constant(f32, from_double(f32, -1));

  std::map<Ref, LinearWeight> known{{codes.code, {}}};
  for (const Ref ref : parts_of(part, part.next[1])) {
    const Expr& expr = part.exprs[ref];
    const auto is_weight = [&](Ref argument) { return known.contains(argument); };
    if (ref == codes.code || std::ranges::none_of(expr.arguments, is_weight)) continue;
    if (expr.kind != Expr::Kind::apply || std::ranges::count_if(expr.arguments, is_weight) > 1) return std::nullopt;
    const bool is_first = is_weight(expr.arguments[0]);
    if (expr.arguments.size() > 2 || (!is_float(expr.dtype) && !is_exact(part, ref, codes))) return std::nullopt;

    LinearWeight weight = known.at(expr.arguments[is_first ? 0 : 1]);
    const Ref other = expr.arguments[is_first ? expr.arguments.size() - 1 : 0];
    const auto add = [&](Ref term) {
      weight.bias = weight.bias == always ? term : builder.apply(Fn::add, {weight.bias, term});
    };
    if (expr.fn() == Fn::negate || (expr.fn() == Fn::subtract && !is_first)) weight = scaled(weight, minus_one);
    switch (expr.fn()) {
      case Fn::convert: weight.is_rounded = weight.is_rounded || is_narrow_float(expr.dtype); break;
      case Fn::negate: break;
      case Fn::add: add(wide(other)); break;
      case Fn::subtract: add(is_first ? times(wide(other), minus_one) : wide(other)); break;
      case Fn::multiply: weight = scaled(weight, wide(other)); break;
      case Fn::divide:
        if (!is_first) return std::nullopt;
        weight = scaled(weight, builder.apply(Fn::divide, {one, wide(other)}));
        break;
      default: return std::nullopt;
    }
    known[ref] = weight;
  }
  return known.at(part.next[1]);
}

}  // namespace tessera::detail
