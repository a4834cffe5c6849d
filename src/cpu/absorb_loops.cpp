// A step costs the runtime about as much as a hundred instructions, and makes all devices wait for each other. So a
// loop of short steps becomes a loop inside one kernel, which each device runs on a thread of its own.

#include "cpu/passes.hpp"
#include "kernel/lower/code_size.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_tasks_of_step = 2;  ///< Its work, in tasks. More is worth sharing among threads.
constexpr int64_t most_stages = 64;

class LoopAbsorber {
public:
  LoopAbsorber(const StagedScript& script, const ProcessorTraits& traits) : script_(script), traits_(traits) {}

  /// Nothing if it is too large, or has anything but stages and copies.
  std::optional<Statements> absorbed(const StagedStep& loop) {
    if (!fits(loop) || stages_ > most_stages || code_ > most_kernel_code) return std::nullopt;
    return statements_of(loop);
  }

  int64_t flops = 0;  ///< Of one trip.
  Dims blocks;        ///< Those inside it.

private:
  bool fits(const StagedStep& staged) {
    const auto& action = staged.step.action;
    if (staged.ready || std::holds_alternative<Communication>(action) || std::holds_alternative<Call>(action))
      return false;
    int64_t work = 0;
    if (const auto* copy = std::get_if<Copy>(&action)) {
      work = script_.buffers[copy->to].bytes / traits_.vector_bytes;
      ++stages_;
    }
    for (const Stage& stage : staged.stages) {
      const int64_t cost = stage.kind == Stage::Kind::product ? 1 : stage.cost();
      work += stage.work() * cost / (stage.kind == Stage::Kind::sort ? 1 : register_lanes(stage, traits_));
      for (const MemoryAccess& access : accesses(stage)) types_.emplace(access.buffer, access.dtype);
      flops += flops_of(stage);
      code_ += code_size(stage);
      ++stages_;
    }
    const Dims inner = blocks_of(staged.step);
    blocks = joined(std::move(blocks), inner);
    const auto block_fits = [&](int64_t block) {
      return std::ranges::all_of(script_.blocks[block], [&](const StagedStep& step) { return fits(step); });
    };
    return work <= most_tasks_of_step * traits_.task_instructions && std::ranges::all_of(inner, block_fits);
  }

  Statements statements_of(int64_t block) {
    Statements all;
    for (const StagedStep& staged : script_.blocks[block]) all = joined(std::move(all), statements_of(staged));
    return all;
  }

  Statements statements_of(const StagedStep& staged) {
    const auto& action = staged.step.action;
    if (const auto* copy = std::get_if<Copy>(&action)) return copying(*copy);
    if (const auto* loop = std::get_if<CountedLoop>(&action))
      return {TileLoop{.extent = loop->trips, .body = statements_of(loop->body)}};
    if (const auto* loop = std::get_if<WhileLoop>(&action)) return repeating(*loop);
    if (const auto* choice = std::get_if<Choice>(&action)) return choosing(*choice);
    return mapped(staged.stages, [](const Stage& stage) { return Statement(merge_loops(stage)); });
  }

  Statements copying(const Copy& copy) {
    const int64_t bytes = script_.buffers[copy.to].bytes;
    if (bytes == 0) return {};
    const DType from = types_.try_emplace(copy.from, types_.contains(copy.to) ? types_.at(copy.to) : u8).first->second;
    const DType to = types_.try_emplace(copy.to, from).first->second;
    const DType dtype = from == to ? from : u8;
    NestBuilder builder;
    const Affine place = builder.add_loop({elements_in(dtype, bytes)});
    const Store store{copy.to, place, builder.load(copy.from, dtype, place, always)};
    return {merge_loops(builder.finish(Stage::Kind::map, {store}))};
  }

  Statements repeating(const WhileLoop& loop) {
    const Statements deciding = statements_of(loop.condition);
    ExprBuilder builder;
    const Ref goes_on = builder.load(loop.predicate, i1, {}, always);
    const TileLoop repeated{.extent = INT64_MAX,
                            .exprs = builder.exprs,
                            .condition = goes_on,
                            .body = joined(statements_of(loop.body), deciding)};
    return joined(deciding, {repeated});
  }

  /// An index that is out of range takes the last branch.
  Statements choosing(const Choice& choice) {
    const int64_t last = std::ssize(choice.blocks) - 1;
    return mapped(sequence(last + 1), [&](int64_t n) -> Statement {
      ExprBuilder builder;
      const Ref index = builder.convert(builder.load(choice.index, i32, {}, always), u32);
      const Ref is_chosen = builder.apply(n == last ? Fn::ge : Fn::eq, {index, builder.constant(u32, n)});
      return TileLoop{.exprs = builder.exprs, .condition = is_chosen, .body = statements_of(choice.blocks[n])};
    });
  }

  const StagedScript& script_;
  const ProcessorTraits& traits_;
  std::map<int64_t, DType> types_;  ///< Of the buffers.
  int64_t stages_ = 0;
  int64_t code_ = 0;
};

/// Drops the blocks that no step runs, and numbers the others in their order.
void drop_blocks(StagedScript& script, const std::set<int64_t>& dropped) {
  const auto renumber = [&](int64_t& block) { block -= std::distance(dropped.begin(), dropped.lower_bound(block)); };
  for (auto block = dropped.rbegin(); block != dropped.rend(); ++block)
    script.blocks.erase(script.blocks.begin() + *block);
  for (std::vector<StagedStep>& block : script.blocks) {
    for (StagedStep& staged : block) {
      if (auto* loop = std::get_if<CountedLoop>(&staged.step.action)) renumber(loop->body);
      if (auto* loop = std::get_if<WhileLoop>(&staged.step.action)) {
        renumber(loop->condition);
        renumber(loop->body);
      }
      if (auto* choice = std::get_if<Choice>(&staged.step.action)) std::ranges::for_each(choice->blocks, renumber);
    }
  }
}

}  // namespace

void absorb_loops(StagedScript& script, const ProcessorTraits& traits) {
  std::set<int64_t> dropped;
  // The body of a loop comes after the block that has the loop.
  for (int64_t block = 0; block < std::ssize(script.blocks); ++block) {
    for (StagedStep& staged : script.blocks[block]) {
      const auto& action = staged.step.action;
      const bool loops = std::holds_alternative<CountedLoop>(action) || std::holds_alternative<WhileLoop>(action);
      LoopAbsorber absorber(script, traits);
      std::optional<Statements> body = loops && !dropped.contains(block) ? absorber.absorbed(staged) : std::nullopt;
      if (!body) continue;
      BoundKernel bound = with_own_buffers({.body = *std::move(body)}, script.buffers);
      staged.step.action = Launch{call_of(bound)};
      staged.ready = std::make_shared<const ReadyKernel>(std::move(bound.kernel), absorber.flops, /*is_loop=*/true);
      for (const int64_t inner : absorber.blocks) {
        for (const StagedStep& part : script.blocks[inner])
          staged.step.locations = joined_groups(staged, part).step.locations;
      }
      dropped.insert(absorber.blocks.begin(), absorber.blocks.end());
    }
  }
  drop_blocks(script, dropped);
}

}  // namespace tessera::detail
