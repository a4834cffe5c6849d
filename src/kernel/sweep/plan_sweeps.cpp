#include "graph/rewriter.hpp"
#include "kernel/passes.hpp"
#include "kernel/sweep/sizes.hpp"
#include "sweep/chunks.hpp"
#include "sweep/masks.hpp"
#include "sweep/partials.hpp"
#include "sweep/worth.hpp"

namespace tessera::detail {
namespace {

/// The same sums with rows and columns changed round.
Sweep transposed(Sweep op) {
  std::swap(op.rows, op.columns);
  for (Term& term : op.terms) {
    if (term.kind == Term::Kind::product) std::swap(term.arguments[0], term.arguments[1]);
  }
  return op;
}

class SweepPlanner final : public Rewriter {
public:
  SweepPlanner(const Graph& graph, const Backend& backend) : Rewriter(graph), backend_(backend) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const auto* op = node.as<Sweep>();
    if (op == nullptr) return copy(node, operands);
    if (longest_vector(*op, types_of(operands)) > longest_swept_vector)
      return sweep_in_chunks(*op, operands, backend_.least_columns_of_chunk());
    return planned(*op, operands);
  }

  /// Later rows usually see more columns, unless the sweep `is_transposed`.
  Values planned(Sweep op, const Values& all, bool is_transposed = false) {
    const Values operands = pick(all, prune(op));
    const std::optional<SweepTiles> tiles = backend_.tile_sweep(sizes_of(op, types_of(operands)));
    if (!tiles) return in_two(op, operands, is_transposed);

    SweepPlan plan{*tiles, find_masks(op)};
    plan.starts_at_end = tiles->matrix_unit && !plan.masks.empty() && !is_transposed;
    plan.checks_hidden = !can_always_skip(op, plan.masks);
    Sweep kernel = op;
    kernel.plan = plan;
    const Dims extents = op.extents(types_of(operands));
    for (Sweep::Sum& sum : kernel.sums) {
      if (kernel.sharers(sum.labels, extents) > 1) sum.dtype = op.dtype();
    }
    const Values partials = draft().add(kernel, joined(operands, mask_operands(op, plan, operands)));
    return in_result_types(op, combined_along_first(op, partials));
  }

  /// One sweep for the sums over the columns and one for those over the rows; or else one for each half of the sums.
  /// Each step leaves fewer sums, or none over the rows, so this ends.
  Values in_two(const Sweep& op, const Values& operands, bool is_transposed) {
    Dims first = sequence(std::ssize(op.sums));
    std::erase_if(first, [&](int64_t n) { return op.is_crosswise(op.sums[n]); });
    const bool is_all_crosswise = first.empty() && !op.sums.empty();
    if (is_all_crosswise && !op.is_running && !op.rows.empty()) return planned(transposed(op), operands, true);
    if (first.empty() || op.sums.size() == 1) return sweep_in_chunks(op, operands, backend_.least_columns_of_chunk());
    if (first.size() == op.sums.size()) first.resize(first.size() / 2);

    Values results(op.first_sum() + op.sums.size());
    for (const Dims& half : {first, other_dims(std::ssize(op.sums), first)}) {
      Sweep part = op;
      part.sums = pick(op.sums, half);
      const Values found = planned(part, operands, is_transposed);
      std::copy_n(found.begin(), op.first_sum(), results.begin());
      for (std::size_t n = 0; n < half.size(); ++n) results[op.first_sum() + half[n]] = found[op.first_sum() + n];
    }
    return results;
  }

  const Backend& backend_;
};

}  // namespace

std::optional<Graph> plan_sweeps(const Graph& graph, const Backend& backend) {
  bool has_any = false;
  walk(graph.body, [&](const Node& node) { has_any = has_any || node.is<Sweep>(); });
  return has_any ? std::optional(SweepPlanner(graph, backend).run()) : std::nullopt;
}

}  // namespace tessera::detail
