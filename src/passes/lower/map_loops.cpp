#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

/// The shuffles and additions that give each lane the sum of those before it.
constexpr double running_sum_in_register = 8;

bool changes(std::uint64_t mask, int64_t loop) { return (mask >> loop & 1) != 0; }

/// The step of `address` along `loop`, unless the loop also reaches it through a quotient or through data.
std::optional<int64_t> linear_stride(const Stage& stage, const std::vector<std::uint64_t>& masks, const Affine& address,
                                     int64_t loop) {
  int64_t stride = 0;
  for (const auto& [atom, scale] : address.terms) {
    if (!changes(masks[atom], loop)) continue;
    if (stage.exprs[atom].kind != Expr::Kind::loop) return std::nullopt;
    stride = scale;
  }
  return stride;
}

/// Whether `address` moves on by one every 2, 4, 8... steps of `loop`, which a short load and a shuffle can follow.
bool repeats(const Stage& stage, const std::vector<std::uint64_t>& masks, const Affine& address, int64_t loop) {
  std::vector<Affine::Term> moving = address.terms;
  std::erase_if(moving, [&](Affine::Term term) { return !changes(masks[term.atom], loop); });
  if (moving.size() != 1 || moving[0].scale != 1) return false;
  const Expr& atom = stage.exprs[moving[0].atom];
  return atom.kind == Expr::Kind::quotient && std::has_single_bit(static_cast<std::uint64_t>(atom.number)) &&
         atom.affine.terms.size() == 1 && atom.affine.constant == 0 && stage.stride(atom.affine, loop) == 1;
}

/// The loop whose limit changes along `loop`, and which must therefore run inside it; or -1.
int64_t limited_by(const Stage& stage, const std::vector<std::uint64_t>& masks, int64_t loop) {
  for (int64_t other = 0; other < std::ssize(stage.loops); ++other) {
    const Affine limit = stage.loops[other].limit.value_or(Affine{});
    for (const Affine::Term term : limit.terms) {
      if (changes(masks[term.atom], loop)) return other;
    }
  }
  return -1;
}

struct Candidate {
  Mapping mapping;
  double cost = 0;  ///< Per element.
  bool gathers = false;
};

Candidate along(const Stage& stage, const std::vector<std::uint64_t>& masks, int64_t loop, int64_t across,
                int64_t lanes) {
  const int64_t extent = stage.loops[loop].extent;
  const auto scattered = static_cast<double>(2 * lanes);
  const int64_t summed = stage.steps(stage.loops_of(Kind::reduced));
  Candidate candidate{{.vector = loop, .lanes = lanes, .across = across}, static_cast<double>(stage.cost())};
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::apply && info(expr.fn()).cost > 100)
      candidate.cost += static_cast<double>(info(expr.fn()).cost * (lanes - 1));
    if (expr.kind != Expr::Kind::load || std::abs(linear_stride(stage, masks, expr.affine, loop).value_or(2)) <= 1 ||
        repeats(stage, masks, expr.affine, loop))
      continue;
    const bool transposed = across >= 0 && is_transposed_load(stage, masks, expr, loop, across);
    candidate.cost += transposed ? 4 : scattered;
    candidate.gathers = candidate.gathers || !transposed;
  }
  const bool is_reduced = stage.loops[loop].kind == Kind::reduced;
  if (is_reduced && stage.has_two_parts) candidate.cost += running_sum_in_register;
  const double stores_per_step = stage.kind == Stage::Kind::reduce ? 1 / static_cast<double>(summed) : 1;
  for (const Store& store : stage.stores) {
    if (is_reduced && stage.kind == Stage::Kind::reduce)
      candidate.cost += 2 * static_cast<double>(lanes) * stores_per_step * 4;
    else if (linear_stride(stage, masks, store.address, loop) != 1) candidate.cost += scattered * stores_per_step;
  }
  candidate.cost *= static_cast<double>(ceil_div(extent, lanes)) / static_cast<double>(extent);
  return candidate;
}

