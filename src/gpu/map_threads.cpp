#include "gpu/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

constexpr int64_t most_lanes = 8;                 ///< Of a thread. Words of 16 bytes hold no more of 16 bits.
constexpr int64_t dearest_vector_step = 200;      ///< A dearer one needs the registers, and hides its loads anyway.
constexpr int least_library_cost = 60;            ///< From this cost on, a function of f32 may be a library's.
constexpr int64_t least_steps_of_member = 2;      ///< In a team. With fewer, combining takes longer than reducing.
constexpr int64_t shortest_transposed_side = 8;   ///< Shorter runs do not fill a sector of memory.
constexpr std::size_t most_transposed_loads = 2;  ///< Their tiles have to fit in shared memory.
constexpr int64_t most_transposed_work = 2;       ///< In blocks' worth, for the same reason.

/// The access that matters most for the order of the threads: what a map writes, or else the largest load.
const Affine& leading_address(const Stage& stage) {
  const Affine* leading = &stage.stores[0].address;
  if (stage.kind == Stage::Kind::map) return *leading;
  const std::vector<LoopSet> dependencies = stage.dependencies();
  int64_t most = 0;
  for (std::size_t ref = 0; ref < dependencies.size(); ++ref) {
    if (stage.exprs[ref].kind != Expr::Kind::load) continue;
    Dims loops = sequence(std::ssize(stage.loops));
    std::erase_if(loops, [&](int64_t loop) { return !dependencies[ref].has(loop); });
    if (stage.steps(loops) <= most) continue;
    leading = &stage.exprs[ref].affine;
    most = stage.steps(loops);
  }
  return *leading;
}

/// With the longest strides first, and before them the loops that do not move at all.
Dims by_distance(const Stage& stage, Dims loops) {
  const Affine& address = leading_address(stage);
  return sorted_by(std::move(loops), [&](int64_t loop) {
    const int64_t stride = std::abs(stage.stride(address, loop));
    return stride == 0 ? INT64_MIN : -stride;
  });
}

/// Functions that a library may have to compute take one element at a time.
bool may_call_library(const Expr& expr) {
  if (expr.kind != Expr::Kind::apply || !is_float(expr.dtype) || info(expr.fn()).libm.empty()) return false;
  return expr.dtype == f64 || expr.fn() == Fn::remainder || info(expr.fn()).cost >= least_library_cost;
}

/// Of an address that counts up by one every few steps, as that of packed numbers does: so many steps as read an
/// aligned word.
int64_t lanes_of_packed(const Stage& stage, const std::vector<LoopSet>& dependencies, int64_t loop, Affine address) {
  const auto changes = [&](Affine::Term term) { return dependencies[term.atom].has(loop); };
  if (std::ranges::count_if(address.terms, changes) != 1) return 1;
  const Affine::Term term = *std::ranges::find_if(address.terms, changes);
  const Expr& quotient = stage.exprs[term.atom];
  if (term.scale != 1 || linear_stride(stage, dependencies, quotient.affine, loop) != 1) return 1;
  int64_t elements = address.constant;
  for (const Affine::Term other : address.terms) elements = std::gcd(elements, other == term ? 0 : other.scale);
  const int64_t lanes = std::gcd(aligned_run(stage, dependencies, quotient.affine, loop), elements * quotient.number);
  return lanes % quotient.number == 0 ? lanes : 1;
}

int64_t vector_lanes(const Stage& stage, int64_t loop, const ProcessorTraits& traits) {
  return stage.volume() < traits.task_instructions ? 1 : word_lanes(stage, loop);
}

Mapping mapping_of(const Stage& stage, int64_t threads, const ProcessorTraits& traits) {
  const Dims parallel = parallel_order(stage);
  const Dims others = other_dims(std::ssize(stage.loops), parallel);
  if (is_sequential(stage) || stage.kind == Stage::Kind::sort) return {.order = joined(parallel, others)};

  Mapping mapping{.order = joined(parallel, by_distance(stage, others))};
  if (reduces_rows(stage) || (stage.kind != Stage::Kind::reduce && !parallel.empty())) {
    mapping.vector = mapping.order.back();
    mapping.lanes = vector_lanes(stage, mapping.vector, traits);
  }
  // Across enough columns, each thread reduces a word of them alone.
  if (stage.reduction && !reduces_rows(stage) && !parallel.empty()) {
    const int64_t lanes = vector_lanes(stage, parallel.back(), traits);
    if (stage.steps(parallel) >= threads * lanes)
      return {.order = mapping.order, .vector = parallel.back(), .lanes = lanes};
  }
  // Along rows a team is at least a warp's worth, so that its loads are coalesced.
  const int64_t spare_threads = threads / next_power_of_two(stage.steps(parallel));
  const int64_t least_team = reduces_rows(stage) ? traits.warp_lanes : 1;
  const int64_t busy_threads = next_power_of_two(ceil_div(stage.steps(others), least_steps_of_member * mapping.lanes));
  mapping.team = std::min(std::max(spare_threads, least_team), busy_threads);
  return mapping;
}

