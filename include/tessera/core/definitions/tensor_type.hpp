#pragma once

#include <tessera/core/tensor_type.hpp>

namespace tessera {

template <int>
TensorType::TensorType(DType dtype, Dims shape) : dtype_(dtype) {
  if (!shape.empty()) shape_ = std::make_shared<const Dims>(std::move(shape));
  if (rank() > limits::rank) throw Unsupported("rank {} is over the limit of {}", rank(), limits::rank);
  std::int64_t count = 1;
  for (const std::int64_t extent : this->shape()) {
    if (extent < 0) throw ProgramError("{} has a negative extent", to_string());
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) || count > limits::elements)
      throw Unsupported("{} is too large: the limit is {} elements", to_string(), limits::elements);
  }
}

template <int>
TensorType TensorType::parse(std::string_view text) {
  return detail::parse_all(text, "the type", [](detail::Scanner& in) {
    Dims shape;
    while (in.at_digit()) {
      shape.push_back(in.number());
      in.expect("x");
    }
    const DType dtype = parse_dtype(in.word());
    return TensorType(dtype, shape.empty() && in.peek() == '[' ? in.numbers() : shape);
  });
}

template <int>
std::string TensorType::to_string() const {
  return detail::formatted("{}[{}]", dtype_, detail::separated(shape(), ","));
}

}  // namespace tessera
