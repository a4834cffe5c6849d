#include "gpu/workloads.hpp"

namespace benchmark {
namespace {

using namespace tessera;

constexpr double exact = 0;
constexpr double in_f32 = 1e-4;
constexpr double in_bf16 = 0.03;
constexpr double in_layers_of_bf16 = 0.15;

Values causal_attention(Draft& draft, std::int64_t batch, std::int64_t length) {
  const TensorType type{bf16, {draft.pick(batch, 2), draft.pick(length, 520), draft.pick(32, 1), draft.pick(128, 32)}};
  const Value q = draft.input("q", type, -2, 2);
  const Value k = draft.input("k", type, -2, 2);
  const Value v = draft.input("v", type);
  return {attention(q, k, v, {.causal = true})};
}

/// The gradients of the queries, the keys and the values, from that of the result.
Values attention_gradient(Draft& draft) {
  const TensorType type{bf16, {draft.pick(32, 1), draft.pick(4096, 520), draft.pick(128, 32)}};
  const Value q = draft.input("q", type, -2, 2);
  const Value k = draft.input("k", type, -2, 2);
  const Value v = draft.input("v", type);
  const Value given = draft.input("gradient", type);
  const auto product = [](const Value& a, std::int64_t along_a, const Value& b, std::int64_t along_b) {
    return dot_general(a, b, {{along_a}, {along_b}, {0}, {0}}, f32);
  };
  const double scale = 1 / std::sqrt(type.shape()[2]);
  const Value scores = product(q, 2, k, 2) * scale;
  const TensorType places{i32, scores.shape()};
  const Value weights =
      softmax(select(draft.builder.iota(places, 2) <= draft.builder.iota(places, 1), scores, -HUGE_VAL));
  const Value of_weights = convert(convert(product(given, 2, v, 2), bf16), f32);
  const Value of_scores = convert(weights * (of_weights - sum(weights * of_weights, {2}, KeepDims::yes)) * scale, bf16);
  return {convert(product(of_scores, 2, k, 1), bf16), convert(product(of_scores, 1, q, 1), bf16),
          convert(product(convert(weights, bf16), 1, given, 1), bf16)};
}

/// Adds `updates` to the rows of a table that random ids number.
Values add_to_rows(Draft& draft, std::int64_t rows, const TensorType& updates) {
  const Value ids = draft.input("ids", {i32, {updates.shape()[0], 1}}, 0, static_cast<double>(rows));
  const Value added = draft.input("updates", updates);
  Dims shape = updates.shape();
  shape[0] = rows;
  const Value table = draft.input("table", updates.with_shape(shape), 0, 1);
  const IndexingDims by_row{
      .window_dims = detail::sequence(updates.rank() - 1, 1), .collapsed_dims = {0}, .indexed_dims = {0}};
  return {scatter(table, ids, added, by_row, Reduction::sum)};
}

Values histogram(Draft& draft) {
  const std::int64_t bins = draft.pick(1024, 50);
  const Value ids = draft.input("ids", {i32, {draft.pick(1 << 24, 3000), 1}}, 0, static_cast<double>(bins));
  const Value counts = draft.input("table", {i32, {bins}}, 0, 1);
  const Value ones = draft.builder.full({i32, {ids.extent(0)}}, 1);
  return {scatter(counts, ids, ones, {.collapsed_dims = {0}, .indexed_dims = {0}}, Reduction::sum)};
}

Values segment_sum(Draft& draft) {
  return add_to_rows(draft, draft.pick(4096, 20), {f32, {draft.pick(1 << 20, 300), 64}});
}

Values embedding_gradient(Draft& draft) {
  return add_to_rows(draft, draft.pick(50304, 200), {f32, {draft.pick(8192, 70), draft.pick(768, 300)}});
}

Values long_sort(Draft& draft) { return {sort(draft.input("x", {f32, {draft.pick(1 << 24, 3000)}}))}; }

Values row_sort(Draft& draft) { return {sort(draft.input("x", {f32, {draft.pick(32, 3), draft.pick(1 << 17, 700)}}))}; }

/// The images' batch is what the convolution sums over, and their features are its batch.
Values weight_gradient(Draft& draft) {
  const TensorType images{bf16, {draft.pick(128, 4), draft.pick(56, 10), draft.pick(56, 10), draft.pick(64, 16)}};
  const Value x = draft.input("x", images);
  const Value gradient = draft.input("gradient", images);
  return {convolution(x, gradient,
                      {.window = {.low = {1, 1}, .high = {1, 1}},
                       .dims = {.input = {3, 0, 1, 2}, .filter = {3, 0, 1, 2}, .output = {2, 3, 0, 1}},
                       .dtype = f32})};
}

/// With the filter turned round, it is the gradient of the input.
Values convolve(Draft& draft, bool is_turned) {
  const std::int64_t features = draft.pick(64, 16);
  const Value x = draft.input("x", {bf16, {draft.pick(128, 4), draft.pick(56, 10), draft.pick(56, 10), features}});
  const Value filter = draft.input("filter", {bf16, {3, 3, features, features}});
  return {convolution(x, is_turned ? transpose(reverse(filter, {0, 1}), {0, 1, 3, 2}) : filter,
                      {.window = {.low = {1, 1}, .high = {1, 1}}})};
}

Values dense_layer(Draft& draft) {
  const TensorType type{bf16, Dims(2, draft.pick(8192, 136))};
  const Value a = draft.input("a", type);
  const Value b = draft.input("b", type, -0.05, 0.05);
  return {gelu(matmul(a, b) + draft.input("bias", {bf16, {type.shape()[1]}}))};
}

Tuning product_tuning() {
  Tuning tuning{"gpu_product_tiles"};
  for (const char* tile :
       {"rows:128,columns:128,warps:8", "rows:128,columns:128,warps:4", "rows:128,columns:256,warps:8",
        "rows:256,columns:128,warps:8", "rows:256,columns:128,warps:16"}) {
    for (const char* slices : {"depth:64,stages:2", "depth:64,stages:3", "depth:64,stages:4", "depth:32,stages:4"})
      tuning.candidates.push_back(fmt::format("{},{}", tile, slices));
  }
  return tuning;
}

Tuning sweep_tuning(const char* option, std::initializer_list<int> columns) {
  Tuning tuning{option};
  for (const char* rows : {"rows:128,warps:8", "rows:64,warps:4"}) {
    for (const int width : columns) {
      for (const int stages : {2, 3})
        tuning.candidates.push_back(fmt::format("{},columns:{},stages:{}", rows, width, stages));
    }
  }
  return tuning;
}

Values likeliest(Draft& draft) {
  return {argmax(draft.input("x", {f32, {draft.pick(8192, 20), draft.pick(50304, 1500)}}), 1)};
}

Values square_product(Draft& draft, DType operand, double limit, DType result) {
  const TensorType type{operand, Dims(2, draft.pick(8192, 136))};
  const Value a = draft.input("a", type, -limit, limit);
  return {matmul(a, draft.input("b", type, -limit, limit), result)};
}

Value square_input(Draft& draft, const char* name) { return draft.input(name, {f32, Dims(2, draft.pick(8192, 132))}); }

Values add(Draft& draft) {
  const Value x = square_input(draft, "x");
  return {x + square_input(draft, "y")};
}

Values gather_rows(Draft& draft) {
  const Value x = square_input(draft, "x");
  return {take(x, draft.input("ids", {i32, {x.extent(0)}}, 0, static_cast<double>(x.extent(0))))};
}

}  // namespace

std::vector<Workload> workloads() {
  const auto llama = [](LlamaStep step) { return [step](Draft& draft) { return llama_8b(draft, step); }; };
  const auto attend = [](std::int64_t batch, std::int64_t length) {
    return [=](Draft& draft) { return causal_attention(draft, batch, length); };
  };
  return {
      {"call", "Next to nothing: the cost of a call", exact,
       [](Draft& draft) { return Values{-draft.input("x", {f32, {8}})}; }},
      {"softmax", "Softmax of f32[8192,8192]", in_f32,
       [](Draft& draft) { return Values{softmax(square_input(draft, "x"))}; }},
      {"layer_norm", "Layer norm of f32[8192,8192]", in_f32,
       [](Draft& draft) { return Values{layer_norm(square_input(draft, "x"))}; }},
      {"add", "Add of f32[8192,8192]", exact, add},
      {"gather", "Gather of the rows of f32[8192,8192]", exact, gather_rows},
      {"transpose", "Transpose of f32[8192,8192]", exact,
       [](Draft& draft) { return Values{transpose(square_input(draft, "x"))}; }},
      {"argmax", "`argmax` of 8192 x 50304", exact, likeliest},
      {"product_bf16", "bf16 product of 8192 cubed", in_bf16,
       [](Draft& draft) { return square_product(draft, bf16, 1, bf16); }, Demand::tensor_cores},
      {"product_i8", "i8 product of 8192 cubed", exact,
       [](Draft& draft) { return square_product(draft, i8, 128, i32); }, Demand::tensor_cores},
      {"dense_layer", "bf16 product of 8192 cubed, with a bias and a GELU", in_bf16, dense_layer, Demand::tensor_cores,
       product_tuning()},
      {"convolution", "3x3 convolution, 128x56x56x64", in_bf16, [](Draft& draft) { return convolve(draft, false); },
       Demand::tensor_cores},
      {"input_gradient", "Its input gradient", in_bf16, [](Draft& draft) { return convolve(draft, true); },
       Demand::tensor_cores},
      {"weight_gradient", "Its weight gradient", 10 * in_f32, weight_gradient, Demand::tensor_cores},
      {"embedding_gradient", "Embedding gradient, 8192 x 768", in_f32, embedding_gradient, Demand::lookups},
      {"segment_sum", "`segment_sum` of 1M x 64", in_f32, segment_sum, Demand::lookups},
      {"histogram", "Histogram of 16M", exact, histogram},
      {"sort_rows", "Sort of 32 x 128k", exact, row_sort},
      {"sort", "Sort of 16M", exact, long_sort},
      {"attention", "Causal attention, 4 x 4096 x 32 heads x 128", in_layers_of_bf16, attend(4, 4096),
       Demand::tensor_cores, sweep_tuning("gpu_attention_tiles", {64, 128})},
      {"attention_gradient", "Its gradient, 1 x 4096 x 32 heads x 128", in_layers_of_bf16, attention_gradient,
       Demand::tensor_cores, sweep_tuning("gpu_gradient_tiles", {32, 64})},
      {.name = "attention_32k",
       .title = "Causal attention, 1 x 32k x 32 heads x 128",
       .build = attend(1, 32768),
       .demand = Demand::tensor_cores,
       .is_bundled = false},
      {"decode_loop", "Llama-8B decode in a loop over the layers, batch 1", in_layers_of_bf16, llama({.loops = true}),
       Demand::quiet_decoding},
      {"decode_1", "Llama-8B decode, batch 1", in_layers_of_bf16, llama({}), Demand::quiet_decoding},
      {"decode_4", "Llama-8B decode, batch 4", in_layers_of_bf16, llama({.batch = 4}), Demand::quiet_decoding},
      {.name = "decode_8",
       .title = "Llama-8B decode, batch 8",
       .build = llama({.batch = 8}),
       .demand = Demand::quiet_decoding,
       .is_bundled = false},
      {.name = "decode_8_gpus",
       .title = "Llama-8B decode on 8 GPUs, batch 1",
       .build = llama({.devices = 8}),
       .demand = Demand::quiet_decoding,
       .is_bundled = false},
      {.name = "decode_loop_8_gpus",
       .title = "The same in a loop",
       .build = llama({.loops = true, .devices = 8}),
       .demand = Demand::quiet_decoding,
       .is_bundled = false},
      {"prefill", "Llama-8B prefill of 4096", in_layers_of_bf16, llama({.is_prefill = true}), Demand::tensor_cores}};
}

}  // namespace benchmark
