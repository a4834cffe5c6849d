#pragma once

// What every op says about itself.

#include <concepts>

#include <tessera/core/scalar.hpp>
#include <tessera/core/tensor_type.hpp>

namespace tessera::detail {

using Types = std::vector<TensorType>;

struct RegionType {
  Types parameters;
  Types results;
  std::optional<Reduction> reduction;  ///< If the region is no more than that.
};

/// Whether combining in `dtype` itself would lose what accumulating in f32 keeps.
constexpr bool rounds_each_step(std::optional<Reduction> kind, DType dtype) {
  return is_narrow_float(dtype) && (kind == Reduction::sum || kind == Reduction::product);
}

/// The types around one use of an op. `results` is empty while they are being inferred.
struct Signature {
  Types operands;
  std::vector<RegionType> regions;
  Types results;
};

enum class FactorKind : std::uint8_t {
  pass,    ///< Each device works on its own tile.
  reduce,  ///< Splitting it leaves partial results.
  window,  ///< Its dimensions are alike but not equal, so tiles need their neighbours.
  merged,  ///< It spans several dimensions of a tensor, and splits only evenly.
};

/// An op as an einsum: the factor of every dimension of its operands, and then of its results.
struct Factors {
  static constexpr int64_t none = -1;  ///< The op needs this dimension whole.

  std::vector<FactorKind> kinds{};
  std::vector<Dims> tensors{};

  /// `count` factors that pass through, and no tensors yet.
  static Factors passing(int64_t count) { return {.kinds = std::vector(count, FactorKind::pass)}; }

  int64_t add(FactorKind kind) {
    kinds.push_back(kind);
    return std::ssize(kinds) - 1;
  }
};

class Pullback;

/// Its `pull_back` turns the cotangents of its results into those of its operands. That needs the builder's functions,
/// so its body is in the file of the same name in `ir/gradients/`.
template <class T>
concept HasGradientRule = requires(const T& op, Pullback& at) { op.pull_back(at); };

template <class T>
concept SaysWhyItHasNoGradient = std::convertible_to<decltype(T::no_gradient), std::string_view>;

/// An op names itself and infers its result types, throwing ProgramError where they do not exist.
template <class T>
concept Operation =
    (HasGradientRule<T> || SaysWhyItHasNoGradient<T>) && requires(const T& op, const Signature& signature) {
      { T::name } -> std::convertible_to<std::string_view>;
      { op.infer(signature) } -> std::same_as<Types>;
    };

/// An op with a factor rule. Any other runs replicated, unless the partitioner knows it.
template <class T>
concept Factored = requires(const T& op, const Signature& signature) {
  { op.factors(signature) } -> std::same_as<Factors>;
};

inline std::string list(const Types& types) { return formatted("({})", separated(types, ", ")); }

inline void require_counts(std::string_view op, const Signature& signature, std::size_t operands,
                           std::size_t regions = 0) {
  require(signature.operands.size() == operands, "{} takes {} operands, not {}", op, operands,
          signature.operands.size());
  require(signature.regions.size() == regions, "{} takes {} regions, not {}", op, regions, signature.regions.size());
}

inline void require_dims(std::string_view op, const Dims& dims, const TensorType& type) {
  if (!are_distinct_dims(dims, type.rank()))
    throw ProgramError("{}: {} are not distinct dimensions of {}", op, list(dims), type);
}

/// Bounds an attribute, so that arithmetic on it cannot overflow.
inline void require_within(std::string_view op, std::string_view what, const Dims& values, std::size_t count,
                           int64_t least) {
  if (values.size() != count)
    throw ProgramError("{} needs {} {}, one for each dimension, not {}", op, count, what, list(values));
  for (const int64_t value : values) {
    if (value < -limits::elements || value > limits::elements)
      throw ProgramError("{}: the {} {} are past the limit of {} elements", op, what, list(values), limits::elements);
    if (value < least) throw ProgramError("{}: the {} {} must be at least {}", op, what, list(values), least);
  }
}

inline int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || std::abs(result) > 4 * limits::elements)
    throw Unsupported("{} times {} is too large: the limit is {} elements", a, b, limits::elements);
  return result;
}

inline void require_same_shapes(std::string_view op, const Types& types) {
  require(!types.empty(), "{} needs an operand", op);
  for (const TensorType& type : types)
    require(type.shape() == types[0].shape(), "{} of {} and {}: the shapes differ", op, types[0], type);
}

inline Types scalars_of(const Types& types) {
  return mapped(types, [](const TensorType& type) { return TensorType(type.dtype()); });
}

inline void require_region(std::string_view op, const RegionType& region, const Types& parameters,
                           const Types& results) {
  if (region.parameters != parameters || region.results != results) {
    throw ProgramError("{} needs a region from {} to {}, not from {} to {}", op, list(parameters), list(results),
                       list(region.parameters), list(region.results));
  }
}

/// Checks a region that combines two elements of each of `types` into one.
inline void require_combiner(std::string_view op, const RegionType& region, const Types& types) {
  const Types scalars = scalars_of(types);
  require_region(op, region, joined(scalars, scalars), scalars);
}

}  // namespace tessera::detail
