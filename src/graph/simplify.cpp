#include <tessera/core/codec.hpp>
#include <tessera/ir/loops.hpp>

#include "graph/batched_indices.hpp"
#include "graph/evaluate.hpp"
#include "graph/folding_builder.hpp"
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"
#include "graph/stacks.hpp"

namespace tessera::detail {
namespace {

class Simplifier final : public Rewriter {
public:
  Simplifier(const Graph& graph, const SimplifyOptions& options)
      : Rewriter(graph), options_(options), folding_(builder(), options.per_device) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    if (node.is<KnownGradient, OwnGradient>()) return pick(operands, sequence(std::ssize(node.results)));
    if (node.is<Recompute>()) return inline_region(node.regions[0], {});
    if (const auto* view = node.as<View>(); view != nullptr && use_index().uses(node.operands[0]) == 1) {
      if (const auto product = folding_.transposed_product(*view, operands[0])) return {*product};
    }
    if (const auto* gather = node.as<Gather>()) {
      Gather op = *gather;
      const Value indices = without_counting_entries(op.addressing, operands[0].shape(), operands[1]);
      return {folding_.add(op, {operands[0], indices})};
    }
    if (node.is<Constant, Iota, Elementwise, View, Pad, Reshape, Concatenate, Dot, Convolution, DeviceIndex>())
      return {folding_.add(node.op, operands)};
    if (node.is<While>()) return loop(node, operands);
    if (const auto index = node.is<Case>() ? folding_.splat_of(operands[0]) : std::nullopt)
      return inline_region(node.regions[std::min<std::size_t>(low_word(*index), node.regions.size() - 1)], {});
    if (std::optional<Values> trivial = on_empty_arrays(node, operands)) return *std::move(trivial);
    const auto make = [&] {
      const std::size_t inside = draft().current_depth() + 1;
      return within({node.is<Case>() ? folding_.reach.share : inside, inside},
                    [&] { return node.is<Scatter>() ? scatter_of(node, operands) : copy(node, operands); });
    };
    const auto* reduce = node.as<Reduce>();
    const std::optional<Reduction> kind = reduce != nullptr ? source().reduction_of(node.regions[0]) : std::nullopt;
    // Made where it stands, since a region cannot be opened further out.
    return kind ? within({folding_.reach.share, draft().current_depth()},
                         [&] { return folding_.shared(encoded(*kind, *reduce), operands, make); })
                : make();
  }

  Values scatter_of(const Node& node, Values operands) {
    Scatter op = *node.as<Scatter>();
    Value& indices = operands[node.results.size()];
    indices = without_counting_entries(op.addressing, operands[0].shape(), indices);
    const Region& combiner = node.regions[0];
    return draft().add(
        op, operands,
        {draft().region(source().types_of(combiner.parameters), body_of(combiner), Draft::Scope::closed)});
  }

  template <class Action>
  Values within(FoldingBuilder::Reach reach, const Action& action) {
    const FoldingBuilder::Reach outer = std::exchange(folding_.reach, reach);
    Values results = action();
    folding_.reach = outer;
    return results;
  }

  std::optional<Values> on_empty_arrays(const Node& node, const Values& operands) {
    if (!node.is<Scatter, Reduce, ReduceWindow, SelectAndScatter, Scan, Sort, Collective, Communicate>())
      return std::nullopt;
    const Types types = source().types_of(node.results);
    if (types[0].elements() == 0) return mapped(types, [&](const TensorType& type) { return folding_.splat(type, 0); });
    if (node.is<Scatter>() && operands.back().type().elements() == 0)
      return Values(operands.begin(), operands.begin() + std::ssize(types));
    if (node.is<Communicate>() || operands[node.is<SelectAndScatter>() ? 1 : 0].type().elements() > 0)
      return std::nullopt;
    return mapped(Values(operands.end() - std::ssize(types), operands.end()),
                  [&](const Value& initial) { return folding_.add(View{{.shape = types[0].shape()}}, {initial}); });
  }

