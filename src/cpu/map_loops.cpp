#include "codegen/scope.hpp"
#include "cpu/mapping.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

// Costs are in vector instructions.
constexpr double scattered_lane_cost = 2;   ///< For each lane of a gather or a scatter.
constexpr double transposed_load_cost = 4;  ///< Its share of the shuffles of a square.
constexpr double paired_store_cost = 2;     ///< The shuffles that interleave two vectors.
constexpr double running_sum_cost = 8;  ///< The shuffles and additions that give each lane the sum of those before it.
constexpr double joined_lane_cost = 8;  ///< For each lane, when a reduction ends and its lanes are combined.
constexpr int dearest_vector_function = 100;  ///< A dearer one is a call for each lane.

// Several registers at once hide the latency of an accumulator, and the overhead of a short body.
constexpr int64_t usual_registers = 2;
constexpr int64_t registers_of_cheap_reduction = 4;  ///< An addition takes about so many cycles.
constexpr int64_t cheap_reduction = 12;
constexpr int64_t cheap_map = 64;               ///< A dearer one hides the overhead by itself.
constexpr int64_t dearest_unrolled_step = 200;  ///< A dearer one needs all registers.
constexpr int64_t brief_stages_in_task = 4;     ///< So brief a stage does not repay more code.
constexpr int64_t least_unrolled_trips = 16;    ///< With fewer, a masked last trip would cost what they save.

/// The loop along which a stage writes with `stride`, if that has no limit.
int64_t loop_with_stride(const Stage& stage, int64_t stride) {
  for (const int64_t loop : stage.loops_of(Kind::parallel)) {
    if (stage.stride(stage.stores[0].address, loop) == stride && !stage.loops[loop].limit) return loop;
  }
  return no_loop;
}

class LoopMapper {
public:
  LoopMapper(const Stage& stage, const ProcessorTraits& traits)
      : stage_(stage), traits_(traits), dependencies_(stage.dependencies()), lanes_(register_lanes(stage, traits)) {}

  Mapping run() const {
    const Candidate best = cheapest();
    Mapping mapping{.vector = best.vector, .across = best.across};
    if (best.vector != no_loop) mapping.lanes = unrolled_lanes(best);
    mapping.order = loop_order(mapping);
    return mapping;
  }

private:
  struct Candidate {
    int64_t vector = no_loop;
    int64_t across = no_loop;
    double cost = 0;  ///< Per element.
    bool gathers = false;
  };

  std::optional<int64_t> stride_of(const Affine& address, int64_t loop) const {
    return linear_stride(stage_, dependencies_, address, loop);
  }

  /// Whether `address` moves on by one every 2, 4, 8... steps of `loop`, which a short load and a shuffle can follow.
  bool repeats(const Affine& address, int64_t loop) const {
    std::vector<Affine::Term> moving = address.terms;
    std::erase_if(moving, [&](Affine::Term term) { return !dependencies_[term.atom].has(loop); });
    if (moving.size() != 1 || moving[0].scale != 1) return false;
    const Expr& atom = stage_.exprs[moving[0].atom];
    return atom.kind == Expr::Kind::quotient && std::has_single_bit(static_cast<std::uint64_t>(atom.number)) &&
           atom.affine.terms.size() == 1 && atom.affine.constant == 0 && stage_.stride(atom.affine, loop) == 1;
  }

  /// The loop whose limit changes along `loop`, and which must therefore run inside it.
  int64_t limited_by(int64_t loop) const {
    const auto changes = [&](Affine::Term term) { return dependencies_[term.atom].has(loop); };
    for (int64_t other = 0; other < std::ssize(stage_.loops); ++other) {
      const std::optional<Affine>& limit = stage_.loops[other].limit;
      if (limit && std::ranges::any_of(limit->terms, changes)) return other;
    }
    return no_loop;
  }

  /// Whether each step of a parallel loop scatters by indices of its own, and so is best done whole before the next.
  bool has_own_indices(int64_t loop) const {
    const auto looks_up = [&](Affine::Term term) {
      const Expr& atom = stage_.exprs[term.atom];
      return atom.kind == Expr::Kind::data && dependencies_[term.atom].has(loop);
    };
    const auto scatters = [&](const Store& store) { return std::ranges::any_of(store.address.terms, looks_up); };
    return stage_.loops[loop].kind == Kind::parallel && !stage_.loops_of(Kind::serial).empty() &&
           std::ranges::any_of(stage_.stores, scatters);
  }

