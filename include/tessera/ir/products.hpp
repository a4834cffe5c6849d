#pragma once

#include <tessera/ir/reductions.hpp>

namespace tessera {

/// The dimensions that `dot_general` sums over, and those that it pairs up, in the same order on both sides.
struct DotDims {
  Dims lhs_contracting{};
  Dims rhs_contracting{};
  Dims lhs_batch{};
  Dims rhs_batch{};
  Precision precision = Precision::unspecified;
};

/// The result has the batch dimensions, then the others of `lhs`, then those of `rhs`. Its element type is that of the
/// operands unless given. Products of f16 and bf16 accumulate in f32.
TESSERA_DEFERRED Value dot_general(const Value& lhs, const Value& rhs, const DotDims& dims,
                                   std::optional<DType> dtype = {}, Caller caller = {});

/// As NumPy's: the last two dimensions are matrices, and the others broadcast.
TESSERA_DEFERRED Value matmul(const Value& a, const Value& b, std::optional<DType> dtype = {}, Caller caller = {});

/// An equation such as `bqd,bkd->bqk`, for any number of operands, which are multiplied from left to right. `...`
/// stands for an operand's other dimensions, which broadcast. f16 and bf16 are rounded once, at the end.
TESSERA_DEFERRED Value einsum(std::string equation, const Values& operands, Caller caller = {});
/// The same with the result's element type. Then those of the operands may differ.
TESSERA_DEFERRED Value einsum(std::string equation, const Values& operands, DType dtype, Caller caller = {});
inline Value einsum(std::string equation, std::initializer_list<Value> operands, Caller caller = {}) {
  return einsum(std::move(equation), Values(operands), caller);
}
inline Value einsum(std::string equation, std::initializer_list<Value> operands, DType dtype, Caller caller = {}) {
  return einsum(std::move(equation), Values(operands), dtype, caller);
}
template <std::same_as<Value>... More>
Value einsum(std::string equation, const Input& first, const More&... more) {
  return einsum(std::move(equation), Values{first.value, more...}, first.caller);
}
inline Value einsum(std::string equation, const Value& a, const Value& b, DType dtype, Caller caller = {}) {
  return einsum(std::move(equation), Values{a, b}, dtype, caller);
}

struct ConvolutionOptions {
  Window window{};  ///< Over the spatial dimensions.
  ConvolutionDims dims{};
  std::int64_t feature_groups = 1;
  std::int64_t batch_groups = 1;
  std::optional<DType> dtype{};  ///< Of the result.
  Precision precision = Precision::unspecified;
};

/// StableHLO's convolution. By default it is NHWC with HWIO, at stride 1 and with no padding.
TESSERA_DEFERRED Value convolution(const Value& input, const Value& filter, ConvolutionOptions options = {},
                                   Caller caller = {});

}  // namespace tessera