  /// How often a loop runs, if it counts from a constant to a constant in at most `most` steps.
  std::optional<int64_t> trip_count(const Node& node, const Values& operands, int64_t most) const {
    const Region& condition = node.regions[0];
    const Region& body = node.regions[1];
    std::vector<std::optional<Bits>> state =
        mapped(operands, [&](const Value& x) { return x.rank() == 0 ? folding_.splat_of(x) : std::nullopt; });
    const auto run = [&](const Region& region) {
      std::unordered_map<Id, std::optional<Bits>> known;
      const auto value = [&](Id id) {
        const auto* constant = use_index().made_by<Constant>(id);
        return constant != nullptr && constant->type.rank() == 0 ? constant->element(0) : known[id];
      };
      for (std::size_t n = 0; n < state.size(); ++n) known[region.parameters[n]] = state[n];
      for (const Node& step : region.nodes) {
        std::vector<Bits> bits;
        for (const Id id : step.operands) {
          if (const auto one = value(id)) bits.push_back(*one);
        }
        if (step.is<Elementwise>() && bits.size() == step.operands.size())
          known[step.results[0]] =
              evaluate(*step.as<Elementwise>(), source().types[step.operands.back()].dtype(), bits);
      }
      return mapped(region.results, value);
    };
    for (int64_t trips = 0; trips <= most; ++trips, state = run(body)) {
      const std::optional<Bits> goes_on = run(condition)[0];
      if (goes_on != 1) return goes_on ? std::optional(trips) : std::nullopt;
    }
    return std::nullopt;
  }

  Values loop(const Node& node, const Values& operands) {
    constexpr int64_t most_unrolled_nodes = 640;
    constexpr int64_t most_unrolled_trips = 16;
    const Region& body = node.regions[1];
    int64_t size = 1;
    // Products and inner loops gain nothing from being unrolled, and a dynamic update in a loop is already in place.
    for (const Region& region : node.regions)
      walk(region, [&](const Node& inner) {
        size += inner.is<Dot, Sweep, Convolution, While, Scatter, CustomCall, Barrier>() ? most_unrolled_nodes / 2 : 1;
      });
    if (const auto trips = trip_count(node, operands, std::min(most_unrolled_trips, most_unrolled_nodes / size))) {
      Values state = operands;
      for (int64_t trip = 0; trip < *trips; ++trip) state = inline_region(body, state);
      return state;
    }
    Dims changing = sequence(std::ssize(operands));
    std::erase_if(changing, [&](int64_t n) {
      return body.results[n] == body.parameters[n] || is_overwritten_in_vain(node, n, source(), use_index());
    });
    const auto whole_state = [&](const Values& changed) {
      Values state = operands;
      for (std::size_t n = 0; n < changing.size(); ++n) state[changing[n]] = changed[n];
      return state;
    };
    const Values initial = pick(operands, changing);
    const std::size_t hoist = options_.hoist ? folding_.reach.hoist : draft().current_depth() + 1;
    return whole_state(within({folding_.reach.share, hoist}, [&] {
      std::vector<Region> regions;
      regions.push_back(draft().region(
          types_of(initial), [&](const Values& now) { return inline_region(node.regions[0], whole_state(now)); },
          Draft::Scope::open));
      regions.push_back(draft().region(
          types_of(initial), [&](const Values& now) { return pick(inline_region(body, whole_state(now)), changing); },
          Draft::Scope::open));
      return add_loop(draft(), initial, std::move(regions));
    }));
  }

  SimplifyOptions options_;

  FoldingBuilder folding_;
};

}  // namespace

Graph simplify(const Graph& graph, const SimplifyOptions& options) {
  Graph simpler = Simplifier(graph, options).run();
  remove_dead_nodes(simpler, !options.per_device);
  return simpler;
}

}  // namespace tessera::detail
