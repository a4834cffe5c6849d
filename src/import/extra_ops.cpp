// From the ops that only CHLO and MHLO have to the builder's functions.

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

template <Value (*Function)(const Input&)>
Values unary(const Use& use) {
  return {Function(use[0])};
}

template <Value (*Function)(const Value&, const Value&, Caller)>
Values binary(const Use& use) {
  return {Function(use[0], use[1], {})};
}

Values constant_like(const Use& use) {
  const auto value = mlir::dyn_cast_if_present<mlir::TypedAttr>(use.attributes.raw("value"));
  require(mlir::isa_and_present<mlir::IntegerAttr, mlir::FloatAttr>(value),
          "constant_like needs a number as its value");
  const auto scalar =
      mlir::DenseElementsAttr::get(mlir::RankedTensorType::get({}, value.getType()), mlir::Attribute(value));
  return {broadcast(use.builder.draft().add(constant_of(scalar), {})[0], use[0].shape())};
}

/// The high half of a product of 64 bits, from the products of their halves.
Value high_product_of_longs(const Value& a, const Value& b) {
  constexpr int half = 32;
  const auto low = [](const Value& x) { return x & UINT32_MAX; };
  const Value x = bitcast(a, u64);
  const Value y = bitcast(b, u64);
  const Value first = (x >> half) * low(y) + (low(x) * low(y) >> half);
  const Value second = low(x) * (y >> half) + low(first);
  const Value high = bitcast((x >> half) * (y >> half) + (first >> half) + (second >> half), a.dtype());
  return is_signed(a.dtype()) ? high - select(a < 0, b, 0) - select(b < 0, a, 0) : high;
}

Values high_product(const Use& use) {
  const DType dtype = use[0].dtype();
  require(is_integer(dtype) && use[0].type() == use[1].type(), "mulhi needs integers of one type, not {} and {}",
          use[0].type(), use[1].type());
  const int bits = bit_width(dtype);
  if (bits == 64) return {high_product_of_longs(use[0], use[1])};
  const DType wide = is_signed(dtype) ? signed_of_width(2 * bits) : unsigned_of_width(2 * bits);
  return {convert(convert(use[0], wide) * convert(use[1], wide) >> bits, dtype)};
}

Values top_k_op(const Use& use) {
  const int64_t k = use.attributes.integer({"k"});
  std::optional<Scanner> largest = use.attributes.after({"largest"});
  const bool wants_smallest = largest && (largest->accept("false") || largest->accept("0"));
  if (!wants_smallest) {
    const TopK top = top_k(use[0], k);
    return {top.values, top.indices};
  }
  const Value indices = use.builder.iota(use[0].type().with_dtype(i32), use[0].rank() - 1);
  const Values sorted = sort({use[0], indices}, -1,
                             [](const Values& v) { return Values{total_order_key(v[0]) < total_order_key(v[1])}; });
  return mapped(sorted, [&](const Value& all) { return slice_in_dim(all, -1, 0, k); });
}

/// CHLO's scan: a body that takes a slice of each input and the carries, and gives a slice of each output and the
/// next carries.
class ScanConverter {
public:
  explicit ScanConverter(const Use& use)
      : use_(use),
        dim_(use.attributes.integer({"dimension"})),
        is_reverse_(use.attributes.integer({"is_reverse"}, 0) != 0) {
    const Types parameters = use.region_parameters(0);
    require(parameters.size() == use.operands.size(), "the body of scan needs a parameter for each operand");
    for (std::size_t n = 0; n < parameters.size(); ++n)
      (use[n].rank() > parameters[n].rank() ? inputs_ : carries_).push_back(use[n]);
    require(carries_.size() <= use.results.size(), "scan needs a result for each carry");
    outputs_.assign(use.results.begin(), use.results.end() - std::ssize(carries_));
    for (const TensorType& type : joined(types_of(inputs_), outputs_)) {
      require_dims("scan", {dim_}, type);
      require(length_.value_or(type.extent(dim_)) == type.extent(dim_), "the arrays of scan differ in length");
      length_ = type.extent(dim_);
    }
  }

