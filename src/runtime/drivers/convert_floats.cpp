#include "runtime/drivers/convert_floats.hpp"

#include <tessera/core/narrow_floats.hpp>

namespace tessera::detail {
namespace {

/// Steps are in elements.
template <class To, class From>
void convert_row(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step, int64_t count) {
  using Exact = std::conditional_t<std::same_as<From, double>, double, float>;
  const auto convert = [&](int64_t target, int64_t source) {
    From given{};
    std::memcpy(static_cast<void*>(&given), from + source * int64_t{sizeof(From)}, sizeof given);
    const auto rounded = static_cast<To>(static_cast<Exact>(given));
    std::memcpy(to + target * int64_t{sizeof(To)}, &rounded, sizeof rounded);
  };
  if (to_step == 1 && from_step == 1) {
    for (int64_t n = 0; n < count; ++n) convert(n, n);
  } else {
    for (int64_t n = 0; n < count; ++n) convert(n * to_step, n * from_step);
  }
}

template <DType Type>
struct ByteFloat {
  std::uint8_t bits = 0;

  ByteFloat() = default;
  explicit ByteFloat(double value) : bits(static_cast<std::uint8_t>(to_narrow_float(Type, value))) {}
  explicit operator float() const { return static_cast<float>(from_narrow_float(Type, bits)); }
};

template <class Action>
auto with_float(DType dtype, const Action& action) {
  switch (dtype) {
    case f8E4M3FN: return action(ByteFloat<f8E4M3FN>{});
    case f8E5M2: return action(ByteFloat<f8E5M2>{});
    case f16: return action(float16{});
    case bf16: return action(bfloat16{});
    case f32: return action(float{});
    default: return action(double{});
  }
}

}  // namespace

void convert_floats(const Dims& shape, const FloatBlock<std::byte>& to, const FloatBlock<const std::byte>& from) {
  const auto convert = with_float(to.dtype, [&]<class To>(To /*type*/) {
    return with_float(from.dtype, []<class From>(From /*type*/) { return &convert_row<To, From>; });
  });
  int64_t along = -1;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] > 1 && (along < 0 || std::abs(to.strides[dim]) < std::abs(to.strides[along]))) along = dim;
  }
  if (along < 0) return convert(to.data, 1, from.data, 1, product(shape));

  Dims rows = shape;
  rows[along] = 1;
  for_each_index(rows, [&](const Dims& row) {
    convert(to.data + inner_product(row, to.strides) * element_bytes(to.dtype), to.strides[along],
            from.data + inner_product(row, from.strides) * element_bytes(from.dtype), from.strides[along],
            shape[along]);
  });
}

}  // namespace tessera::detail
