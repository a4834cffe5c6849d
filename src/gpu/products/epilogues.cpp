// An epilogue is what maps do with each result of a product, such as a bias and an activation. The thread that has the
// sum in a register does that too, so the sums never reach memory.

#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "gpu/products/matrix_types.hpp"
#include "kernel/lower/code_size.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

/// Each thread has the code once for each of its up to 64 results.
constexpr int64_t most_epilogue_code = 192;

/// The loops of a stage, from the longest stride in `address` to the shortest, if it takes each number from 0 up to
/// their steps once.
std::optional<Dims> dense_order(const Stage& stage, const Affine& address) {
  const Dims order =
      sorted_by(stage.loops_of(StageLoop::Kind::parallel), [&](int64_t loop) { return -stage.stride(address, loop); });
  if (address.constant != 0 || address.terms.size() != order.size()) return std::nullopt;
  int64_t stride = stage.steps(order);
  for (const int64_t loop : order) {
    stride /= stage.loops[loop].extent;
    if (stage.stride(address, loop) != stride) return std::nullopt;
  }
  return order;
}

/// Rewrites maps in the loops of a product, one after another.
class EpilogueBuilder {
public:
  explicit EpilogueBuilder(const Stage& product)
      : rewriter_(product), results_(product.steps(product.loops_of(StageLoop::Kind::parallel))) {
    rewriter_.keep_loops();
    const Store& sums = product.stores[0];
    written_.push_back({{sums.buffer, rewriter_.copy(sums.address), rewriter_.copy(sums.value)},
                        dense_order(product, sums.address).has_value()});
    for (const MemoryAccess& access : accesses(product)) {
      if (!access.writes) read_anywhere_.insert(access.buffer);
    }
  }

  bool add(const Stage& map) {
    const auto is_guarded = [](const Store& store) { return store.guard != always || store.atomic; };
    const bool is_plain_map = map.kind == Stage::Kind::map && map.loops_of(StageLoop::Kind::serial).empty();
    if (!is_plain_map || map.volume() != results_ || std::ranges::any_of(map.stores, is_guarded)) return false;
    for (const Expr& load : map.exprs) {
      const Written* source = load.kind == Expr::Kind::load ? find(load.number) : nullptr;
      const std::optional<Dims> order =
          source != nullptr && source->is_dense ? dense_order(map, load.affine) : std::nullopt;
      if (order) return add(map, load.affine, *order, Affine(source->store.address));
    }
    return false;
  }

  Stage finish() {
    Stage product = rewriter_.finish();
    product.stores = mapped(written_, &Written::store);
    return merge_loops(product);
  }

private:
  /// The element of a buffer that goes with the sum.
  struct Written {
    Store store;
    bool is_dense;  ///< Those of all sums are the start of the buffer.
  };

  Written* find(int64_t buffer) {
    const auto found = std::ranges::find(written_, buffer, [](const Written& any) { return any.store.buffer; });
    return found == written_.end() ? nullptr : &*found;
  }

  /// The step of `map` that goes with a sum is the one whose `key`, in which its loops have that `order`, is `place`.
  bool add(const Stage& map, const Affine& key, const Dims& order, const Affine& place) {
    ExprBuilder& builder = rewriter_.builder;
    ExprCopier copier(map, builder);
    copier.set_digits(order, place);
    const auto address_of = [&](const Affine& address) { return address == key ? place : copier.copy(address); };

    for (Ref ref = 0; ref < std::ssize(map.exprs); ++ref) {
      const Expr& load = map.exprs[ref];
      if (load.kind != Expr::Kind::load) continue;
      const Affine address = address_of(load.affine);
      const Written* earlier = find(load.number);
      if (earlier != nullptr && earlier->store.address != address) return false;
      if (earlier == nullptr) read_at_[load.number].insert(address);
      copier.replace(ref, earlier != nullptr
                              ? earlier->store.value
                              : builder.load(load.number, load.dtype, address, copier.copy(load.guard())));
    }
    return std::ranges::all_of(map.stores, [&](const Store& store) {
      return write({{store.buffer, address_of(store.address), copier.copy(store.value)},
                    dense_order(map, store.address).has_value()});
    });
  }

  /// Other threads run at the same time, so an element that is written must be of no use to them.
  bool write(const Written& added) {
    const auto& [buffer, address, value, guard, atomic] = added.store;
    const std::set<Affine>& reads = read_at_[buffer];
    if (read_anywhere_.contains(buffer) || reads.size() > reads.count(address)) return false;
    Written* earlier = find(buffer);
    if (earlier == nullptr) written_.push_back(added);
    else if (earlier->store.address == address) earlier->store.value = value;
    else return false;
    return true;
  }

  StageRewriter rewriter_;
  int64_t results_;
  std::vector<Written> written_;
  BufferSet read_anywhere_;
  std::map<int64_t, std::set<Affine>> read_at_;
};

