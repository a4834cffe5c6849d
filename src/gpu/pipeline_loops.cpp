// A loop that fetches `ahead` trips early becomes
//
//   for each of the first `ahead` trips: fetch into its slot
//   for each trip
//     await its fetch, and sync
//     fetch for the trip that is `ahead` later, into a slot that the sync has freed
//     the rest, on the trip's own slot
//   await all, and sync
//
// With `wgmma`, overlap_products.cpp orders the trip.

#include "gpu/overlap_products.hpp"
#include "gpu/passes.hpp"
#include "gpu/products/layout.hpp"
#include "kernel/rewrite.hpp"
#include "kernel/substitute.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_async_bytes = 4;
/// With so many slots, one can be left to a `wgmma` that runs on into the next trip.
constexpr int64_t least_slots_for_lag = 4;
/// Staggered trips are long enough to fetch only for the next.
constexpr int64_t least_slots_for_stagger = 3;

bool can_be_async(const Stage& pack) {
  const std::optional<PlainCopy> copy = as_plain_copy(pack);
  const Mapping& mapping = pack.mapping;
  if (!copy || mapping.spread.empty() || pack.stride(copy->load->affine, mapping.vector) != 1) return false;
  const std::vector<LoopSet> dependencies = pack.dependencies();
  const auto covers_words = [&](Ref condition) {
    return constant_run(pack, dependencies, condition, mapping.vector) % mapping.lanes == 0;
  };
  return bytes_of(copy->load->dtype, mapping.lanes) >= least_async_bytes &&
         access_lanes(pack, mapping.vector, accesses(pack).back()) % mapping.lanes == 0 &&
         std::ranges::all_of(copy->conditions, covers_words);
}

bool has_async_copies(const ProcessorTraits& traits) {
  return traits.matrix_unit == MatrixUnit::mma || traits.matrix_unit == MatrixUnit::wgmma;
}

bool is_async(const Stage& stage) { return stage.mapping.is_async; }

class Pipeline {
public:
  Pipeline(TileLoop loop, int64_t depth, Kernel& kernel, const ProcessorTraits& traits)
      : loop_(std::move(loop)),
        depth_(depth),
        slots_(std::exchange(loop_.slots, 1)),
        ahead_(slots_ - 1),
        fetches_(loop_.body.begin(), loop_.body.begin() + loop_.fetches),
        rest_(loop_.body.begin() + loop_.fetches, loop_.body.end()) {
    for_each_stage(fetches_, [&](Stage& pack) {
      pack.mapping.is_ahead = true;
      pack.mapping.is_async = has_async_copies(traits) && can_be_async(pack);
      const KernelBuffer& tile = kernel.buffers[pack.stores[0].buffer];
      sizes_[pack.stores[0].buffer] = round_up(tile.elements, elements_in(tile.dtype, word_bytes));
    });
    for (const auto& [buffer, size] : sizes_) {
      kernel.buffers[buffer].elements = size * slots_;
      filled_.push_back(buffer);
    }
    if (has_wgmma(rest_) && kernel.threads == 2 * warps_in_group * traits.warp_lanes) try_to_stagger(kernel);
    if (is_staggered_ || slots_ >= least_slots_for_lag) lagging_ = last_sums(rest_);
    if (!lagging_.empty()) --ahead_;
  }

  Statements build() const {
    const auto first_trips = [&](ExprBuilder& builder) {
      return bound(loop_.first, builder) + builder.trip(depth_, ahead_);
    };
    const TileLoop start{
        .extent = ahead_, .carried = filled_, .body = {Await{.pending = ahead_}, fetch(fetches_, first_trips)}};

    TileLoop steady = loop_;
    steady.carried = joined(without(steady.carried, filled_), filled_);
    steady.is_staggered = is_staggered_;
    const Statements arrival{Await{.pending = ahead_ - 1}, Sync{}};
    steady.body = is_staggered_ ? one_trip() : joined(arrival, one_trip());
    Statements all = joined(joined({start}, is_staggered_ ? arrival : Statements{}), {steady, Await{}});
    if (!lagging_.empty()) all.emplace_back(Await{Await::Kind::products, 0, lagging_});
    return joined(std::move(all), {Sync{}});
  }

private:
  using Trip = std::function<Affine(ExprBuilder&)>;

  void try_to_stagger(const Kernel& kernel) {
    if (slots_ < least_slots_for_stagger || any_stage(fetches_, std::not_fn(is_async))) return;
    std::optional<Statements> trip = staggerable(rest_, kernel);
    if (!trip) return;
    rest_ = std::move(*trip);
    is_staggered_ = true;
    for_each_stage(fetches_, spread_over_first_half);
  }

