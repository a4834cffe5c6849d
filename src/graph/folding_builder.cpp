#include "graph/folding_builder.hpp"

#include <tessera/core/codec.hpp>

#include "graph/evaluate.hpp"
#include "graph/rewriter.hpp"
#include "graph/views.hpp"

namespace tessera::detail {

Values FoldingBuilder::shared(std::string key, const Values& operands, const std::function<Values()>& make) {
  Draft& draft = builder_.draft();
  std::size_t depth = std::min(reach.hoist, draft.current_depth());
  for (const Value& operand : operands) {
    key += fmt::format_int(operand.id()).c_str();
    key += ' ';
    depth = std::max(depth, draft.depth_of(operand.id()));
  }
  std::pmr::vector<Value>& known = known_[std::pmr::string(key)];
  if (!known.empty() && draft.in_scope(known[0].id()) && draft.depth_of(known[0].id()) >= reach.share)
    return {known.begin(), known.end()};
  Values results = draft.at_depth(depth, make);
  known.assign(results.begin(), results.end());
  return results;
}

Value FoldingBuilder::add(const Op& op, const Values& operands) {
  constexpr int64_t largest_shared_constant = 4096;
  const TensorType type = op.infer({types_of(operands)})[0];
  if (type.elements() == 0 && !(op.as<View>() != nullptr && operands[0].rank() == 0)) return splat(type, 0);
  std::string key = formatted("{} ", op.index());
  const Folded folded = op.visit([&]<class T>(const T& typed) -> Folded {
    if constexpr (std::is_same_v<T, Constant>) {
      if (type.rank() > 0 &&
          std::equal(typed.bytes->begin() + element_bytes(type.dtype()), typed.bytes->end(), typed.bytes->begin()))
        return splat(type, typed.element(0));
      key += type.bytes() <= largest_shared_constant ? encoded(typed)
                                                     : formatted("{} {}", type, fmt::ptr(typed.bytes.get()));
    } else if constexpr (is_one_of<T, Iota, Elementwise, View, Reshape, Concatenate, Gather, Dot, Convolution>) {
      encode(key, typed);
    }
    return fold(typed, operands);
  });
  if (folded) return *folded;
  return shared(std::move(key), operands, [&] { return builder_.draft().add(op, operands); })[0];
}

Value FoldingBuilder::splat(const TensorType& type, Bits bits) {
  return add(View{{.shape = type.shape()}}, {add(Constant::scalar(type.dtype(), bits), {})});
}

std::optional<Bits> FoldingBuilder::splat_of(const Value& x) const {
  const auto [view, source] = defined_by<View>(x);
  return builder_.draft().scalar((view != nullptr && view->map.reads.empty() ? source.front() : x).id());
}

std::optional<std::vector<Bits>> FoldingBuilder::few_elements(const Value& x) const {
  const int64_t count = x.type().elements();
  if (count > limits::rank) return std::nullopt;
  if (const auto bits = splat_of(x)) return std::vector(count, *bits);
  const Constant* constant = defined_by<Constant>(x).first;
  if (constant == nullptr) return std::nullopt;
  return mapped(sequence(count), [&](int64_t n) { return constant->element(n); });
}

FoldingBuilder::Folded FoldingBuilder::by_identity(const Elementwise& op, const Values& operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  const DType dtype = b.dtype();
  const auto is = [&](const Value& x, Bits bits) { return splat_of(x) == bits; };
  const auto neutral = [&](Bits bits) -> Folded { return is(b, bits) ? a : is(a, bits) ? Folded(b) : std::nullopt; };
  const Bits one = from_double(dtype, 1);
  switch (op.fn) {
    case Fn::add: return neutral(from_double(dtype, -0.0));
    case Fn::subtract: return is(b, 0) ? Folded(a) : std::nullopt;
    case Fn::multiply: return !is_float(dtype) && (is(a, 0) || is(b, 0)) ? splat(a.type(), 0) : neutral(one);
    case Fn::maximum: return neutral(identity(Reduction::max, dtype));
    case Fn::minimum: return neutral(identity(Reduction::min, dtype));
    case Fn::bit_and: return neutral(all_ones(dtype));
    case Fn::bit_or:
    case Fn::bit_xor: return neutral(0);
    case Fn::power:
      if (is(b, one)) return a;
      return is(b, from_double(dtype, 2)) ? Folded(add(Elementwise{Fn::multiply}, {a, a})) : std::nullopt;
    case Fn::select: return is(a, 1) || operands[1].id() == b.id() ? operands[1] : is(a, 0) ? Folded(b) : std::nullopt;
    case Fn::divide: {
      // Only the reciprocal of a power of two is exact.
      int exponent = 0;
      const double divisor = to_double(dtype, splat_of(b).value_or(0));
      const bool exact = is_float(dtype) && std::frexp(divisor, &exponent) == 0.5 && std::abs(exponent) < 14;
      return is(b, one) ? a
             : exact    ? Folded(add(Elementwise{Fn::multiply}, {a, splat(a.type(), from_double(dtype, 1 / divisor))}))
                        : std::nullopt;
    }
    case Fn::convert: {
      const auto [inner, source] = defined_by<Elementwise>(a);
      const bool widened = inner != nullptr && inner->fn == Fn::convert && is_float(dtype) == is_float(op.to) &&
                           bit_width(dtype) > bit_width(op.to);
      return op.to == dtype ? a : widened && source.front().dtype() == op.to ? Folded(source.front()) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

/// Floats that were only widened, and perhaps moved, are as they were.
FoldingBuilder::Folded FoldingBuilder::narrowed_again(const Elementwise& conversion, const Value& x) {
  const auto [view, viewed] = defined_by<View>(x);
  const auto [widening, narrow] = defined_by<Elementwise>(view != nullptr ? viewed.front() : x);
  if (widening == nullptr || widening->fn != Fn::convert || x.dtype() != f32) return std::nullopt;
  const DType dtype = conversion.to;
  if (!is_narrow_float(dtype) || narrow[0].dtype() != dtype) return std::nullopt;
  if (view == nullptr) return narrow[0];
  return view->fill == 0 ? Folded(add(View(*view), narrow)) : std::nullopt;
}

/// Applies a function before a broadcast that all its operands share.
FoldingBuilder::Folded FoldingBuilder::before_broadcast(const Elementwise& op, const Values& operands) {
  const View* common = nullptr;
  Dims shape;
  for (const Value& operand : operands) {
    const auto [view, source] = defined_by<View>(operand);
    if (view == nullptr) return std::nullopt;
    if (common != nullptr && view->map.reads.empty()) continue;
    if (common != nullptr && !common->map.reads.empty() &&
        (view->map != common->map || source.front().shape() != shape))
      return std::nullopt;
    common = view;
    shape = source.front().shape();
  }
  if (common == nullptr) return std::nullopt;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (!common->map.reads[d].is_plain(common->map.shape, shape[d]) &&
        (shape[d] != 1 || common->map.reads[d].may_miss(common->map.shape, 1)))
      return std::nullopt;
  }
  if (product(shape) == product(common->map.shape)) return std::nullopt;
  const View broadcast = *common;
  const Values small = mapped(operands, [&](const Value& operand) {
    const Value source = defined_by<View>(operand).second.front();
    return source.rank() == 0 ? add(View{{.shape = shape}}, {source}) : source;
  });
  return add(broadcast, {add(op, small)});
}

FoldingBuilder::Folded FoldingBuilder::fold(const Elementwise& op, const Values& operands) {
  std::vector<Bits> constants;
  for (const Value& operand : operands) {
    if (const auto bits = splat_of(operand)) constants.push_back(*bits);
  }
  if (constants.size() == operands.size())
    return splat(op.infer({types_of(operands)})[0], evaluate(op, operands.back().dtype(), constants));
  const Folded simpler = op.fn == Fn::convert ? narrowed_again(op, operands[0]) : by_identity(op, operands);
  return simpler ? simpler : before_broadcast(op, operands);
}

/// A slice of a concatenation takes slices of the pieces that it touches, which frees the others.
FoldingBuilder::Folded FoldingBuilder::view_of_pieces(const View& op, const Concatenate& joint, const Values& pieces) {
  const DimRead& read = op.map.reads[joint.dim];
  const Interval wanted = read.range(op.map.shape);
  const bool is_slice =
      std::all_of(op.map.reads.begin(), op.map.reads.end(), [](const DimRead& any) { return any.terms.size() <= 1; });
  const bool distributes = per_device_ && is_slice && !read.terms.empty() && read.terms[0].scale == 1 &&
                           op.map.shape.size() == op.map.reads.size();
  std::vector<std::pair<View, Value>> touched;
  int64_t covered = 0;
  for (int64_t first = 0; const Value& piece : pieces) {
    const Interval part = intersect(wanted, {first, first + piece.extent(joint.dim)});
    View view = op;
    view.map.reads[joint.dim].offset += part.begin - wanted.begin - first;
    if (distributes) view.map.shape[read.terms[0].dim] = part.size();
    if (part.size() > 0) touched.emplace_back(view, piece);
    covered += part.size();
    first += piece.extent(joint.dim);
  }
  if (read.divisor != 1 || covered != wanted.size() || (touched.size() > 1 && !distributes)) return std::nullopt;
  const Values parts = mapped(touched, [&](const auto& part) { return add(part.first, {part.second}); });
  return parts.size() == 1 ? parts[0] : add(Concatenate{read.terms[0].dim}, parts);
}

FoldingBuilder::Folded FoldingBuilder::fold(const View& op, const Values& operands) {
  const Value& x = operands[0];
  const Dims source = x.shape();
  const TensorType type = x.type().with_shape(op.map.shape);
  const bool misses = op.map.may_miss(source);
  const View canonical{IndexMap(op.map).normalized(), misses ? op.fill : 0};
  if (canonical.map != op.map || canonical.fill != op.fill) return add(canonical, operands);
  if (op.map.shape == source && op.map == IndexMap::identity(source).normalized()) return x;
  const auto never_hits = [&](int64_t d) {
    const DimRead& read = op.map.reads[d];
    return intersect(read.range(op.map.shape), {0, source[d] * read.divisor}).size() <= 0;
  };
  if (product(source) == 0 || (misses && std::ranges::any_of(sequence(x.rank()), never_hits)))
    return splat(type, op.fill);
  if (const auto bits = splat_of(x); bits && !source.empty() && (!misses || *bits == op.fill))
    return splat(type, *bits);
  if (const auto [constant, none] = defined_by<Constant>(x);
      constant != nullptr && type.elements() == 1 && !source.empty()) {
    const std::optional<Dims> index = op.map.apply(Dims(type.rank(), 0), source);
    return splat(type, index ? constant->element(inner_product(*index, row_major_strides(source))) : op.fill);
  }
  if (const auto [inner, before] = defined_by<View>(x); inner != nullptr) {
    const Value origin = before.front();
    const bool inner_misses = inner->map.may_miss(origin.shape());
    const std::optional<IndexMap> both = compose(op.map, inner->map, origin.shape());
    if (both && (!misses || !inner_misses || op.fill == inner->fill))
      return add(View{*both, misses ? op.fill : inner->fill}, {origin});
  }
  const auto [joint, pieces] = defined_by<Concatenate>(x);
  return joint != nullptr ? view_of_pieces(op, *joint, pieces) : std::nullopt;
}

FoldingBuilder::Folded FoldingBuilder::fold(const Pad& op, const Values& operands) {
  const Value& x = operands[0];
  const IndexMap map = op.reads(x.shape());
  if (const auto fill = splat_of(operands[1])) return add(View{map, *fill}, {x});
  const Value inside = add(View{map}, {splat({i1, x.shape()}, 1)});
  return add(Elementwise{Fn::select}, {inside, add(View{map}, {x}), add(View{{.shape = map.shape}}, {operands[1]})});
}

FoldingBuilder::Folded FoldingBuilder::fold(const Reshape& op, const Values& operands) {
  const Value& x = operands[0];
  if (const auto bits = splat_of(x)) return splat(x.type().with_shape(op.shape), *bits);
  if (const auto [inner, before] = defined_by<Reshape>(x); inner != nullptr) return add(op, before);
  IndexMap map{op.shape, std::vector<DimRead>(x.rank())};
  for (const ReshapeGroup& group : reshape_groups(x.shape(), op.shape)) {
    if (group.from.size() + group.to.size() > 2) return std::nullopt;
    map.reads[group.from[0]].terms = {{group.to[0], 1}};
  }
  return add(View{map}, operands);
}

FoldingBuilder::Folded FoldingBuilder::fold(const Concatenate& op, const Values& operands) {
  Values pieces = operands;
  std::erase_if(pieces, [&](const Value& piece) { return piece.extent(op.dim) == 0; });
  if (pieces.size() == 1) return pieces[0];
  if (pieces.size() < operands.size()) return add(op, pieces);

  // An index vector of constants is one constant.
  const TensorType type = op.infer({types_of(operands)})[0];
  if (type.rank() != 1 || type.elements() > limits::rank) return std::nullopt;
  std::string bytes;
  for (const Value& piece : pieces) {
    const std::optional<std::vector<Bits>> elements = few_elements(piece);
    if (!elements) return std::nullopt;
    for (const Bits bits : *elements) bytes += *Constant::scalar(type.dtype(), bits).bytes;
  }
  return add(Constant{type, std::make_shared<const std::string>(std::move(bytes))}, {});
}

FoldingBuilder::Folded FoldingBuilder::fold(const Gather& op, const Values& operands) {
  const Value& table = operands[0];
  const TensorType type = table.type().with_shape(op.shape);
  if (table.type().elements() == 0) return splat(type, op.fill.value_or(0));
  if (const auto bits = splat_of(table); bits && !op.fill) return splat(type, *bits);
  // With one known index vector it is a slice.
  const Dims& indexed = op.addressing.indexed;
  std::optional<std::vector<Bits>> starts = few_elements(operands[1]);
  if (const auto bits = indexed.empty() ? 0 : splat_of(operands[1])) starts = std::vector(indexed.size(), *bits);
  if (!starts || starts->size() != indexed.size() || op.fill) return std::nullopt;
  IndexMap map{op.shape, std::vector<DimRead>(table.rank())};
  for (int64_t d = 0; d < table.rank(); ++d) {
    if (op.addressing.along[d] >= 0) map.reads[d].terms = {{op.addressing.along[d], 1}};
    if (!contains(indexed, d)) continue;
    const int64_t start = index_value(operands[1].dtype(), (*starts)[index_of(indexed, d)]);
    map.reads[d].offset = std::clamp<int64_t>(start, 0, table.extent(d) - op.addressing.window(d, op.shape));
  }
  return add(View{map}, {table});
}

FoldingBuilder::Folded FoldingBuilder::fold(const Dot& op, const Values& operands) {
  if (operands[0].type().elements() == 0 || operands[1].type().elements() == 0)
    return splat(op.infer({types_of(operands)})[0], 0);
  for (const std::size_t side : {0, 1}) {
    const auto [view, source] = defined_by<View>(operands[side]);
    const std::optional<Dims> dims = view != nullptr ? permutation_of(view->map, source.front().shape()) : std::nullopt;
    if (!dims) continue;
    Dot absorbed = op;
    Dims& labels = side == 0 ? absorbed.lhs : absorbed.rhs;
    labels = pick(labels, *dims);
    return add(absorbed, {side == 0 ? source.front() : operands[0], side == 0 ? operands[1] : source.front()});
  }
  return std::nullopt;
}

std::optional<Value> FoldingBuilder::transposed_product(const View& view, const Value& x) {
  const auto [dot, operands] = defined_by<Dot>(x);
  const std::optional<Dims> dims = dot != nullptr ? permutation_of(view.map, x.shape()) : std::nullopt;
  if (!dims || dims->empty()) return std::nullopt;
  Dot reordered = *dot;
  for (std::size_t d = 0; d < dims->size(); ++d) reordered.result[(*dims)[d]] = dot->result[d];
  // A product is fast only if its rows run along one operand.
  if (contains(dot->lhs, reordered.result.back()) && contains(dot->rhs, reordered.result.back())) return std::nullopt;
  return add(reordered, operands);
}

}  // namespace tessera::detail