  Values run() const {
    const int64_t length = length_ ? *length_ : use_.attributes.integer({"scan_dim_size"});
    const Values start =
        joined(mapped(outputs_, [&](const TensorType& type) { return use_.builder.full(type, 0); }), carries_);
    if (length == 0) return start;
    if (const std::optional<Reduction> kind = running_reduction()) return all_at_once(*kind, length);
    return for_loop(length, start, [&](const Value& trip, const Values& state) {
      return step(is_reverse_ ? length - 1 - trip : trip, state);
    });
  }

private:
  /// What it is, if it is just a running sum or the like whose order is left open.
  std::optional<Reduction> running_reduction() const {
    mlir::Block& body = use_.op->getRegion(0).front();
    const bool is_plain = use_.attributes.integer({"is_associative"}, 0) != 0 && inputs_.size() == 1 &&
                          carries_.size() == 1 && outputs_.size() == 1 && llvm::hasNItems(body, 2) &&
                          body.front().getNumResults() == 1;
    if (!is_plain) return std::nullopt;
    mlir::Operation& op = body.front();
    const bool combines =
        std::is_permutation(op.operand_begin(), op.operand_end(), body.args_begin(), body.args_end()) &&
        llvm::count(body.back().getOperands(), op.getResult(0)) == 2;
    for (const Reduction kind : {Reduction::sum, Reduction::max, Reduction::min, Reduction::product}) {
      if (combines && find_fn(op.getName().getStringRef()) == combiner(kind)) return kind;
    }
    return std::nullopt;
  }

  Values all_at_once(Reduction kind, int64_t length) const {
    const Value running =
        convert(cumulative(inputs_[0], kind, dim_, is_reverse_ ? From::end : From::start), inputs_[0].dtype());
    const Value output = apply(combiner(kind), expand_dims(carries_[0], dim_), running);
    return {output, slab_at(output, dim_, is_reverse_ ? 0 : length - 1)};
  }

  Values step(const Value& index, const Values& state) const {
    const auto slice_of = [&](const Value& x) { return dynamic_slab(x, dim_, index); };
    Values next =
        use_.region(0)(joined(mapped(inputs_, slice_of), Values(state.begin() + std::ssize(outputs_), state.end())));
    require(next.size() == state.size(), "the body of scan returns {} values, not {}", next.size(), state.size());
    for (std::size_t n = 0; n < outputs_.size(); ++n) next[n] = with_dynamic_slab(state[n], dim_, index, next[n]);
    return next;
  }

  const Use& use_;
  int64_t dim_;
  bool is_reverse_;
  Values inputs_;
  Values carries_;
  Types outputs_;
  std::optional<int64_t> length_;
};

}  // namespace

Values convert_broadcasting(std::string_view name, Use use) {
  const Dims shape = use.result().shape();
  const bool has_dims = use.attributes.after({"broadcast_dimensions"}).has_value();
  for (Value& x : use.operands) {
    const bool is_placed = has_dims && x.rank() > 0 && x.rank() < std::ssize(shape);
    x = is_placed ? broadcast_in_dim(x, shape, use.attributes.integers({"broadcast_dimensions"})) : broadcast(x, shape);
  }
  return convert_as(formatted("mhlo.{}", name), use);
}

const Converters& extra_converters() {
  using U = const Use&;
  static const Converters converters{
      {"chlo.tan", unary<tan>},
      {"chlo.square", unary<square>},
      {"chlo.digamma", unary<digamma>},
      {"chlo.erf_inv", unary<erf_inv>},
      {"chlo.bessel_i1e", unary<bessel_i1e>},
      {"chlo.next_after", binary<next_after>},
      {"chlo.zeta", binary<zeta>},
      {"chlo.polygamma", binary<polygamma>},
      {"chlo.is_inf", [](U use) -> Values { return {equal(abs(use[0]), HUGE_VAL)}; }},
      {"chlo.is_pos_inf", [](U use) -> Values { return {equal(use[0], HUGE_VAL)}; }},
      {"chlo.is_neg_inf", [](U use) -> Values { return {equal(use[0], -HUGE_VAL)}; }},
      {"chlo.conj", unary<conj>},
      {"chlo.constant_like", constant_like},
      {"chlo.mulhi", high_product},
      {"chlo.top_k", top_k_op},
      {"mhlo.topk", top_k_op},
      {"chlo.scan", [](U use) { return ScanConverter(use).run(); }},
  };
  return converters;
}

}  // namespace tessera::detail
