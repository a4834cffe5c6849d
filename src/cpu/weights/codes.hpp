#pragma once

// Finding the codes of quantised weights among the bits of their elements, however a program unpacks them.

#include "cpu/weights/weights.hpp"

namespace tessera::detail {

/// The number that some neighbouring bits of an element stand for.
struct Field {
  int64_t shift = 0;
  int64_t width = 0;
  bool is_signed = false;
  int64_t offset = 0;  ///< That is added to them.
};

/// Weights whose elements are filled with codes, and which are the same function of each.
struct Codes {
  /// For each code of an element, the product with only its terms. The selectors have one step there.
  std::vector<Stage> parts;
  std::vector<Field> fields;  ///< Likewise. They differ only in their shifts.
  // Of the first part:
  Ref code = always;
  Ref element = always;
  Dims summed;      ///< The other summed loops, which the elements follow as if they were one.
  int64_t run = 1;  ///< Of elements along those, in which nothing but the code changes.
};
/// Requires: the product has been split at its borders.
std::optional<Codes> find_codes(const Stage& product, const Dims& selectors, const WeightContext& context);

/// A weight as its code times `scale` plus `bias`, of which either may be `always` for none.
struct LinearWeight {
  Ref scale = always;
  Ref bias = always;
  bool is_rounded = false;  ///< To a narrow float on the way, which this leaves out.
};
/// Nothing if the weight is another function of its code. `copy` brings expressions of the first part into `builder`.
std::optional<LinearWeight> as_linear(const Codes& codes, ExprBuilder& builder, const std::function<Ref(Ref)>& copy);

}  // namespace tessera::detail