std::vector<Ref> transposed_loads(const Stage& stage, int64_t across) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const int64_t along = parallel_order(stage).back();
  std::vector<Ref> found;
  for (Ref ref = 0; ref < std::ssize(stage.exprs) && found.size() < most_transposed_loads; ++ref) {
    if (is_transposed_load(stage, dependencies, stage.exprs[ref], along, across)) found.push_back(ref);
  }
  return found;
}

/// Gives `rewriter` the loops of the stage, and returns their place in a tile. An odd pitch spreads a column over all
/// banks.
Affine address_in_tile(const Stage& stage, StageRewriter& rewriter) {
  rewriter.keep_loops();
  const Dims order = parallel_order(stage);
  Affine address;
  for (const int64_t loop : order) {
    const int64_t extent = stage.loops[loop].extent;
    address = address * (loop == order.back() ? extent | 1 : extent) + rewriter.indices[loop];
  }
  return address;
}

}  // namespace

bool is_sequential(const Stage& stage) {
  return stage.kind != Stage::Kind::sort &&
         (!stage.loops_of(Kind::serial).empty() || (!stage.next.empty() && !stage.reduction));
}

Dims parallel_order(const Stage& stage) { return by_distance(stage, stage.loops_of(Kind::parallel)); }

bool reduces_rows(const Stage& stage) {
  const Dims reduced = stage.loops_of(Kind::reduced);
  return stage.reduction && !reduced.empty() &&
         contains(reduced, by_distance(stage, joined(reduced, stage.loops_of(Kind::parallel))).back());
}

int64_t transposed_loop(const Stage& stage) {
  if (stage.kind != Stage::Kind::map || is_sequential(stage)) return no_loop;
  const Dims order = parallel_order(stage);
  const auto is_long = [&](int64_t loop) { return stage.loops[loop].extent >= shortest_transposed_side; };
  if (order.empty() || !is_long(order.back())) return no_loop;
  for (const int64_t loop : std::span(order).first(order.size() - 1)) {
    if (is_long(loop) && !transposed_loads(stage, loop).empty()) return loop;
  }
  return no_loop;
}

int64_t access_lanes(const Stage& stage, int64_t loop, const MemoryAccess& access) {
  const std::vector<LoopSet> dependencies = stage.dependencies();
  const int64_t stride = stage.stride(*access.address, loop);
  if (stride != 1 && (stride != 0 || access.writes)) return 1;
  int64_t lanes = aligned_run(stage, dependencies, *access.address, loop);
  if (stride == 0 && lanes != 0) lanes = std::max(lanes, lanes_of_packed(stage, dependencies, loop, *access.address));
  return std::gcd(lanes, constant_run(stage, dependencies, access.guard, loop));
}

int64_t loaded_lanes(const Stage& stage, int64_t loop) {
  if (stage.cost() > dearest_vector_step || std::ranges::any_of(stage.exprs, may_call_library)) return 1;
  int64_t lanes = stage.loops[loop].granule();
  for (const MemoryAccess& access : accesses(stage)) {
    if (!access.writes) lanes = std::gcd(lanes, access_lanes(stage, loop, access));
  }
  return lanes;
}

int64_t word_lanes(const Stage& stage, int64_t loop) {
  if (std::ranges::any_of(stage.stores, [](const Store& store) { return store.atomic.has_value(); })) return 1;
  int64_t lanes = std::gcd(loaded_lanes(stage, loop), most_lanes);
  for (const MemoryAccess& access : accesses(stage)) {
    if (access.writes && stage.loops[loop].kind != Kind::parallel) continue;
    if (access.writes) lanes = std::gcd(lanes, access_lanes(stage, loop, access));
    if (stage.stride(*access.address, loop) != 0) lanes = std::gcd(lanes, elements_in(access.dtype, word_bytes));
  }
  return lanes;
}

void transpose_through_shared_memory(Kernel& kernel, const ProcessorTraits& traits) {
  const auto* lone = kernel.body.size() == 1 ? std::get_if<Stage>(kernel.body.data()) : nullptr;
  if (lone == nullptr || lone->volume() > most_transposed_work * traits.task_instructions) return;
  const Stage& stage = *lone;
  const int64_t across = transposed_loop(stage);
  if (across == no_loop) return;

  StageRewriter reader(stage);
  StageRewriter rest(stage);
  const Affine written = address_in_tile(stage, reader);
  const Affine read = address_in_tile(stage, rest);
  std::vector<Store> stores;
  for (const Ref load : transposed_loads(stage, across)) {
    const DType dtype = stage.exprs[load].dtype;
    const int64_t tile = kernel.add_buffer({dtype, reader.builder.range(written).end, Space::local});
    stores.push_back({tile, written, reader.copy(load)});
    rest.replace(load, rest.builder.load(tile, dtype, read, always));
  }
  kernel.body = {reader.builder.finish(Stage::Kind::pack, std::move(stores)), rest.finish()};
}

void map_to_threads(Kernel& kernel, const ProcessorTraits& traits) {
  for_each_stage(kernel.body, [&](Stage& stage) {
    if (stage.mapping.order.empty()) stage.mapping = mapping_of(stage, kernel.threads, traits);
  });
}

}  // namespace tessera::detail
