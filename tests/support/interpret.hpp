#pragma once

#include <tessera/ir/program.hpp>

namespace tessera::detail {

/// A whole array, with the bits of each element in row-major order.
struct Tensor {
  TensorType type;
  std::vector<Bits> elements;

  Bits at(const Dims& index) const { return elements[inner_product(index, row_major_strides(type.shape()))]; }
  Bits& at(const Dims& index) { return elements[inner_product(index, row_major_strides(type.shape()))]; }
  bool operator==(const Tensor&) const = default;
};
using Tensors = std::vector<Tensor>;

/// Runs a program on whole arrays, element by element, as the StableHLO specification words it. It is the reference of
/// the tests, shares no pass with the compiler, and is no part of the library.
Tensors interpret(const Program& program, const Tensors& arguments);

/// Calls a region on scalars.
using ScalarRegion = std::function<std::vector<Bits>(const std::vector<Bits>&)>;

/// The results of an op that has no control flow and involves no other device.
Tensors interpret_op(const Op& op, const Tensors& operands, const Types& results,
                     const std::vector<ScalarRegion>& regions, std::optional<Reduction> reduction);

Tensor make_tensor(const TensorType& type, const std::function<Bits(const Dims&)>& element);

}  // namespace tessera::detail
