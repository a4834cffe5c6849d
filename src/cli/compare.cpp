#include "cli/compare.hpp"

namespace tessera::cli {
namespace {

using detail::Number;

Number element(DType dtype, std::string_view bytes, std::int64_t n) {
  const detail::Bits bits = detail::load_bits(dtype, &bytes[n * detail::element_bytes(dtype)]);
  if (is_float(dtype)) return detail::to_double(dtype, bits);
  return is_signed(dtype) ? static_cast<Number>(detail::sign_extended(dtype, bits)) : static_cast<Number>(bits);
}

Number least_magnitude(const HostArray& expected) {
  std::vector<double> magnitudes;
  for (std::int64_t n = 0; n < expected.type.elements(); ++n) {
    const auto magnitude = static_cast<double>(std::abs(element(expected.type.dtype(), expected.data.bytes, n)));
    if (magnitude > 0 && std::isfinite(magnitude)) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 0;
  const auto median = magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2;
  std::nth_element(magnitudes.begin(), median, magnitudes.end());
  return std::min(*median, 1.0);
}

}  // namespace

std::string difference(const TensorType& type, const std::string& bytes, const HostArray& expected, double tolerance) {
  if (type.shape() != expected.type.shape()) return fmt::format("is {}, not {}", type, expected.type);
  const bool is_exact = !is_float(type.dtype());
  const Number least = is_exact ? 0 : least_magnitude(expected);
  const auto agree = [&](Number got, Number wanted) {
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return true;
    return !is_exact && std::isfinite(wanted) &&
           std::abs(got - wanted) <= tolerance * std::max(std::abs(wanted), least);
  };
  std::string found;
  std::int64_t n = 0;
  detail::for_each_index(type.shape(), [&](const Dims& index) {
    const Number got = element(type.dtype(), bytes, n++);
    const Number wanted =
        element(expected.type.dtype(), expected.data.bytes, detail::inner_product(index, expected.strides));
    if (found.empty() && !agree(got, wanted))
      found = fmt::format("has {} at {}, not {}", detail::number_text(got), detail::list(index),
                          detail::number_text(wanted));
  });
  return found;
}

}  // namespace tessera::cli
