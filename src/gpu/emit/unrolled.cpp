// Stages that work on registers. Their order is the loops of the threads, then those of a product's sum, and then the
// unrolled ones.

#include "gpu/emit/gpu_code.hpp"

namespace tessera::detail {
namespace {

/// Calls `body` for each step of `loops` that is before their limits, or for each vector of steps.
void for_each_unrolled(Scope scope, std::span<const int64_t> loops, const std::function<void(const Scope&)>& body) {
  if (loops.empty()) return body(scope);
  const Stage& stage = scope.stage();
  const int64_t loop = loops.front();
  const int64_t lanes = loop == stage.mapping.vector ? stage.mapping.lanes : 1;
  const Reg end = stage.loops[loop].limit ? scope.end_of(loop) : Reg{};
  for (int64_t step = 0; step < stage.loops[loop].extent; step += lanes) {
    const Scope inner = lanes == 1 ? scope.at(loop, {}, step) : scope.vector_at(loop, {}, step, lanes);
    only_if(end ? end > step : Reg{}, [&] { for_each_unrolled(inner, loops.subspan(1), body); });
  }
}

/// At each step of the sum, a thread loads a vector of each operand, and adds their outer product to its sums.
void multiply(const Scope& thread, std::span<const int64_t> summed) {
  Code& code = thread.code();
  const Stage& stage = thread.stage();
  const Mapping& mapping = stage.mapping;
  const Store& store = stage.stores[0];
  const DType dtype = stage.exprs[store.value].dtype;
  if (stage.resumes.value_or(always) != always) throw InternalError("a product in registers cannot resume by a guard");

  const auto row_of_sums = [&](int64_t row) {
    return thread.at(mapping.rows, {}, row).vector_at(mapping.vector, {}, 0, mapping.lanes);
  };
  const Regs first = mapped(sequence(mapping.height), [&](int64_t row) {
    return stage.resumes ? row_of_sums(row).load(store.buffer, dtype, store.address)
                         : code.constant(dtype, 0, mapping.lanes);
  });
  const Regs last = emit_nest(thread, summed, first, [&](const Scope& step, Regs sums) {
    const Reg down = step.vector_at(mapping.rows, {}, 0, mapping.height).value(stage.next[0]);
    const Reg across = step.vector_at(mapping.vector, {}, 0, mapping.lanes).value(stage.next[1]);
    for (int64_t row = 0; row < mapping.height; ++row)
      sums[row] = code.multiply_add(code.lane(down, row), across, sums[row]);
    return sums;
  });
  for (int64_t row = 0; row < mapping.height; ++row) row_of_sums(row).store(store, last[row]);
}

}  // namespace

void emit_unrolled(const Scope& scope, const Block& block) {
  const Stage& stage = scope.stage();
  const std::span order(stage.mapping.order);
  const std::span unrolled = order.last(stage.mapping.unrolled.size());
  const std::size_t summed = stage.loops_of(StageLoop::Kind::reduced).size();
  const std::span threads = order.first(order.size() - unrolled.size() - summed);
  if (stage.steps({threads.begin(), threads.end()}) != block_threads)
    throw InternalError("a stage with unrolled loops must have one step for each thread");

  const ThreadPlace place = place_at(scope, threads, block.thread);
  only_if(place.inside, [&] {
    if (stage.kind == Stage::Kind::product) multiply(place.scope, order.subspan(threads.size(), summed));
    else for_each_unrolled(place.scope, unrolled, store_all);
  });
}

}  // namespace tessera::detail
