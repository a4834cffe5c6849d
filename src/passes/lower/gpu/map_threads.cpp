#include "passes/lower/gpu/threads.hpp"
#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

/// The access that matters most for the order of the threads: what a map writes, or else the largest load.
const Affine& leading_address(const Stage& stage) {
  const std::vector<std::uint64_t> masks = stage.dependencies();
  const Affine* leading = &stage.stores[0].address;
  int64_t most = 0;
  for (std::size_t ref = 0; stage.kind != Stage::Kind::map && ref < masks.size(); ++ref) {
    Dims loops = sequence(std::ssize(stage.loops));
    std::erase_if(loops, [&](int64_t loop) { return (masks[ref] >> loop & 1) == 0; });
    if (stage.exprs[ref].kind == Expr::Kind::load && stage.steps(loops) > most)
      std::tie(leading, most) = std::pair(&stage.exprs[ref].affine, stage.steps(loops));
  }
  return *leading;
}

int64_t distance(const Stage& stage, const Affine& address, int64_t loop) {
  const int64_t stride = std::abs(stage.stride(address, loop));
  return stride == 0 ? INT64_MAX : stride;
}

Dims by_distance(const Stage& stage, Dims loops) {
  const Affine& address = leading_address(stage);
  std::stable_sort(loops.begin(), loops.end(),
                   [&](int64_t a, int64_t b) { return distance(stage, address, a) > distance(stage, address, b); });
  return loops;
}

/// How many steps of `loop` a thread takes at once, such that every access is one aligned word or the same for all.
int64_t vector_lanes(const Stage& stage, int64_t loop, const ProcessorTraits& traits) {
  const std::vector<std::uint64_t> masks = stage.dependencies();
  const auto changes = [&](Ref ref) { return ref != always && (masks[ref] >> loop & 1) != 0; };
  int64_t lanes =
      stage.volume() < traits.task_instructions || stage.cost() > 200 ? 1 : std::gcd(stage.loops[loop].granule(), 8);
  const auto admit = [&](const Affine& address, DType dtype, Ref guard) {
    const int64_t stride = stage.stride(address, loop);
    if (changes(guard) || (stride != 0 && (stride != 1 || guard != always))) lanes = 1;
    for (const auto& [atom, scale] : address.terms) {
      if (atom != stage.atom_of(loop) && (stride != 0 || changes(atom)))
        lanes = changes(atom) ? 1 : std::gcd(lanes, scale);
    }
    if (stride != 0) lanes = std::gcd(lanes, std::gcd(address.constant, traits.vector_bytes / element_bytes(dtype)));
  };
  for (const Expr& expr : stage.exprs) {
    // Functions that a library may have to compute take one element at a time.
    if (expr.kind == Expr::Kind::apply && !info(expr.fn()).libm.empty() &&
        (expr.dtype == f64 || expr.fn() == Fn::remainder || info(expr.fn()).cost >= 60))
      lanes = 1;
    if (expr.kind == Expr::Kind::load)
      admit(expr.affine, expr.dtype, expr.arguments.empty() ? always : expr.arguments[0]);
  }
  for (const Store& store : stage.loops[loop].kind == Kind::parallel ? stage.stores : std::vector<Store>{}) {
    if (stage.stride(store.address, loop) == 0) lanes = 1;
    admit(store.address, stage.exprs[store.value].dtype, store.guard);
  }
  return lanes;
}

Mapping mapping_of(const Stage& stage, const ProcessorTraits& traits) {
  const Dims parallel = parallel_order(stage);
  const Dims others = other_dims(std::ssize(stage.loops), parallel);
  if (is_sequential(stage) || stage.kind == Stage::Kind::sort) return {.order = joined(parallel, others)};

  Mapping mapping{.order = joined(parallel, by_distance(stage, others))};
  const auto power_of_two = [](int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<Bits>(n))); };
  if (reduces_rows(stage) || (stage.kind != Stage::Kind::reduce && !parallel.empty())) {
    mapping.vector = mapping.order.back();
    mapping.lanes = vector_lanes(stage, mapping.vector, traits);
  }
  // Along rows a team is at least a warp's worth, so that its loads are coalesced.
  const int64_t spare = std::max<int64_t>(block_threads / power_of_two(stage.steps(parallel)),
                                          reduces_rows(stage) ? traits.warp_lanes : 1);
  mapping.team = std::min(spare, power_of_two(ceil_div(stage.steps(others), 2 * mapping.lanes)));
  return mapping;
}

std::vector<Ref> transposed_loads(const Stage& stage, int64_t across) {
  const std::vector<std::uint64_t> masks = stage.dependencies();
  const int64_t along = parallel_order(stage).back();
  std::vector<Ref> found;
  for (Ref ref = 0; ref < std::ssize(stage.exprs) && found.size() < 2; ++ref) {
    if (is_transposed_load(stage, masks, stage.exprs[ref], along, across)) found.push_back(ref);
  }
  return found;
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
  constexpr int64_t shortest = 8;
  const Dims order = parallel_order(stage);
  if (stage.kind != Stage::Kind::map || is_sequential(stage) || order.empty() ||
      stage.loops[order.back()].extent < shortest)
    return -1;
  const auto across = std::find_if(order.begin(), order.end() - 1, [&](int64_t loop) {
    return stage.loops[loop].extent >= shortest && !transposed_loads(stage, loop).empty();
  });
  return across == order.end() - 1 ? -1 : *across;
}

std::vector<Stage> map_threads(Stage stage, const ProcessorTraits& traits,
                               const std::function<int64_t(int64_t)>& reserve) {
  std::vector<Stage> stages;
  if (const int64_t across = reserve ? transposed_loop(stage) : -1; across >= 0) {
    const Dims order = parallel_order(stage);
    // An odd pitch spreads a column over all banks.
    const auto tile_address = [&](StageRewriter& rewriter) {
      for (std::size_t n = 0; n < stage.loops.size(); ++n) {
        StageLoop loop = stage.loops[n];
        if (loop.limit) loop.limit = rewriter.copy(*loop.limit);
        rewriter.indices[n] = rewriter.add_loop(loop);
      }
      Affine address;
      for (const int64_t loop : order)
        address = address * (stage.loops[loop].extent | (loop == order.back() ? 1 : 0)) + rewriter.indices[loop];
      return address;
    };
    StageRewriter reader(stage);
    StageRewriter rest(stage);
    const Affine written = tile_address(reader);
    const Affine read = tile_address(rest);
    std::vector<Store> stores;
    for (const Ref load : transposed_loads(stage, across)) {
      const DType dtype = stage.exprs[load].dtype;
      stores.push_back({reserve(reader.builder.range(written).end * element_bytes(dtype)), written, reader.copy(load)});
      rest.replace(load, rest.builder.load(stores.back().buffer, dtype, read, always));
    }
    stages.push_back(reader.finish(Stage::Kind::pack, std::move(stores)));
    stages.push_back(rest.finish());
  } else {
    stages.push_back(std::move(stage));
  }
  for (Stage& part : stages) part.mapping = mapping_of(part, traits);
  return stages;
}

}  // namespace tessera::detail
