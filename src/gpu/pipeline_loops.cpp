// A loop that fetches `ahead` trips early becomes
//
//   for each of the first `ahead` trips: fetch into its slot
//   for each trip
//     await its fetch, and sync
//     fetch for the trip that is `ahead` later, into a slot that the sync has freed
//     the rest, on the trip's own slot
//   await all, and sync

#include "gpu/passes.hpp"
#include "kernel/rewrite.hpp"
#include "kernel/substitute.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t least_async_bytes = 4;
/// With so many slots, one can be left to a `wgmma` that runs on into the next trip.
constexpr int64_t least_slots_for_lag = 4;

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

class Pipeline {
public:
  Pipeline(TileLoop loop, int64_t depth, Kernel& kernel, const ProcessorTraits& traits)
      : loop_(std::move(loop)),
        depth_(depth),
        slots_(std::exchange(loop_.slots, 1)),
        ahead_(slots_ - 1),
        fetches_(loop_.body.begin(), loop_.body.begin() + loop_.fetches),
        rest_(loop_.body.begin() + loop_.fetches, loop_.body.end()) {
    const bool has_async_copies = traits.matrix_unit == MatrixUnit::mma || traits.matrix_unit == MatrixUnit::wgmma;
    for_each_stage(fetches_, [&](Stage& pack) {
      pack.mapping.is_ahead = true;
      pack.mapping.is_async = has_async_copies && can_be_async(pack);
      const KernelBuffer& tile = kernel.buffers[pack.stores[0].buffer];
      sizes_[pack.stores[0].buffer] = round_up(tile.elements, elements_in(tile.dtype, word_bytes));
    });
    for (const auto& [buffer, size] : sizes_) {
      kernel.buffers[buffer].elements = size * slots_;
      filled_.push_back(buffer);
    }
    auto* product = rest_.size() == 1 ? std::get_if<Stage>(rest_.data()) : nullptr;
    if (product != nullptr && product->mapping.unit == MatrixUnit::wgmma && slots_ >= least_slots_for_lag) {
      product->mapping.is_async = true;
      --ahead_;
    }
  }

  Statements build() const {
    const auto first_trips = [&](ExprBuilder& builder) {
      return bound(loop_.first, builder) + builder.trip(depth_, ahead_);
    };
    const TileLoop start{.extent = ahead_, .carried = filled_, .body = {Await{ahead_}, fetch(fetches_, first_trips)}};

    // What the threads compute themselves comes last, when the matrix unit has work.
    Statements copies;
    Statements computed;
    for (const Statement& statement : fetches_) {
      const bool is_async =
          any_stage(std::span(&statement, 1), [](const Stage& pack) { return pack.mapping.is_async; });
      (is_async ? copies : computed).push_back(statement);
    }
    const auto present = [&](ExprBuilder& builder) { return builder.trip(depth_, loop_.extent); };
    const auto later = [&](ExprBuilder& builder) { return present(builder) + ahead_; };
    TileLoop steady = loop_;
    steady.carried = joined(without(steady.carried, filled_), filled_);
    steady.body = {Await{ahead_ - 1}, Sync{}};
    if (!copies.empty()) steady.body.emplace_back(fetch(copies, later));
    steady.body = joined(std::move(steady.body), at_trip(rest_, present));
    if (!computed.empty()) steady.body.emplace_back(fetch(computed, later));
    return {start, steady, Await{}, Sync{}};
  }

private:
  using Trip = std::function<Affine(ExprBuilder&)>;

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
  Statements fetches_;
  Statements rest_;
  std::map<int64_t, int64_t> sizes_;  ///< Of a slot, for each tile that is fetched.
  Dims filled_;                       ///< Those tiles.
};

void pipeline_loops(Statements& statements, int64_t depth, Kernel& kernel, const ProcessorTraits& traits) {
  for (Statement& statement : std::exchange(statements, {})) {
    auto* loop = std::get_if<TileLoop>(&statement);
    if (loop != nullptr) pipeline_loops(loop->body, depth + 1, kernel, traits);
    if (loop == nullptr || loop->slots == 1) statements.push_back(std::move(statement));
    else statements = joined(std::move(statements), Pipeline(std::move(*loop), depth, kernel, traits).build());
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
