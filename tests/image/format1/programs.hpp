#pragma once

// The programs of the files beside this one. Commit 1988192e9236 compiled each for `host:x86-64-v2:1x8`, and with
// `gpu_code=assembly` for `cuda:sm_90:1x8`, and saved it as NAME.PROCESSOR.tsr. The files never change.

#include <tessera/reshard.hpp>
#include <tessera/tessera.hpp>

namespace tessera::test::format1 {

/// A loop, a branch, a constant, copies and a donated argument, on uneven tiles.
inline Computation control() {
  const Builder builder{"control"};
  const Value x = builder.parameter("x", {i32, {7, 4}}, {.sharding = Mesh{{"x", 3}}.shard("x"), .donated = true});
  const Value count = abs(builder.parameter("count", TensorType(i32))) + 1;
  const Value row = builder.constant(std::vector{3, 1, 4, 1});
  const auto step = [&](const Value& i, const Values& state) { return Values{reverse(state[0], {0}) + row * i}; };
  const Value looped = for_loop(count, {x}, step)[0];
  const auto chosen = [&](const Value& index) {
    return switch_case(index, {[&] { return Values{x}; }, [&] { return Values{cumulative(x, Reduction::sum, 1)}; }})[0];
  };
  return builder.build({looped, chosen(count), chosen(minimum(count, 0)), row});
}

/// Products that are large enough for cuBLASLt, with a reduce-scatter after one.
inline Computation products() {
  const Mesh mesh{{"x", 2}};
  const Builder builder{"products"};
  const Value a = builder.parameter("a", {f32, {96, 256}}, mesh.shard(whole, "x"));
  const Value b = builder.parameter("b", {f32, {256, 112}}, {.sharding = mesh.shard("x"), .layout = Layout({0, 1})});
  const Value c = builder.parameter("c", {bf16, {4, 80, 72}}, mesh.shard("x"));
  const Value d = builder.parameter("d", {bf16, {4, 72, 96}}, mesh.shard("x"));
  return builder.build({{"split", maximum(matmul(a, b), 0), mesh.shard("x")}, {"batched", matmul(c, d)}});
}

/// Halos, a fill, a maximum across devices, and memory of the host.
inline Computation exchanges() {
  const Mesh mesh{{"x", 2}, {"y", 2}};
  const Builder builder{"exchanges"};
  const Value x = builder.parameter("x", {f32, {9, 6}}, mesh.shard("x", "y"));
  const Value y =
      builder.parameter("y", {i8, {5, 3}}, {.sharding = mesh.shard("y"), .memory_kind = MemoryKind::pinned_host});
  const Value padded = pad(x, -2.5, {2, 0}, {1, 3});
  return builder.build({{"padded", padded, mesh.shard("y", "x")},
                        {"greatest", reduce(x, Reduction::max, {0}), mesh.shard()},
                        {"joined", concatenate({y, y}, 0), mesh.shard("x")}});
}

/// With `calls`, a kernel of the user's gets `2 x` and leaves it as it is.
inline Computation custom(bool calls) {
  const Builder builder{"custom"};
  const Value x = builder.parameter("x", {f32, {5, 4}}, Mesh{{"x", 2}}.shard("x")) * 2;
  const CustomCallOptions options{
      .rule = "ij->ij", .aliases = {{0, 0}}, .attributes = {{"page", "16"}}, .scratch_bytes = 100};
  return builder.build({(calls ? custom_call(builder, "look", {x}, {x.type()}, options)[0] : x) + 1});
}

/// An all-reduce for `by_box_copies`.
inline Computation column_sums() {
  const Mesh mesh{{"x", 2}};
  const Builder builder{"column_sums"};
  return builder.build({{"sums", sum(builder.parameter("x", {f32, {8, 10}}, mesh.shard("x")), {0}), mesh.shard()}});
}

/// Each of two devices copies the other's part to scratch memory, and adds it to its own.
inline std::optional<ReshardPlan> by_box_copies(const ReshardProblem& problem, const CostModel& costs) {
  if (problem.from().sharding().unreduced().empty()) return std::nullopt;
  PlanBuilder plan(problem, "box copies");
  const Dims& shape = problem.type().shape();
  const Slot scratch = plan.scratch(shape);
  for (const std::int64_t device : {0, 1}) {
    const Place received{device, scratch, {0}};
    const Place total = plan.in_target(device, {0});
    plan.combine(received, total, shape,
                 {plan.copy(plan.in_source(1 - device, {0}), received, shape),
                  plan.copy(plan.in_source(device, {0}), total, shape)});
  }
  return plan.build(costs);
}

}  // namespace tessera::test::format1
