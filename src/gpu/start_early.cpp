// From Hopper on, a kernel can be launched while the one before it still runs, and wait for that itself. So a chain of
// short kernels loses no time to launches. The price is that its loads cannot use the cache for constant data, without
// which ptxas keeps them behind stores.

#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

/// A kernel with more runs for far longer than its launch takes.
constexpr int64_t most_early_blocks = 2048;
/// Of a stage. With more, a thread would wait for one load after another.
constexpr int64_t most_steps_of_thread = 128;

bool is_loop(const Statement& statement) { return std::holds_alternative<TileLoop>(statement); }

bool is_pipeline(const Statement& statement) {
  return is_loop(statement) &&
         any_stage(std::span(&statement, 1), [](const Stage& any) { return any.mapping.is_async; });
}

bool has_long_loops(const Kernel& kernel) {
  const auto is_long = [&](const Stage& stage) {
    return is_sequential(stage) || stage.volume() > most_steps_of_thread * kernel.threads;
  };
  return std::ranges::any_of(kernel.body, is_loop) || any_stage(kernel.body, is_long);
}

}  // namespace

void start_early(Kernel& kernel, const ProcessorTraits& traits) {
  Statements& body = kernel.body;
  if (!traits.overlaps_kernels || product(kernel.grid) > most_early_blocks) return;
  const auto last_pipeline = std::find_if(body.rbegin(), body.rend(), is_pipeline);
  if (last_pipeline == body.rend() && has_long_loops(kernel)) return;

  // During a pipeline, the blocks of the next kernel would only take up room.
  const auto release = body.emplace(last_pipeline.base(), Cue::release_next_kernel);
  body.emplace(release == body.begin() ? release + 1 : body.begin(), Cue::await_earlier_kernels);
}

/// Kernels that share a launch are its branches.
bool starts_early(const Statements& statements) {
  const auto awaits = [](const Statement& any) {
    return std::holds_alternative<Cue>(any) && std::get<Cue>(any) == Cue::await_earlier_kernels;
  };
  const auto is_early_branch = [](const Statement& any) {
    return is_loop(any) && starts_early(std::get<TileLoop>(any).body);
  };
  return std::ranges::any_of(statements, awaits) ||
         (!statements.empty() && std::ranges::all_of(statements, is_early_branch));
}

}  // namespace tessera::detail
