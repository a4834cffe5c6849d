// A sweep stands where the first of its readings stood. It takes along the later ones whose operands can be made there.

#include <deque>

#include "graph/rewriter.hpp"
#include "sweep/recipes.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_advanced_nodes = 2048;  ///< That are looked at for one reading. It keeps the time linear.

/// A result of a sweep that has been added.
struct Labelled {
  Value value;
  Dims labels;
};

/// One score space on its way to sweeps.
struct Swept {
  Readings readings;
  std::vector<Recipe> recipes;
  std::map<SweepKey, Values> statistics{};              ///< The maximum and the total of each running sweep.
  std::map<std::size_t, std::vector<Labelled>> sums{};  ///< Those of each reading's recipe.
  std::set<std::size_t> waiting{};                      ///< The readings of sweeps that are about to be added.

  bool has_sweep_for(std::size_t reading) const {
    return recipes[reading].sum ? sums.contains(reading) : statistics.contains(recipes[reading].key);
  }
};

class SweepFinder final : public Rewriter {
public:
  SweepFinder(const Graph& graph, const SweepCriteria& criteria) : Rewriter(graph) {
    for (const ScoreSpace& space : find_score_spaces(graph, use_index())) {
      std::optional<Readings> readings = find_readings(space, graph, use_index());
      if (!readings || !space.returned.empty() || !is_apart(space, *readings) ||
          !is_worth_sweeping(space, *readings, /*is_read_again=*/false, graph, criteria))
        continue;
      std::vector<Recipe> recipes = find_recipes(*readings, use_index());
      Swept& swept = spaces_.emplace_back(Swept{*std::move(readings), std::move(recipes)});
      for (const auto& [id, labelling] : space.members) members_.insert(id);
      for (const Leaf& leaf : swept.readings.leaves) leaves_.insert(leaf.id);
      for (std::size_t n = 0; n < swept.recipes.size(); ++n) readers_[swept.readings.readings[n].node] = {&swept, n};
    }
  }

  bool has_found_any() const { return !spaces_.empty(); }

private:
  /// Members are never stored, so none can be an operand: of their own sweeps, or of those of another space.
  bool is_apart(const ScoreSpace& space, const Readings& readings) const {
    const auto is_member = [&](const Leaf& leaf) {
      return space.members.contains(leaf.id) || members_.contains(leaf.id);
    };
    const auto is_leaf = [&](const auto& member) { return leaves_.contains(member.first); };
    return std::ranges::none_of(readings.leaves, is_member) && std::ranges::none_of(space.members, is_leaf);
  }

  Values rewrite(const Node& node, const Values& operands) override {
    if (node.results.size() == 1 && members_.contains(node.results[0])) return {};
    const auto reader = readers_.find(&node);
    if (reader == readers_.end()) return copy(node, operands);
    const auto [swept, number] = reader->second;
    if (!swept->has_sweep_for(number)) add_sweep(*swept, number);
    const TensorType& type = source().types[node.results[0]];
    return {convert(reshape(finished(*swept, number), type.shape()), type.dtype())};
  }

  /// Lists the nodes that must run before `id` exists, in an order in which they can. Fails at a reading that is
  /// `waiting`, and at a node that should stay where it is.
  bool can_advance(Id id, const Swept& swept, std::vector<const Node*>& nodes) const {
    const Node* node = use_index().producer(id);
    if (is_rewritten(id) || contains(nodes, node)) return true;
    const auto reader = readers_.find(node);
    if (reader != readers_.end() && (reader->second.first != &swept || swept.waiting.contains(reader->second.second)))
      return false;
    if (node->has_control_flow() || node->is<CustomCall, Collective, Barrier>() || ++looked_at_ > most_advanced_nodes)
      return false;
    if (!std::ranges::all_of(node->operands, [&](Id operand) { return can_advance(operand, swept, nodes); }))
      return false;
    nodes.push_back(node);
    return true;
  }

  /// Whether the operands of a sum can be had now. If so, adds what makes them to `nodes`.
  bool can_join(const Sweep::Sum& sum, const Swept& swept, std::vector<const Node*>& nodes) const {
    Dims operands = operands_under(swept.readings.all.terms, {sum.term});
    if (sum.values) operands.push_back(*sum.values);
    std::vector<const Node*> more = nodes;
    looked_at_ = 0;
    const auto is_in_reach = [&](int64_t n) { return can_advance(swept.readings.leaves[n].id, swept, more); };
    if (!std::ranges::all_of(operands, is_in_reach)) return false;
    nodes = std::move(more);
    return true;
  }

  /// The readings that share the sweep of the `first`. Their operands exist afterwards.
  std::vector<std::size_t> gather_readings(Swept& swept, std::size_t first) {
    std::vector<std::size_t> sharing{first};
    std::vector<const Node*> advanced;
    swept.waiting.insert(first);
    for (std::size_t n = first + 1; n < swept.recipes.size(); ++n) {
      const Recipe& recipe = swept.recipes[n];
      const bool is_open = !swept.has_sweep_for(n) && !swept.waiting.contains(n);
      if (recipe.key != swept.recipes[first].key || !is_open) continue;
      if (recipe.sum && !can_join(*recipe.sum, swept, advanced)) continue;
      sharing.push_back(n);
      swept.waiting.insert(n);
    }
    for (const Node* node : advanced) rewrite_early(*node);
    for (const std::size_t n : sharing) swept.waiting.erase(n);
    return sharing;
  }

