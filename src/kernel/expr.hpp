#pragma once

#include <map>

#include <tessera/core/box.hpp>
#include <tessera/ir/ops/elementwise.hpp>

namespace tessera::detail {

/// The number of an Expr in its stage. An expression refers only to earlier ones.
using Ref = std::int32_t;
inline constexpr Ref always = -1;  ///< As a guard.

/// A constant plus multiples of atoms: indices of loops, places in the grid, quotients and indices read from data.
struct Affine {
  struct Term {
    Ref atom = 0;
    int64_t scale = 1;
    auto operator<=>(const Term&) const = default;
  };

  int64_t constant = 0;
  std::vector<Term> terms;  ///< Sorted, and none with a scale of 0.

  int64_t scale_of(Ref atom) const;
  auto operator<=>(const Affine&) const = default;
};

Affine operator+(const Affine& a, const Affine& b);
Affine operator*(Affine a, int64_t scale);
inline Affine operator+(Affine a, int64_t b) { return {a.constant + b, std::move(a.terms)}; }
inline Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }

struct Expr {
  enum class Kind : std::uint8_t {
    // The atoms, whose values lie in `least` to `most`:
    loop,      ///< Loop number `number`.
    tile,      ///< The task's place along dimension `number` of the kernel's grid.
    trip,      ///< That of the TileLoop which has `number` others around it.
    quotient,  ///< `affine`, which is never negative, over `number`.
    data,      ///< The integer `arguments[0]`.
    // The elements:
    constant,      ///< `bits`.
    index,         ///< `affine`.
    non_negative,  ///< Whether `affine` is.
    load,   ///< Element `affine` of buffer `number`. Arbitrary, and not read, unless the guard in `arguments` holds.
    apply,  ///< The Fn `number` of `arguments`.
    partition,  ///< The device's number.
    state,      ///< Accumulator `number`.
  };

  Kind kind = Kind::constant;
  DType dtype = i64;
  int64_t number = 0;
  Affine affine;
  std::vector<Ref> arguments;
  int64_t least = 0;
  int64_t most = 0;
  Bits bits = 0;

  bool is_atom() const { return kind < Kind::constant; }
  /// Of a load.
  Ref guard() const { return arguments.empty() ? always : arguments[0]; }
  Fn fn() const { return static_cast<Fn>(number); }
  auto operator<=>(const Expr&) const = default;
};

using Exprs = std::vector<Expr>;

Interval range_of(const Affine& affine, const Exprs& exprs);
/// The argument of a conversion, or `always`.
Ref converted_from(const Exprs& exprs, Ref ref);

/// Makes expressions, simplified and each only once.
class ExprBuilder {
public:
  Affine loop(int64_t number, int64_t extent) {
    return atom({.kind = Expr::Kind::loop, .number = number, .most = extent - 1});
  }
  Affine tile(int64_t number, int64_t count) {
    return atom({.kind = Expr::Kind::tile, .number = number, .most = count - 1});
  }
  Affine trip(int64_t depth, int64_t count) {
    return atom({.kind = Expr::Kind::trip, .number = depth, .most = count - 1});
  }
  /// Rounds down.
  Affine quotient(const Affine& numerator, int64_t divisor);
  /// `value`, which lies in `range`, as an index.
  Affine data(Ref value, Interval range);

  Ref constant(DType dtype, Bits bits) { return add({.dtype = dtype, .bits = bits}); }
  Ref index(const Affine& affine, DType dtype);
  Ref non_negative(const Affine& affine);
  Ref load(int64_t buffer, DType dtype, const Affine& address, Ref guard);
  /// f16 and bf16 are computed in f32, and rounded after each function.
  Ref apply(Fn fn, std::vector<Ref> arguments, DType to = f32);
  Ref convert(Ref value, DType to) { return apply(Fn::convert, {value}, to); }
  Ref partition() { return add({.kind = Expr::Kind::partition, .dtype = u32}); }
  Ref state(int64_t number, DType dtype) { return add({.kind = Expr::Kind::state, .dtype = dtype, .number = number}); }

  /// Both guards.
  Ref both(Ref a, Ref b);
  /// `value` where the guard holds, and `fill` elsewhere.
  Ref where(Ref guard, Ref value, Bits fill = 0) {
    return guard == always ? value : apply(Fn::select, {guard, value, constant(exprs[value].dtype, fill)});
  }
  /// The guard that `index` is from 0 up to `extent`.
  Ref within(const Affine& index, int64_t extent) {
    return both(non_negative(index), non_negative(Affine{extent - 1} - index));
  }
  bool never(Ref guard) const {
    return guard != always && exprs[guard].kind == Expr::Kind::constant && exprs[guard].bits == 0;
  }
  Interval range(const Affine& affine) const { return range_of(affine, exprs); }

  Exprs exprs;

private:
  Ref add(Expr expr);
  std::optional<Ref> folded(Fn fn, const std::vector<Ref>& arguments, DType result);
  Affine atom(Expr expr) {
    return expr.least == expr.most ? Affine{expr.least} : Affine{0, {{add(std::move(expr)), 1}}};
  }

  std::map<Expr, Ref> known_;
};

}  // namespace tessera::detail
