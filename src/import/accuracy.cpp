// The `result_accuracy` of elementwise functions.

#include "import/importer.hpp"

namespace tessera::detail {
namespace {

/// The errors, in units of the last place, of a function that is computed in f64: once that is rounded to a narrower
/// type, and in f64 itself, for which the libraries of the CPU and the GPUs differ.
constexpr double rounded_ulps = 1;
constexpr double f64_ulps = 4;

bool tolerates_f64(Fn fn, DType dtype, const Attributes& asked) {
  const auto figure = [&](std::string_view key) {
    return asked.after({key}) ? asked.required({key}).number<double>() : 0;
  };
  const double ulps = dtype == f64 ? f64_ulps : rounded_ulps;
  const double relative = std::ldexp(ulps, -mantissa_bits(dtype));
  const bool stays_within_one = fn == Fn::sin || fn == Fn::cos || fn == Fn::tanh || fn == Fn::logistic;
  return figure("ulps") >= ulps || figure("rtol") >= relative || (stays_within_one && figure("atol") >= relative);
}

}  // namespace

Value convert_accurately(Fn fn, const Use& use) {
  const auto apply_to = [&](const Values& operands) { return use.builder.draft().add(Elementwise{fn}, operands)[0]; };
  const mlir::Attribute accuracy = use.attributes.raw("result_accuracy");
  if (!accuracy || !is_float(use[0].dtype())) return apply_to(use.operands);
  const Attributes asked("result_accuracy", accuracy);
  if (asked.mentions("DEFAULT")) return apply_to(use.operands);
  const DType dtype = use[0].dtype();
  if (!asked.mentions("HIGHEST") && !tolerates_f64(fn, dtype, asked))
    use.refuse(formatted("its result_accuracy is tighter than can be promised in {}; allow ulps = {}", to_string(dtype),
                         dtype == f64 ? f64_ulps : rounded_ulps));
  return convert(apply_to(mapped(use.operands, [](const Value& x) { return convert(x, f64); })), dtype);
}

}  // namespace tessera::detail
