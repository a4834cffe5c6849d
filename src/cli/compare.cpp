#include "cli/compare.hpp"

#include <complex>

namespace tessera::cli {
namespace {

using detail::Number;
using Element = std::complex<Number>;

Element element(DType dtype, std::string_view bytes, std::int64_t n) {
  const detail::Bits bits = detail::load_element(dtype, bytes.data(), n);
  if (is_inexact(dtype))
    return {detail::to_double(dtype, bits), detail::to_double(real_type(dtype), detail::imaginary_bits(dtype, bits))};
  return is_signed(dtype) ? static_cast<Number>(detail::sign_extended(dtype, bits)) : static_cast<Number>(bits);
}

std::string text_of(Element number) {
  const std::string real = detail::number_text(number.real());
  return number.imag() == 0 ? real : fmt::format("({}, {})", real, detail::number_text(number.imag()));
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
  const bool is_exact = !is_inexact(type.dtype());
  const Number least = is_exact ? 0 : least_magnitude(expected);
  const auto parts_agree = [&](Number got, Number wanted, Number size) {
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return true;
    const Number scale = std::max(std::isfinite(size) ? size : std::abs(wanted), least);
    return !is_exact && std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * scale;
  };
  const auto agree = [&](Element got, Element wanted) {
    const Number size = std::abs(wanted);
    return parts_agree(got.real(), wanted.real(), size) && parts_agree(got.imag(), wanted.imag(), size);
  };
  std::string found;
  std::int64_t n = 0;
  detail::for_each_index(type.shape(), [&](const Dims& index) {
    const Element got = element(type.dtype(), bytes, n++);
    const Element wanted =
        element(expected.type.dtype(), expected.data.bytes, detail::inner_product(index, expected.strides));
    if (found.empty() && !agree(got, wanted))
      found = fmt::format("has {} at {}, not {}", text_of(got), detail::list(index), text_of(wanted));
  });
  return found;
}

}  // namespace tessera::cli
