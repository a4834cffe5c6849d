#pragma once

#include <memory>

#include <tessera/core/dtype.hpp>
#include <tessera/core/limits.hpp>

namespace tessera {

/// An element type and a static shape. Prints as `f32[4,6]`.
class TESSERA_API TensorType {
public:
  using tessera_value = void;

  TESSERA_DEFERRED TensorType(DType dtype = f32, Dims shape = {});

  /// Reads `f32[4,6]` or `4x6xf32`.
  TESSERA_DEFERRED static TensorType parse(std::string_view text);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_ ? *shape_ : scalar_shape; }
  std::int64_t rank() const { return std::ssize(shape()); }
  std::int64_t extent(std::int64_t dim) const { return shape().at(dim); }
  std::int64_t elements() const { return detail::product(shape()); }
  std::int64_t bytes() const { return detail::bytes_of(dtype_, elements()); }

  TensorType with_dtype(DType dtype) const { return {dtype, shape()}; }
  TensorType with_shape(Dims shape) const { return {dtype_, std::move(shape)}; }

  TESSERA_DEFERRED std::string to_string() const;
  bool operator==(const TensorType& other) const { return dtype_ == other.dtype_ && shape() == other.shape(); }

private:
  static constinit inline const Dims scalar_shape;

  DType dtype_;
  std::shared_ptr<const Dims> shape_;  ///< Null for a scalar. Shared, so that a copy allocates nothing.
};

}  // namespace tessera
