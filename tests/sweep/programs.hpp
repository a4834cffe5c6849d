#pragma once

// Attention of one head in plain ops, as JAX writes it.

#include "support/passes.hpp"

namespace tessera::test {

struct Head {
  Value q;
  Value k;
  Value v;
};

inline Head head_of(const Builder& builder, std::int64_t queries, std::int64_t keys, std::int64_t width = 4,
                    const Placement& of_queries = {}, const Placement& of_keys = {}) {
  return {builder.parameter("q", {f32, {queries, width}}, of_queries),
          builder.parameter("k", {f32, {keys, width}}, of_keys), builder.parameter("v", {f32, {keys, width}}, of_keys)};
}

inline Value products_of(const Head& head) { return einsum("td,sd->ts", head.q, head.k); }

inline Value is_causal(const Value& scores) {
  const TensorType positions(i32, scores.shape());
  return scores.builder().iota(positions, 0) >= scores.builder().iota(positions, 1);
}

/// What the gradient needs of the forward pass.
struct Forward {
  Value exponentials;
  Value totals;

  Value weights() const { return exponentials / totals; }
};

inline Forward causal_forward(const Head& head) {
  const Value products = products_of(head) * 0.0625;
  const Value scores = select(is_causal(products), products, -1e30);
  const Value exponentials = exp(scores - max(scores, {1}, keep_dims));
  return {exponentials, sum(exponentials, {1}, keep_dims)};
}

/// Of the queries, the keys and the values, for that `change` of the result.
inline Values causal_backward(const Head& head, const Forward& forward, const Value& change) {
  const auto& [exponentials, totals] = forward;
  const Value of_weights = einsum("td,sd->ts", change, head.v);
  const Value common = sum(of_weights * (1 / square(totals)) * exponentials, {1}, keep_dims);
  const Value of_products = select(is_causal(of_weights), (of_weights / totals - common) * exponentials, 0) * 0.0625;
  return {matmul(of_products, head.k), einsum("ts,td->sd", of_products, head.q),
          einsum("ts,td->sd", forward.weights(), change)};
}

inline Computation build(const Builder& builder, const Values& results) {
  return builder.build({results.begin(), results.end()});
}

inline Computation causal_gradient(const Builder& builder, const Head& head) {
  const Forward forward = causal_forward(head);
  return build(builder, causal_backward(head, forward, matmul(forward.weights(), head.v) * 2));
}

}  // namespace tessera::test
