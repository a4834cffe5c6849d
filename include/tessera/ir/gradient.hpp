#pragma once

// Gradients of what has been built so far. They are values like any others, so they have gradients too.

#include <tessera/ir/control.hpp>

namespace tessera {

using NamedValues = std::map<std::string, Value>;

/// For each of `inputs`, the gradient of the sum of all `outputs` times their `cotangents`, with the type and the
/// sharding of that input. Inputs and outputs are any floats in scope. Inside a loop, its state counts as given.
/// With complex numbers it is the real part of that sum, and as in JAX the gradient of `x + iy` is `d/dx - i d/dy`.
/// Inside a manual region, that sum is also over the devices, and each has inputs of its own.
TESSERA_DEFERRED Values vjp(const Values& outputs, const Values& cotangents, const Values& inputs, Caller caller = {});

/// The same for one scalar.
TESSERA_DEFERRED Values grad(const Value& loss, const Values& inputs, Caller caller = {});
TESSERA_DEFERRED NamedValues grad(const Value& loss, const NamedValues& inputs, Caller caller = {});
inline Values grad(const Value& loss, std::initializer_list<Value> inputs, Caller caller = {}) {
  return grad(loss, Values(inputs), caller);
}
inline Value grad(const Value& loss, const Value& input, Caller caller = {}) {
  return grad(loss, Values{input}, caller)[0];
}

template <class Inputs>
struct ValueAndGrad {
  Value value;
  Inputs gradients;
};

/// `loss` with its `grad`.
template <class Inputs = Values>
ValueAndGrad<Inputs> value_and_grad(const Value& loss, const Inputs& inputs, Caller caller = {}) {
  return {loss, grad(loss, inputs, caller)};
}

/// The program with other results: its first, which must be a float scalar, and then the gradient of that with respect
/// to each of these parameters. That of `w` is named `w_gradient`. No parameter is donated.
TESSERA_DEFERRED Computation gradient(const Computation& computation, const Dims& parameters);

/// `x`, which counts as a constant in gradients.
inline Value stop_gradient(const Input& x) {
  return detail::composed(x, [](const Value& y) { return detail::with_derivative(detail::Derivative::zero, y); });
}

/// Returns one cotangent for each input. It may use the values around it.
using GradientRule = std::function<Values(const Values& results, const Values& cotangents)>;

/// Returns `results`. Their cotangents go to `inputs` by `rule`, and nowhere else. It is called once, now.
TESSERA_DEFERRED Values with_gradient(const Values& results, const Values& inputs, const GradientRule& rule,
                                      Caller caller = {});

namespace detail {
TESSERA_DEFERRED Values recomputed(const Input& first, const Branch& block);
}

/// Returns `function(first, more...)`, a Value or Values. A gradient keeps only the values that it takes or uses from
/// around it, and computes the rest again.
template <class Function, class... More>
auto recompute(const Function& function, const Input& first, const More&... more) {
  const Values results = detail::recomputed(first, [&] { return Values{function(first.value, more...)}; });
  if constexpr (std::is_same_v<decltype(function(first.value, more...)), Value>) return Value(results[0]);
  else return results;
}

}  // namespace tessera