  void add_load_cost(const Expr& load, Candidate& candidate) const {
    const std::optional<int64_t> stride = stride_of(load.affine, candidate.vector);
    if ((stride && std::abs(*stride) <= 1) || repeats(load.affine, candidate.vector)) return;
    if (stride > 1 && stride <= std::min(longest_shuffled_step, lanes_) && candidate.across == no_loop) {
      candidate.cost += static_cast<double>(*stride);
      candidate.gathers = true;
      return;
    }
    const bool transposed = is_transposed_load(stage_, dependencies_, load, candidate.vector, candidate.across);
    candidate.cost += transposed ? transposed_load_cost : scattered_lane_cost * static_cast<double>(lanes_);
    candidate.gathers = candidate.gathers || !transposed;
  }

  double store_cost(const Store& store, int64_t loop) const {
    const auto lanes = static_cast<double>(lanes_);
    const bool reduces = stage_.kind == Stage::Kind::reduce;
    const double per_step = reduces ? 1 / static_cast<double>(stage_.steps(stage_.loops_of(Kind::reduced))) : 1;
    if (reduces && stage_.loops[loop].kind == Kind::reduced) return joined_lane_cost * lanes * per_step;
    return stride_of(store.address, loop) == 1 ? 0 : scattered_lane_cost * lanes * per_step;
  }

  Candidate priced(int64_t loop, int64_t across) const {
    Candidate candidate{loop, across, static_cast<double>(stage_.cost())};
    for (const Expr& expr : stage_.exprs) {
      if (expr.kind == Expr::Kind::load) add_load_cost(expr, candidate);
      if (expr.kind == Expr::Kind::apply && info(expr.fn()).cost > dearest_vector_function)
        candidate.cost += static_cast<double>(info(expr.fn()).cost * (lanes_ - 1));
    }
    if (stage_.loops[loop].kind == Kind::reduced && stage_.has_two_parts) candidate.cost += running_sum_cost;
    for (std::size_t n = 0; n < stage_.stores.size(); ++n) {
      const bool is_pair = stage_.kind != Stage::Kind::reduce && is_first_of_pair(stage_, dependencies_, n, loop);
      candidate.cost += is_pair ? paired_store_cost : store_cost(stage_.stores[n], loop);
      if (is_pair) ++n;
    }
    const int64_t extent = stage_.loops[loop].extent;
    candidate.cost *= static_cast<double>(ceil_div(extent, lanes_)) / static_cast<double>(extent);
    return candidate;
  }

  Candidate cheapest() const {
    Candidate best{.cost = static_cast<double>(stage_.cost())};
    if (stage_.kind == Stage::Kind::sort) return best;
    const auto consider = [&](const Candidate& candidate) {
      if (candidate.cost < best.cost) best = candidate;
    };
    const auto fills_vector = [&](int64_t loop) { return stage_.loops[loop].extent >= lanes_; };

    Dims parallel = stage_.loops_of(Kind::parallel);
    std::erase_if(parallel, [&](int64_t loop) { return limited_by(loop) != no_loop || has_own_indices(loop); });
    const bool is_map = stage_.kind == Stage::Kind::map || stage_.kind == Stage::Kind::pack;
    const bool can_split_sum = stage_.reduction || stage_.has_two_parts;
    const Dims candidates = can_split_sum ? joined(parallel, stage_.loops_of(Kind::reduced)) : parallel;
    for (const int64_t loop : candidates) {
      consider(priced(loop, no_loop));
      if (!is_map || !fills_vector(loop)) continue;
      for (const int64_t across : parallel) {
        if (across != loop && fills_vector(across)) consider(priced(loop, across));
      }
    }
    return best;
  }

  int64_t registers_at_once(const Candidate& best) const {
    const int64_t cost = stage_.cost();
    const bool runs_along_lanes = stage_.has_two_parts && stage_.loops[best.vector].kind == Kind::reduced;
    const bool is_brief = stage_.volume() * cost < traits_.task_instructions / brief_stages_in_task;
    if (best.gathers || best.across != no_loop || stage_.kind == Stage::Kind::pack) return 1;
    if (runs_along_lanes || is_brief || cost > dearest_unrolled_step) return 1;
    // A row that is looked up is best read in one go.
    const bool has_lookups = contains(mapped(stage_.exprs, &Expr::kind), Expr::Kind::data);
    if (stage_.kind == Stage::Kind::reduce && has_lookups && stage_.loops[best.vector].kind == Kind::parallel &&
        cost <= cheap_map)
      return traits_.vector_registers / 2;
    if (stage_.kind == Stage::Kind::reduce)
      return cost <= cheap_reduction ? registers_of_cheap_reduction : usual_registers;
    return cost <= cheap_map ? usual_registers : 1;
  }