  /// What the threads fetch themselves comes last, when the matrix unit has work.
  Statements one_trip() const {
    const auto present = [&](ExprBuilder& builder) { return builder.trip(depth_, loop_.extent); };
    const auto later = [&](ExprBuilder& builder) { return present(builder) + ahead_; };
    const auto fetch_those = [&](bool are_async) {
      Statements packs = fetches_;
      std::erase_if(packs, [&](const Statement& any) { return any_stage(std::span(&any, 1), is_async) != are_async; });
      return packs.empty() ? Statements{} : Statements{fetch(packs, later)};
    };
    const Statements copies = fetch_those(true);
    const Statements computed = fetch_those(false);
    const Statements rest = at_trip(rest_, present);
    if (!has_wgmma(rest)) return joined(joined(copies, rest), computed);
    return overlap_products(rest, {joined(copies, computed), filled_, ahead_, lagging_, is_staggered_});
  }

  Affine bound(const Affine& affine, ExprBuilder& builder) const {
    const Stage bounds{.exprs = loop_.exprs};
    return ExprCopier(bounds, builder).copy(affine);
  }

  Statements at_trip(const Statements& statements, const Trip& trip) const {
    const auto atom = [&](const Expr& any, ExprBuilder& builder) {
      return any.kind == Expr::Kind::trip && any.number == depth_ ? std::optional(trip(builder)) : std::nullopt;
    };
    const auto offset = [&](int64_t buffer, ExprBuilder& builder) {
      if (!sizes_.contains(buffer)) return Affine{};
      const Affine number = trip(builder);
      return (number - builder.quotient(number, slots_) * slots_) * sizes_.at(buffer);
    };
    return substituted(statements, {atom, offset});
  }

  /// The `packs` for a trip, if the loop has that.
  TileLoop fetch(const Statements& packs, const Trip& trip) const {
    ExprBuilder builder;
    Affine end{loop_.extent};
    if (loop_.limit) {
      const Ref limit = builder.index(bound(*loop_.limit, builder), i64);
      end =
          builder.data(builder.apply(Fn::minimum, {limit, builder.constant(i64, loop_.extent)}), {0, loop_.extent + 1});
    }
    const Affine trips = end - trip(builder);
    return {.exprs = std::move(builder.exprs), .limit = trips, .carried = filled_, .body = at_trip(packs, trip)};
  }

  TileLoop loop_;
  int64_t depth_;
  int64_t slots_;
  int64_t ahead_;
  bool is_staggered_ = false;
  Statements fetches_;
  Statements rest_;
  std::map<int64_t, int64_t> sizes_;  ///< Of a slot, for each tile that is fetched.
  Dims filled_;                       ///< Those tiles.
  Dims lagging_;                      ///< The sums of the products that run on into the next trip.
};

/// The tiles that are packed before a pipeline, for that alone, arrive with its first batch.
void join_first_batch(Statements& before) {
  for (auto at = before.begin(); at != before.end(); ++at) {
    auto* pack = std::get_if<Stage>(&*at);
    if (pack == nullptr || pack->kind != Stage::Kind::pack || !can_be_async(*pack)) continue;
    if (uses_of(TileLoop{.body = {at + 1, before.end()}}).contains(pack->stores[0].buffer)) continue;
    pack->mapping.is_ahead = pack->mapping.is_async = true;
  }
}

void pipeline_loops(Statements& statements, int64_t depth, Kernel& kernel, const ProcessorTraits& traits) {
  for (Statement& statement : std::exchange(statements, {})) {
    auto* loop = std::get_if<TileLoop>(&statement);
    if (loop != nullptr) pipeline_loops(loop->body, depth + 1, kernel, traits);
    if (loop == nullptr || loop->slots == 1) {
      statements.push_back(std::move(statement));
      continue;
    }
    if (depth == 0 && has_async_copies(traits)) join_first_batch(statements);
    statements = joined(std::move(statements), Pipeline(std::move(*loop), depth, kernel, traits).build());
  }
}

}  // namespace

std::optional<PlainCopy> as_plain_copy(const Stage& pack) {
  if (pack.stores.size() != 1 || pack.stores[0].guard != always) return std::nullopt;
  PlainCopy copy{&pack.exprs[pack.stores[0].value]};
  while (copy.load->kind == Expr::Kind::apply && copy.load->fn() == Fn::select) {
    const Expr& otherwise = pack.exprs[copy.load->arguments[2]];
    if (otherwise.kind != Expr::Kind::constant || otherwise.bits != 0) return std::nullopt;
    copy.conditions.push_back(copy.load->arguments[0]);
    copy.load = &pack.exprs[copy.load->arguments[1]];
  }
  if (copy.load->kind != Expr::Kind::load) return std::nullopt;
  if (copy.load->guard() != always) copy.conditions.push_back(copy.load->guard());
  return copy;
}

void pipeline_loops(Kernel& kernel, const ProcessorTraits& traits) { pipeline_loops(kernel.body, 0, kernel, traits); }

}  // namespace tessera::detail