  Value operand(const Readings& readings, int64_t number) const {
    const Leaf& leaf = readings.leaves[number];
    return operand_for(leaf, rewritten(leaf.id), readings);
  }

  void add_sweep(Swept& swept, std::size_t first) {
    const SweepKey key = swept.recipes[first].key;
    Sweep op = swept.readings.all;
    op.score = key.score;
    op.is_running = key.is_running;
    std::vector<std::pair<std::size_t, int64_t>> places;  // Readings, with the numbers of their sums.
    for (const std::size_t n : gather_readings(swept, first)) {
      for (const Sweep::Sum& sum : swept.recipes[n].sums()) {
        const auto serves = [&](const Sweep::Sum& any) { return is_same_sum(op, any, sum) && any.dtype == sum.dtype; };
        places.emplace_back(n, std::ranges::find_if(op.sums, serves) - op.sums.begin());
        if (places.back().second == std::ssize(op.sums)) op.sums.push_back(sum);
        op.sums[places.back().second].is_rough &= sum.is_rough;
      }
    }
    const Values operands = mapped(prune(op), [&](int64_t n) { return operand(swept.readings, n); });
    const Values results = draft().add(op, operands);
    if (key.is_running) swept.statistics.try_emplace(key, Values{results[0], results[1]});
    for (const auto& [reading, place] : places)
      swept.sums[reading].push_back({results[op.first_sum() + place], op.sums[place].labels});
  }

  /// Of a term that does not change along the columns.
  Value row_values(const Readings& readings, int64_t term) const {
    const Sweep& all = readings.all;
    const auto array_of = [&](const Term& leaf) {
      return aligned(operand(readings, leaf.arguments[0]), all.labels[leaf.arguments[0]], all.row_labels());
    };
    return convert(as_array(all.terms, term, builder(), array_of), readings.dtype);
  }

  Value shifted(Value x, const Readings& readings, const Scaling& scaling) const {
    for (const int64_t shift : scaling.shifts) x = x - row_values(readings, shift);
    return x;
  }

  /// What a mean is multiplied by, for each row.
  Value scale_of(const Swept& swept, std::size_t number, const Scaling& scaling) const {
    const Recipe& recipe = swept.recipes[number];
    const Readings& readings = swept.readings;
    const Values& statistics = swept.statistics.at(recipe.key);
    Value scale = statistics[1] * exp(shifted(shift_of(statistics[0]), readings, scaling));
    const auto apply_factors = [&](bool gated) {
      for (const RowFactor& factor : scaling.factors) {
        if (factor.is_gated == gated) scale = apply(factor.fn, scale, row_values(readings, factor.term));
      }
    };
    apply_factors(/*gated=*/true);
    if (recipe.count) scale = select(swept.sums.at(number).back().value > 0, scale, 0);
    apply_factors(/*gated=*/false);
    return scale;
  }

  Labelled projected(const Labelled& mean, const Readings& readings, int64_t matrix) const {
    const Dims rows = readings.all.row_labels();
    const Dims labels = joined(rows, {Sweep::features});
    const Value vectors =
        aligned(operand(readings, matrix), joined(readings.all.labels[matrix], {Sweep::features}), labels);
    const Value products = aligned(mean.value, mean.labels, labels) * convert(vectors, readings.dtype);
    return {reduce_in_type(products, Reduction::sum, {std::ssize(rows)}), rows};
  }

  /// A reading with all the labels that its sweep keeps.
  Labelled swept_value(const Swept& swept, std::size_t number) const {
    const Readings& readings = swept.readings;
    const Recipe& recipe = swept.recipes[number];
    const Dims rows = readings.all.row_labels();
    if (!recipe.sum)
      return {recipe.scaling ? scale_of(swept, number, *recipe.scaling) : swept.statistics.at(recipe.key)[0], rows};
    Labelled sum = swept.sums.at(number).front();
    if (!recipe.scaling) return sum;
    sum.value = convert(sum.value, readings.dtype);
    if (!recipe.sum->is_mean()) return {shifted(aligned(sum.value, sum.labels, rows), readings, *recipe.scaling), rows};
    if (recipe.scaling->projection) sum = projected(sum, readings, *recipe.scaling->projection);
    return {sum.value * aligned(scale_of(swept, number, *recipe.scaling), rows, sum.labels), sum.labels};
  }

  Value finished(const Swept& swept, std::size_t number) const {
    const Reading& reading = swept.readings.readings[number];
    const Labelled whole = swept_value(swept, number);
    const Dims left = without(whole.labels, reading.labels);
    const Value x = aligned(whole.value, whole.labels, joined(left, reading.labels));
    const Reduction kind = reading.kind == Reading::Kind::maximum ? Reduction::max : Reduction::sum;
    return left.empty() ? x : reduce_in_type(x, kind, sequence(std::ssize(left)));
  }

  std::deque<Swept> spaces_;
  std::set<Id> members_;
  std::set<Id> leaves_;
  std::map<const Node*, std::pair<Swept*, std::size_t>> readers_;
  mutable std::size_t looked_at_ = 0;
};

}  // namespace

std::optional<Graph> find_sweeps(const Graph& graph, const SweepCriteria& criteria) {
  SweepFinder finder(graph, criteria);
  return finder.has_found_any() ? std::optional(finder.run()) : std::nullopt;
}

}  // namespace tessera::detail
