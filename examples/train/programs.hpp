#pragma once

// The three programs. The state of the training is each weight NAME, with its moments in NAME.mean and NAME.variance.

#include "model.hpp"

namespace gpt {

inline Value random_state(const Builder& builder, std::uint64_t seed) {
  return builder.constant(std::vector<std::uint64_t>{seed, 0});
}

/// Makes the first state. Each device draws its own tiles, and the numbers are the same on any mesh.
inline Computation initialization(const Config& config, std::uint64_t seed) {
  constexpr double deviation = 0.02;
  const Builder builder{"initialize"};
  Value state = random_state(builder, seed);
  std::vector<Result> results;
  for (const auto& [name, spec] : weight_specs(config)) {
    const RandomValue drawn = random_normal(state, spec.type());
    state = drawn.state;
    results.emplace_back(name, spec.type().rank() == 1 ? builder.full(spec.type(), 1) : drawn.value * deviation,
                         spec.sharding());
    for (const char* moment : {".mean", ".variance"})
      results.emplace_back(name + moment, builder.full(spec.type(), 0), spec.sharding());
  }
  return builder.build(results);
}

/// Takes the tokens, the number of the step from 1, the learning rate and the state, which it updates in place by
/// AdamW. Its first result is the loss.
inline Computation training_step(const Config& config) {
  constexpr double mean_decay = 0.9;
  constexpr double variance_decay = 0.95;
  constexpr double weight_decay = 0.1;
  constexpr double epsilon = 1e-8;
  constexpr double longest_gradient = 1;

  const Builder builder{"train"};
  const Value tokens = builder.parameter("tokens", {u8, {config.batch, config.context + 1}}, config.mesh.shard("data"));
  const Value step = builder.parameter("step", f32);
  const Value rate = builder.parameter("rate", f32);
  std::int64_t next_result = 1;
  const auto updated = [&](const std::string& name, const ArraySpec& spec) {
    return builder.parameter(name, spec.type(), {.sharding = spec.sharding(), .aliases = next_result++});
  };
  NamedValues weights;
  NamedValues means;
  NamedValues variances;
  for (const auto& [name, spec] : weight_specs(config)) {
    weights[name] = updated(name, spec);
    means[name] = updated(name + ".mean", spec);
    variances[name] = updated(name + ".variance", spec);
  }

  const auto [value, gradients] = value_and_grad(loss(weights, tokens, config), weights);

  Value squared_norm = builder.full(f32, 0);
  for (const auto& [name, gradient] : gradients) squared_norm = squared_norm + sum(square(gradient));
  const Value clipping = minimum(1, longest_gradient * rsqrt(squared_norm));

  std::vector<Result> results{{"loss", value}};
  for (const auto& [name, weight] : weights) {
    const Value gradient = gradients.at(name) * clipping;
    const Value mean = mean_decay * means[name] + (1 - mean_decay) * gradient;
    const Value variance = variance_decay * variances[name] + (1 - variance_decay) * square(gradient);
    Value change = mean / (1 - pow(mean_decay, step)) / (sqrt(variance / (1 - pow(variance_decay, step))) + epsilon);
    if (weight.rank() > 1) change = change + weight_decay * weight;
    results.emplace_back(name, weight - rate * change);
    results.emplace_back(name + ".mean", mean);
    results.emplace_back(name + ".variance", variance);
  }
  return builder.build(results);
}

/// Continues a prompt of a whole context by `count` tokens.
inline Computation sampling(const Config& config, std::int64_t count, std::uint64_t seed) {
  const Builder builder{"sample"};
  const Value prompt = builder.parameter("prompt", {u8, {1, config.context}}, config.mesh.shard());
  NamedValues weights;
  for (const auto& [name, spec] : weight_specs(config)) weights[name] = builder.parameter(name, spec);

  const Value text = pad(prompt, 0, {0, 0}, {0, count});
  const Value zero = builder.full(i32, 0);
  const Value finished =
      for_loop(count, {text, random_state(builder, seed)}, [&](const Value& done, const Values& state) {
        const Value window = dynamic_slice(state[0], {zero, done}, prompt.shape());
        const Value last = slice_in_dim(logits(weights, window, config), 1, config.context - 1, config.context);
        const RandomValue token = random_categorical(state[1], last);
        return Values{dynamic_update_slice(state[0], convert(token.value, u8), {zero, done + config.context}),
                      token.state};
      })[0];
  return builder.build(
      {{"text", slice_in_dim(finished, 1, config.context, config.context + count), config.mesh.shard()}});
}

}  // namespace gpt
