#pragma once

#include <tessera/tessera.hpp>

namespace example {

struct BlockSize {
  std::int64_t batch;
  std::int64_t sequence;
  std::int64_t width;
  std::int64_t heads;
};

/// A causal transformer block, with the batch split over the axis `data`, and the heads and hidden units over `model`.
inline tessera::Computation transformer_block(const tessera::Mesh& mesh, BlockSize size) {
  using namespace tessera;
  const auto [batch, sequence, width, heads] = size;
  const Builder builder{"transformer_block"};
  const auto by_columns = [&](const char* name, std::int64_t columns) {
    return builder.parameter(name, {f32, {size.width, columns}}, mesh.shard(whole, "model"));
  };
  const auto by_rows = [&](const char* name, std::int64_t rows) {
    return builder.parameter(name, {f32, {rows, size.width}}, mesh.shard("model", whole));
  };

  const Value x = builder.parameter("x", {f32, {batch, sequence, width}}, mesh.shard("data"));
  const Value normed = layer_norm(x);
  const Dims by_head{batch, sequence, heads, width / heads};
  const Value q = reshape(matmul(normed, by_columns("q", width)), by_head);
  const Value k = reshape(matmul(normed, by_columns("k", width)), by_head);
  const Value v = reshape(matmul(normed, by_columns("v", width)), by_head);

  const TensorType positions{i32, {sequence, sequence}};
  const Value causal = builder.iota(positions, 0) >= builder.iota(positions, 1);
  const Value scores = einsum("bqhd,bkhd->bhqk", q, k) * (1 / std::sqrt(by_head.back()));
  const Value attended = einsum("bhqk,bkhd->bqhd", softmax(select(causal, scores, -1e9)), v);
  const Value y = constrain(x + matmul(reshape(attended, x.shape()), by_rows("o", width)), mesh.shard("data"));

  const Value hidden = gelu(matmul(layer_norm(y), by_columns("up", 4 * width)));
  return builder.build({{"y", y + matmul(hidden, by_rows("down", 4 * width)), mesh.shard("data")}});
}

}  // namespace example