/// Several registers at once hide the latency of an accumulator, and the overhead of a short body.
int64_t unrolled_lanes(const Stage& stage, const Candidate& best, const ProcessorTraits& traits) {
  const Mapping& mapping = best.mapping;
  const int64_t extent = stage.loops[mapping.vector].extent;
  if (extent < mapping.lanes) return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
  int64_t factor = stage.kind == Stage::Kind::reduce ? (stage.cost() <= 12 ? 4 : 2) : stage.cost() <= 64 ? 2 : 1;
  const bool runs_along_lanes = stage.has_two_parts && stage.loops[mapping.vector].kind == Kind::reduced;
  if (best.gathers || runs_along_lanes || mapping.across >= 0 || stage.kind == Stage::Kind::pack ||
      stage.volume() * stage.cost() < traits.task_instructions / 4 || stage.cost() > 200)
    factor = 1;
  while (factor > 1 && extent % (factor * mapping.lanes) != 0 && extent < 16 * factor * mapping.lanes) factor /= 2;
  return factor * mapping.lanes;
}

}  // namespace

int64_t register_lanes(const Stage& stage, const ProcessorTraits& traits) {
  int64_t widest = 4;
  for (const Access& access : accesses(stage)) {
    if (!access.address->terms.empty()) widest = std::max(widest, element_bytes(access.dtype));
  }
  return traits.vector_bytes / widest;
}

bool is_transposed_load(const Stage& stage, const std::vector<std::uint64_t>& dependencies, const Expr& expr,
                        int64_t vector, int64_t across) {
  return expr.kind == Expr::Kind::load && expr.arguments.empty() &&
         linear_stride(stage, dependencies, expr.affine, across) == 1 &&
         std::abs(linear_stride(stage, dependencies, expr.affine, vector).value_or(0)) > 1;
}

Mapping map_loops(const Stage& stage, const ProcessorTraits& traits) {
  const int64_t lanes = register_lanes(stage, traits);
  const std::vector<std::uint64_t> masks = stage.dependencies();
  Dims parallel = stage.loops_of(Kind::parallel);
  std::erase_if(parallel, [&](int64_t loop) { return limited_by(stage, masks, loop) >= 0; });
  const bool is_map = stage.kind == Stage::Kind::map || stage.kind == Stage::Kind::pack;
  Candidate best{.cost = static_cast<double>(stage.cost())};
  for (const int64_t loop : stage.kind == Stage::Kind::sort          ? Dims{}
                            : stage.reduction || stage.has_two_parts ? joined(parallel, stage.loops_of(Kind::reduced))
                                                                     : parallel) {
    for (const int64_t across : is_map ? joined({-1}, parallel) : Dims{-1}) {
      if (across >= 0 && (across == loop || std::min(stage.loops[across].extent, stage.loops[loop].extent) < lanes))
        continue;
      const Candidate candidate = along(stage, masks, loop, across, lanes);
      if (candidate.cost < best.cost) best = candidate;
    }
  }
  Mapping mapping = best.mapping;
  if (mapping.vector >= 0) mapping.lanes = unrolled_lanes(stage, best, traits);

  // Long strides go outside. A pack follows what it reads, since what it writes is in the cache.
  const std::vector<Access> all = accesses(stage);
  const auto reach_of = [&](int64_t loop) {
    int64_t reach = 0;
    for (const Access& access : all)
      reach += access.writes && stage.kind == Stage::Kind::pack ? 0 : std::abs(stage.stride(*access.address, loop));
    return reach;
  };
  const auto rank = [&](int64_t loop) {
    const StageLoop& own = stage.loops[loop];
    const int64_t inner = limited_by(stage, masks, loop);
    const int64_t reach = std::max(reach_of(loop), inner < 0 ? 0 : reach_of(inner) + 1);
    const bool in_order = own.kind == Kind::serial || (own.kind == Kind::reduced && !stage.reduction);
    const int group = own.kind == Kind::serial    ? (stage.kind == Stage::Kind::sort ? 2 : 0)
                      : own.kind == Kind::reduced ? 2
                                                  : 1;
    return std::tuple(group, loop == mapping.vector, loop == mapping.across, in_order ? 0 : -reach, loop);
  };
  mapping.order = sequence(std::ssize(stage.loops));
  std::erase_if(mapping.order, [&](int64_t loop) { return stage.loops[loop].kind == Kind::outer; });
  std::sort(mapping.order.begin(), mapping.order.end(), [&](int64_t a, int64_t b) { return rank(a) < rank(b); });
  return mapping;
}

}  // namespace tessera::detail
