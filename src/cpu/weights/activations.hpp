#pragma once

// The first operand of a product with quantised weights, stored in the order of their codes.

#include "cpu/weights/codes.hpp"

namespace tessera::detail {

inline constexpr int64_t word_bits = 32;

/// How the elements of the weights along the sum make up words, and those groups.
struct WordShape {
  int64_t in_word = 1;   ///< Elements.
  int64_t in_group = 1;  ///< Elements.
  int64_t elements = 1;
  bool is_along_sum = false;  ///< A vector has neighbouring words of one column, not one word of neighbouring columns.
};

/// An activation has a row of planes, each of which goes with one place in all words of the weights.
struct Activations {
  std::vector<Stage> stages;
  Dims rows;  ///< The product's parallel loops that it changes along.
  int64_t buffer = 0;
  int64_t planes = 1;
  int64_t pitch = 1;  ///< Of a plane, in units of 4 bytes.
  // Of rounded ones, for each group of each row:
  int64_t steps = 0;  ///< The buffer with the value of 1.
  int64_t sums = 0;   ///< The buffer with the sum of the rounded values, times a factor, if there is one.
};

/// In f32. Along the sum, a plane is for one code of a word. Otherwise it is for one code of an element.
Activations reordered_activations(const Codes& codes, const WordShape& shape, const MakeBuffer& temporary);

/// In bytes. A plane is for one code of each byte.
Activations rounded_activations(const Codes& codes, const WordShape& shape, double factor_of_sums,
                                const MakeBuffer& temporary);

}  // namespace tessera::detail