bool is_lone_product(const StagedStep& step) {
  return step.stages.size() == 1 && step.stages[0].kind == Stage::Kind::product;
}

/// The launch of both, if the second can be the epilogue of the first.
std::optional<StagedStep> attached(const StagedStep& product, const StagedStep& maps) {
  int64_t code = 0;
  for (const Stage& stage : maps.stages) code += code_size(stage);
  // The sums would be written across the rows of a map that transposes.
  const auto transposes = [](const Stage& stage) { return transposed_loop(stage) != no_loop; };
  if (code > most_epilogue_code || std::ranges::any_of(maps.stages, transposes)) return std::nullopt;

  StagedStep both = joined_groups(product, maps);
  if (uses_of(both).size() > most_kernel_buffers || !with_epilogue(both.stages)) return std::nullopt;
  both.grid = mapped(maps.grid, [](const Dims& loops) { return joined({no_loop}, loops); });
  return both;
}

/// Attaches the last of `steps` to an earlier product, if it can rise to that, or that can sink to it.
void attach_last(std::vector<StagedStep>& steps) {
  const int64_t last = std::ssize(steps) - 1;
  const BufferUses maps = uses_of(steps[last]);
  BufferUses between;
  for (int64_t at = last - 1; at >= std::max<int64_t>(last - farthest_join, 0); --at) {
    // Only kernels are passed, so that no buffer comes to live across a communication or a loop.
    if (steps[at].stages.empty()) return;
    const BufferUses uses = uses_of(steps[at]);
    const bool can_rise = conflicts(maps, between).empty();
    const bool can_meet = is_lone_product(steps[at]) && maps.contains(steps[at].stages[0].stores[0].buffer) &&
                          (can_rise || conflicts(uses, between).empty());
    std::optional<StagedStep> both = can_meet ? attached(steps[at], steps[last]) : std::nullopt;
    if (both) {
      steps[can_rise ? at : last] = *std::move(both);
      steps.erase(steps.begin() + (can_rise ? last : at));
      return;
    }
    between |= uses;
  }
}

/// Whether the blocks of two thin products have the same places of their results.
bool have_same_tiles(const Stage& a, const Stage& b) {
  const auto shape_of = [](const Stage& product) {
    const ProductLoops loops = product_loops(product);
    const auto walk = [&](const Dims& some) {
      return mapped(some, [&](int64_t loop) {
        return std::pair(product.loops[loop].extent, product.stride(product.stores[0].address, loop));
      });
    };
    return std::tuple(walk(loops.batch), walk(loops.rows), walk(loops.columns), product.steps(loops.summed),
                      matrix_type_of(product, MatrixUnit::mma), product.exprs[product.next[0]].dtype);
  };
  return shape_of(a) == shape_of(b) && product_loops(a).sizes(a).rows <= most_thin_rows;
}

/// As a gate and what it gates, two thin products whose results meet only element by element are one launch.
void pair_last(std::vector<StagedStep>& steps) {
  if (steps.size() < 2 || !is_lone_product(steps.end()[-2])) return;
  const StagedStep& first = steps.end()[-2];
  const StagedStep& second = steps.back();
  const auto is_product = [](const Stage& stage) { return stage.kind == Stage::Kind::product; };
  if (second.stages.size() < 2 || !is_product(second.stages[0]) || is_product(second.stages[1])) return;
  const int64_t passed = first.stages[0].stores[0].buffer;
  const Stage fused = with_epilogue(second.stages).value();
  const auto is_in_place = [&](const MemoryAccess& any) {
    return any.buffer != passed || *any.address == fused.stores[0].address;
  };
  if (conflicts(uses_of(first), uses_of(second)) != Dims{passed} ||
      !std::ranges::all_of(accesses(fused), is_in_place) || !have_same_tiles(merge_loops(first.stages[0]), fused))
    return;
  StagedStep both = joined_groups(first, second);
  if (uses_of(both).size() > most_kernel_buffers) return;
  both.grid = mapped(second.grid, [](const Dims& loops) { return joined({no_loop}, loops); });
  steps.pop_back();
  steps.back() = std::move(both);
}

}  // namespace

std::optional<Stage> with_epilogue(std::span<const Stage> stages) {
  EpilogueBuilder builder(stages[0]);
  for (const Stage& map : stages.subspan(1)) {
    if (!builder.add(map)) return std::nullopt;
  }
  return builder.finish();
}

void attach_epilogues(StagedScript& script) {
  const auto is_map = [](const Stage& stage) { return stage.kind == Stage::Kind::map; };
  for (std::vector<StagedStep>& block : script.blocks) {
    for (StagedStep& step : std::exchange(block, {})) {
      const bool has_maps_alone = !step.stages.empty() && std::ranges::all_of(step.stages, is_map);
      block.push_back(std::move(step));
      if (!has_maps_alone) continue;
      attach_last(block);
      pair_last(block);
    }
  }
}

}  // namespace tessera::detail
