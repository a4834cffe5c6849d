#pragma once

#include <tessera/core/dtype.hpp>
#include <tessera/core/limits.hpp>

namespace tessera {

/// An element type and a static shape. Prints as `f32[4,6]`.
class TensorType {
public:
  using tessera_value = void;

  TensorType(DType dtype = f32, Dims shape = {}) : dtype_(dtype), shape_(std::move(shape)) {
    if (rank() > limits::rank) throw Unsupported("rank {} is over the limit of {}", rank(), limits::rank);
    std::int64_t count = 1;
    for (const std::int64_t extent : shape_) {
      if (extent < 0) throw ProgramError("{} has a negative extent", to_string());
      if (__builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) || count > limits::elements)
        throw Unsupported("{} is too large: the limit is {} elements", to_string(), limits::elements);
    }
  }

  /// Reads `f32[4,6]` or `4x6xf32`.
  static TensorType parse(std::string_view text) {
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

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  std::int64_t rank() const { return std::ssize(shape_); }
  std::int64_t extent(std::int64_t dim) const { return shape_.at(dim); }
  std::int64_t elements() const { return detail::product(shape_); }
  std::int64_t bytes() const { return elements() * detail::element_bytes(dtype_); }

  TensorType with_dtype(DType dtype) const { return {dtype, shape_}; }
  TensorType with_shape(Dims shape) const { return {dtype_, std::move(shape)}; }

  std::string to_string() const { return detail::formatted("{}[{}]", dtype_, detail::separated(shape_, ",")); }
  bool operator==(const TensorType&) const = default;

private:
  DType dtype_;
  Dims shape_;
};

}  // namespace tessera