  int64_t unrolled_lanes(const Candidate& best) const {
    const int64_t extent = stage_.loops[best.vector].extent;
    if (extent < lanes_) return next_power_of_two(extent);
    int64_t lanes = registers_at_once(best) * lanes_;
    while (lanes > lanes_ && extent % lanes != 0 && extent < least_unrolled_trips * lanes) lanes /= 2;
    return lanes;
  }

  /// Long strides go outside. A pack follows what it reads, since what it writes is in the cache.
  Dims loop_order(const Mapping& mapping) const {
    const std::vector<MemoryAccess> all = accesses(stage_);
    const auto reach_of = [&](int64_t loop) {
      int64_t reach = 0;
      for (const MemoryAccess& access : all) {
        if (!access.writes || stage_.kind != Stage::Kind::pack) reach += std::abs(stage_.stride(*access.address, loop));
      }
      return reach;
    };
    const auto rank_of = [&](int64_t loop) {
      const Kind kind = stage_.loops[loop].kind;
      const int64_t inner = limited_by(loop);
      const int64_t reach = std::max(reach_of(loop), inner == no_loop ? 0 : reach_of(inner) + 1);
      const bool keeps_place = kind == Kind::serial || (kind == Kind::reduced && !stage_.reduction);
      const bool is_innermost = kind == Kind::reduced || (kind == Kind::serial && stage_.kind == Stage::Kind::sort);
      return std::tuple(is_innermost, !has_own_indices(loop), kind == Kind::parallel, loop == mapping.vector,
                        loop == mapping.across, keeps_place ? 0 : -reach, loop);
    };
    Dims order = sequence(std::ssize(stage_.loops));
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return rank_of(a) < rank_of(b); });
    return order;
  }

  const Stage& stage_;
  const ProcessorTraits& traits_;
  std::vector<LoopSet> dependencies_;
  int64_t lanes_;
};

}  // namespace

int64_t register_lanes(const Stage& stage, const ProcessorTraits& traits) {
  int64_t lanes = traits.vector_bytes / least_lane_bytes;
  std::set<const Affine*> of_indices;
  for (Ref ref = 0; ref < std::ssize(stage.exprs); ++ref) {
    if (stage.exprs[ref].kind != Expr::Kind::data) continue;
    for (const Ref part : parts_of(stage, ref)) of_indices.insert(&stage.exprs[part].affine);
  }
  for (const MemoryAccess& access : accesses(stage)) {
    if (!access.address->terms.empty() && !of_indices.contains(access.address))
      lanes = std::min(lanes, lanes_of(access.dtype, traits));
  }
  return lanes;
}

Stage join_short_rows(const Stage& stage, int64_t lanes) {
  const int64_t inner = stage.kind == Stage::Kind::map ? loop_with_stride(stage, 1) : no_loop;
  if (inner == no_loop) return stage;
  const int64_t row = stage.loops[inner].extent;
  const int64_t outer = row > 1 && row < lanes && lanes % row == 0 ? loop_with_stride(stage, row) : no_loop;
  if (outer == no_loop) return stage;

  const auto walks_both = [&](const Affine& affine) {
    return stage.stride(affine, outer) == stage.stride(affine, inner) * row;
  };
  const auto suits = [&](const Expr& expr) {
    const bool loads_one_for_each_row = expr.kind == Expr::Kind::load && expr.guard() == always &&
                                        stage.stride(expr.affine, inner) == 0 && stage.stride(expr.affine, outer) == 1;
    return walks_both(expr.affine) || loads_one_for_each_row;
  };
  if (!std::ranges::all_of(stage.exprs, suits) || !std::ranges::all_of(stage.stores, walks_both, &Store::address))
    return stage;

  StageRewriter rewriter(stage);
  Affine both;
  for (int64_t loop = 0; loop < std::ssize(stage.loops); ++loop) {
    if (loop == inner) both = rewriter.builder.add_loop({row * stage.loops[outer].extent});
    else if (loop != outer) rewriter.keep_loop(loop);
  }
  rewriter.indices[outer] = rewriter.builder.quotient(both, row);
  rewriter.indices[inner] = both - rewriter.indices[outer] * row;
  return rewriter.finish();
}

Mapping map_loops(const Stage& stage, const ProcessorTraits& traits) { return LoopMapper(stage, traits).run(); }

}  // namespace tessera::detail
