#pragma once

#include <tessera/ir/ops/functions.hpp>
#include <tessera/ir/ops/op.hpp>

namespace tessera::detail {

/// A function of operands of one shape.
struct Elementwise {
  static constexpr std::string_view name = "elementwise";
  Fn fn = Fn::add;
  DType to = f32;  ///< For `convert` and `bitcast`.

  Types infer(const Signature& signature) const {
    require(fn <= Fn::bitcast && is_known(to), "unknown elementwise function");
    const Types& in = signature.operands;
    const std::string op = short_name(fn);
    require_counts(op, signature, info(fn).arity);
    require_same_shapes(op, in);
    const DType type = in.back().dtype();
    if (fn == Fn::select) require(in[0].dtype() == i1, "select needs an i1 condition, not {}", in[0]);
    const TensorType& first = in[fn == Fn::select ? 1 : 0];
    require(first.dtype() == type, "{} of {} and {}: the element types differ", op, first, in.back());
    require(is_defined_for(type), "{} is not defined for {}", op, first);
    require(fn != Fn::bitcast || (bit_width(to) == bit_width(type) && !is_complex(to)),
            "bitcast_convert of {} to {}: the widths differ", first, to);
    return {first.with_dtype(result_of(type))};
  }

  bool is_defined_for(DType type) const {
    if (is_complex(type)) return takes_complex(fn);
    if (fn == Fn::make_complex) return type == f32 || type == f64;
    const std::array allowed{true, type != i1, is_float(type), is_integer(type), !is_float(type), false};
    return allowed[static_cast<int>(info(fn).domain)];
  }

  DType result_of(DType type) const {
    if (fn >= Fn::convert) return to;
    if (fn == Fn::make_complex) return complex_type(type);
    if (fn == Fn::abs || fn == Fn::real_part || fn == Fn::imaginary_part) return real_type(type);
    return is_comparison(fn) ? i1 : type;
  }

  static Factors factors(const Signature& signature) {
    const int64_t rank = signature.results[0].rank();
    return {Factors::passing(rank).kinds, std::vector(signature.operands.size() + 1, sequence(rank))};
  }

  /// At a tie, `maximum` and `minimum` give half to each side. `abs` has the slope 1 at 0.
  void pull_back(Pullback& at) const;
};

}  // namespace tessera::detail
