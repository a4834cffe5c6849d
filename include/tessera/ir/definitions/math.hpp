#pragma once

#include <tessera/ir/draft.hpp>
#include <tessera/ir/math.hpp>

namespace tessera {

TESSERA_INLINE Value Operand::beside(const Value& peer, DType dtype) const {
  if (value_) return *value_;
  if (dtype_ == u64) return peer.builder().full(dtype, bits_);
  if (dtype_ == i64) return peer.builder().full(dtype, static_cast<std::int64_t>(bits_));
  const double number = detail::to_double(f64, bits_);
  detail::require(is_float(dtype) || number == std::trunc(number), "{} is not a value of {}; convert {} first", number,
                  dtype, peer.type());
  return peer.builder().full(dtype, number);
}

namespace detail {

inline Value broadcast_and_apply(Fn fn, Values operands) {
  Dims shape;
  for (const Value& operand : operands) {
    if (operand.rank() > std::ssize(shape)) shape.insert(shape.begin(), operand.rank() - shape.size(), 1);
    for (int64_t d = -operand.rank(); d < 0; ++d) {
      int64_t& extent = shape.end()[d];
      if (extent == 1) extent = operand.extent(d);
      if (operand.extent(d) != extent && operand.extent(d) != 1)
        throw ProgramError("{} of {}: the shapes do not broadcast", short_name(fn), list(types_of(operands)));
    }
  }
  const bool mixed = operands.end()[-2].dtype() != operands.back().dtype();
  if (mixed)
    throw ProgramError("{} of {}: the element types differ; convert one", short_name(fn), list(types_of(operands)));
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return emit(Elementwise{fn}, operands);
}

TESSERA_INLINE Value apply(Fn fn, const Value& x) { return emit(Elementwise{fn}, {x}); }

TESSERA_INLINE Value apply(Fn fn, const Operand& a, const Operand& b) {
  const std::optional<Value>& peer = a.value() ? a.value() : b.value();
  if (!peer) throw ProgramError("{} needs a Value", short_name(fn));
  return broadcast_and_apply(fn, {a.beside(*peer, peer->dtype()), b.beside(*peer, peer->dtype())});
}

}  // namespace detail

TESSERA_INLINE Value convert(const Value& x, DType to) {
  return x.dtype() == to ? x : detail::emit(detail::Elementwise{detail::Fn::convert, to}, {x});
}

TESSERA_INLINE Value select(const Value& condition, const Operand& if_true, const Operand& if_false) {
  const std::optional<Value>& peer = if_true.value() ? if_true.value() : if_false.value();
  const DType dtype = peer ? peer->dtype() : f32;
  return detail::broadcast_and_apply(detail::Fn::select,
                                     {condition, if_true.beside(condition, dtype), if_false.beside(condition, dtype)});
}

TESSERA_INLINE Value bitcast(const Value& x, DType to) {
  const int from_bits = bit_width(x.dtype());
  const int to_bits = bit_width(to);
  if (from_bits == to_bits)
    return x.dtype() == to ? x : detail::emit(detail::Elementwise{detail::Fn::bitcast, to}, {x});
  const auto raw = [](int bits) { return bits == 1 ? i1 : detail::unsigned_of_width(bits); };
  const Value bits = bitcast(x, raw(from_bits));
  if (from_bits > to_bits) {
    const Value shifts = x.builder().iota({bits.dtype(), {from_bits / to_bits}}) * to_bits;
    return bitcast(convert((expand_dims(bits, -1) >> shifts) & detail::all_ones(raw(to_bits)), raw(to_bits)), to);
  }
  detail::require(x.rank() > 0 && x.extent(-1) * from_bits == to_bits,
                  "bitcast_convert of {} to {} needs a last extent of {}", x.type(), to, to_bits / from_bits);
  Value word = convert(slice_in_dim(bits, -1, 0, 1), raw(to_bits));
  for (std::int64_t n = 1; n < x.extent(-1); ++n)
    word = word | (convert(slice_in_dim(bits, -1, n, n + 1), raw(to_bits)) << (n * from_bits));
  return bitcast(reshape(word, detail::pick(x.shape(), detail::sequence(x.rank() - 1))), to);
}

}  // namespace tessera
