// Runs the integer scalars of a script at compile time, as far as they follow from constants.

#include "gpu/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_trips = 1024;
constexpr int64_t most_followed_steps = 1 << 18;  ///< Loops in loops are followed trip by trip.

using Scalars = std::map<int64_t, Bits>;

bool is_scalar_load(const Expr& expr) {
  return expr.kind == Expr::Kind::load && !is_float(expr.dtype) && expr.affine == Affine{};
}

/// The scalars that spare a step a wait for the GPU if they are known: a branch's index, or a product's offsets.
Dims steering_scalars(const StagedStep& step) {
  if (const auto* choice = std::get_if<Choice>(&step.step.action)) return {choice->index};
  Dims buffers;
  if (step.stages.empty() || step.stages[0].kind != Stage::Kind::product) return buffers;
  for (const Expr& expr : step.stages[0].exprs) {
    if (is_scalar_load(expr)) buffers.push_back(expr.number);
  }
  return buffers;
}

class CounterFollower {
public:
  explicit CounterFollower(StagedScript& script) : script_(script) {}

  void run() {
    Scalars known;
    follow(0, known, std::nullopt);
    for (auto& [step, scalars] : seen_) {
      for (const auto& [buffer, values] : scalars) {
        if (steps_left_ <= 0 || unknown_.contains({step, buffer})) continue;
        if (auto* choice = std::get_if<Choice>(&step->step.action))
          choice->by_trip = mapped(values, [](Bits index) -> int64_t { return static_cast<std::uint32_t>(index); });
        else step->scalars_by_trip[buffer] = values;
      }
    }
  }

private:
  void follow(int64_t block, Scalars& known, std::optional<int64_t> trip) {
    for (StagedStep& step : script_.blocks[block]) {
      if (--steps_left_ <= 0) return;
      if (trip) note(step, known, *trip);
      const auto* loop = std::get_if<CountedLoop>(&step.step.action);
      if (loop != nullptr && loop->trips <= most_trips) {
        for (int64_t inner = 0; inner < loop->trips; ++inner) follow(loop->body, known, inner);
      } else if (!step.stages.empty()) {
        for (const Stage& stage : step.stages) follow(stage, known);
      } else {
        const auto* copy = std::get_if<Copy>(&step.step.action);
        forget_writes(step, known);
        if (copy != nullptr && known.contains(copy->from)) known[copy->to] = known.at(copy->from);
        for (const int64_t inner : blocks_of(step.step)) {
          Scalars inside = known;
          follow(inner, inside, std::nullopt);
        }
      }
    }
  }

  static void follow(const Stage& stage, Scalars& known) {
    const Scalars before = stage.loops.empty() && stage.kind == Stage::Kind::map ? known : Scalars{};
    for (const Store& store : stage.stores) {
      known.erase(store.buffer);
      if (!stage.loops.empty() || stage.kind != Stage::Kind::map || store.address != Affine{} ||
          store.guard != always || store.atomic)
        continue;
      ExprBuilder builder;
      ExprCopier copier = with_scalars(stage, before, builder);
      const Ref value = copier.copy(store.value);
      if (builder.exprs[value].kind == Expr::Kind::constant) known[store.buffer] = builder.exprs[value].bits;
    }
  }

  void forget_writes(const StagedStep& step, Scalars& known) const {
    for (const auto& [buffer, access] : uses_of(step)) {
      if (writes(access)) known.erase(buffer);
    }
    for (const int64_t block : blocks_of(step.step)) {
      for (const StagedStep& inner : script_.blocks[block]) forget_writes(inner, known);
    }
  }

  /// A value counts only if it is the same each time that the loop runs.
  void note(StagedStep& step, const Scalars& known, int64_t trip) {
    for (const int64_t buffer : steering_scalars(step)) {
      std::vector<Bits>& values = seen_[&step][buffer];
      const auto value = known.find(buffer);
      if (std::ssize(values) == trip) values.push_back(value == known.end() ? 0 : value->second);
      if (value == known.end() || values[trip] != value->second) unknown_.emplace(&step, buffer);
    }
  }

  StagedScript& script_;
  std::map<StagedStep*, std::map<int64_t, std::vector<Bits>>> seen_;
  std::set<std::pair<StagedStep*, int64_t>> unknown_;
  int64_t steps_left_ = most_followed_steps;
};

}  // namespace

ExprCopier with_scalars(const Stage& stage, const std::map<int64_t, Bits>& known, ExprBuilder& builder) {
  ExprCopier copier(stage, builder);
  for (Ref ref = 0; ref < std::ssize(stage.exprs); ++ref) {
    const Expr& load = stage.exprs[ref];
    if (is_scalar_load(load) && known.contains(load.number))
      copier.replace(ref, builder.constant(load.dtype, known.at(load.number)));
  }
  return copier;
}

void follow_counters(StagedScript& script) {
  const auto has_candidate = [](const std::vector<StagedStep>& block) {
    return std::ranges::any_of(block, [](const StagedStep& step) { return !steering_scalars(step).empty(); });
  };
  if (std::any_of(script.blocks.begin() + 1, script.blocks.end(), has_candidate)) CounterFollower(script).run();
}

}  // namespace tessera::detail
