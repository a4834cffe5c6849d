// Slices and updates of one window, whose start may be known only at run time. An exchange needs its boxes at compile
// time. So the possible starts are cut into a few blocks, a branch for each block fetches all that a start inside it
// could need, and the device then finds the exact place in what it got.

#include "graph/rewriter.hpp"
#include "spmd/rules.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_branches = 64;
constexpr int64_t least_bytes = 1024;  ///< Of a window that is worth a branch.
/// Likewise for a dear branch. A GPU's links move this much while it waits for the host.
constexpr int64_t least_dear_bytes = 1 << 20;

/// Blocks of this share of a tile fetch that much more than they need.
constexpr int64_t blocks_per_tile = 4;

/// How the window lies along one dimension of the table.
struct Motion {
  int64_t least = 0;      ///< The first start that it may have.
  int64_t positions = 1;  ///< How many starts it may have.
  Value start;            ///< An i64 scalar among those.
  Value fits;             ///< Whether the program's start was among them.
  int64_t grain = 1;      ///< The starts in each block.

  int64_t blocks() const { return ceil_div(positions, grain); }
  Value block() const { return (start - least) / grain; }
  Value block_start() const { return block() * grain + least; }
};

class WindowDivider {
public:
  WindowDivider(const Site& site, const Addressing& addressing, Id slices)
      : site_(site),
        tiles_(site.tiles),
        versions_(site.versions),
        addressing_(addressing),
        table_(site.shape_of_operand(0)),
        slices_(site.graph.types[slices]),
        rank_(std::ssize(table_)),
        window_(mapped(sequence(rank_), [&](int64_t d) { return addressing.window(d, slices_.shape()); })) {}

  std::optional<Tile> slice() {
    const Id table = site_.node.operands[0];
    const std::optional<Sharding> held = at_hand(table);
    if (!held || !is_worth_it()) return std::nullopt;
    const Dims crossed = crossed_dims(*held);
    if (crossed.empty() || versions_.price(table, whole_along(*held, crossed)) == 0) return std::nullopt;
    const Dims tile = held->tile_shape(table_);
    const bool has_owners =
        std::ranges::all_of(crossed, [&](int64_t d) { return contains(addressing_.indexed, d) && is_short(d, tile); });
    const Dims owners = mapped(crossed, [&](int64_t d) { return ceil_div(table_[d], tile[d]); });
    if (has_owners && product(owners) > most_branches) return std::nullopt;

    // Along the other dimensions, each device takes its part of the window first.
    find_motions();
    Dims shape = table_;
    std::map<int64_t, Value> starts;
    for (const int64_t d : other_dims(rank_, crossed)) {
      if (window_[d] == table_[d]) continue;
      shape[d] = window_[d];
      starts[d] = std::exchange(motions_[d], unmoving()).start;
    }
    const Value own = TileBuilder::window(versions_.get(table, *held), starts, held->tile_shape(shape), std::nullopt);

    const Sharding to = on_window(tiles_.regular(site_.shardings[site_.node.results[0]]));
    const Value local =
        has_owners ? from_owner({own, *held}, crossed, owners, to) : from_blocks({own, *held}, shape, crossed, to);
    return Tile{reshape(local, on_slices(to).tile_shape(slices_.shape())), on_slices(to)};
  }

  std::optional<Tile> update() {
    const Id table = site_.node.operands[0];
    const Id updates = site_.node.operands[2];
    const std::optional<Sharding> given = at_hand(updates);
    if (!given || !is_worth_it()) return std::nullopt;
    const Sharding wanted = tiles_.split(axes_of(tiles_.regular(site_.shardings[site_.node.results[0]])));
    const std::optional<Sharding> held = versions_.price(table, wanted) == 0 ? wanted : at_hand(table);
    if (!held) return std::nullopt;
    const Dims crossed = crossed_dims(*held);
    if (crossed.empty() || versions_.price(updates, on_slices(whole_along(*held, crossed))) == 0) return std::nullopt;

    find_motions();
    const Dims tile = held->tile_shape(table_);
    Dims lengths = held->tile_shape(window_);
    for (int64_t d = 0; d < rank_; ++d) motions_[d].grain = motions_[d].positions;
    for (const int64_t d : crossed) {
      set_grain(d, is_short(d, tile) ? tile[d] : ceil_div(tile[d], blocks_per_tile), crossed);
      lengths[d] = std::min(tile[d] + motions_[d].grain - 1, window_[d]);
    }
    const Sharding from = on_window(*given);
    const Tile source{reshape(versions_.get(updates, on_slices(from)), from.tile_shape(window_)), from};
    const Value fetched = by_blocks([&](const Dims& bases) {
      Tiling needs = owned_tiles(*held, table_);
      for (int64_t d = 0; d < rank_; ++d) {
        for (Span& span : needs.dims[d].spans)
          span = contains(crossed, d) ? landing_in(span.range, d, bases[d], lengths[d]) : cut(span, {0, window_[d]});
      }
      return exchange(source, window_, std::move(needs), lengths);
    });

    // What else the buffer holds falls outside the tile.
    Scatter op{.addressing = {.along = sequence(rank_)}, .overhangs = true};
    Values starts;
    for (int64_t d = 0; d < rank_; ++d) {
      if (!contains(addressing_.indexed, d) && !contains(crossed, d)) continue;
      const Motion& motion = motions_[d];
      const Value origin = tiles_.coordinate(held->axes(d), tile[d]);
      const Value first = clamp(origin - motion.block_start() - (motion.grain - 1), 0, window_[d] - lengths[d]);
      op.addressing.indexed.push_back(d);
      starts.push_back(select(motion.fits, motion.start + first - origin, -farthest_index));
    }
    Draft& draft = tiles_.builder.draft();
    const Value old = versions_.get(table, *held);
    const Region combiner = combiner_region({old}, replayed(site_.node.regions[0], draft));
    return Tile{draft.add(op, {old, stack(starts, 0), fetched}, {combiner})[0], *held};
  }

private:
  /// It takes one window, in the order of the table. In a manual region, devices might take different branches.
  bool is_worth_it() const {
    Dims moving = addressing_.along;
    std::erase(moving, -1);
    if (!std::ranges::is_sorted(moving) || product(pick(slices_.shape(), addressing_.batch)) != 1) return false;
    const Id starts = site_.node.operands[1];
    if (versions_.known_indices(starts)) return true;
    const bool is_dear = tiles_.options().has_dear_branches && !versions_.comes_from_counters(starts);
    return slices_.bytes() >= (is_dear ? least_dear_bytes : least_bytes) && tiles_.manual.empty();
  }

  std::optional<Sharding> at_hand(Id id) const {
    const std::vector<Sharding> present = versions_.at_hand(id);
    if (present.empty() || !present[0].unreduced().empty() || versions_.price(id, present[0]) > 0) return std::nullopt;
    return present[0];
  }

  /// The split dimensions of the table that the window does not cover.
  Dims crossed_dims(const Sharding& sharding) const {
    Dims dims = sequence(rank_);
    std::erase_if(dims, [&](int64_t d) { return sharding.axes(d).empty() || window_[d] == table_[d]; });
    return dims;
  }

  /// Whether the window mostly lies in one tile.
  bool is_short(int64_t dim, const Dims& tile) const { return window_[dim] <= ceil_div(tile[dim], 2); }

  Sharding whole_along(const Sharding& sharding, const Dims& dims) const {
    std::vector<Axes> axes = axes_of(sharding);
    for (const int64_t d : dims) axes[d].clear();
    return tiles_.split(axes);
  }

  /// The window has the table's dimensions, and the slices may lack or add some of extent 1.
  Sharding on_window(const Sharding& of_slices) const {
    return tiles_.split(mapped(addressing_.along, [&](int64_t dim) { return dim < 0 ? Axes{} : of_slices.axes(dim); }));
  }
  Sharding on_slices(const Sharding& of_window) const {
    std::vector<Axes> axes(slices_.rank());
    for (int64_t d = 0; d < rank_; ++d) {
      if (addressing_.along[d] >= 0) axes[addressing_.along[d]] = of_window.axes(d);
    }
    return tiles_.split(axes);
  }

  Motion unmoving() const { return {.start = tiles_.builder.full(i64, 0), .fits = tiles_.builder.full(i1, true)}; }

  void find_motions() {
    const Id indices = site_.node.operands[1];
    const std::optional<Dims> known = versions_.known_indices(indices);
    const Sharding everywhere = Sharding::replicated(tiles_.mesh, site_.graph.types[indices].rank());
    const Value entries = reshape(as_index(versions_.get(indices, everywhere)), {-1});
    motions_.assign(rank_, unmoving());
    for (int64_t n = 0; n < std::ssize(addressing_.indexed); ++n) {
      const int64_t dim = addressing_.indexed[n];
      const int64_t last = table_[dim] - window_[dim];
      const Value given = known ? tiles_.builder.full(i64, (*known)[n]) : slab_at(entries, 0, n);
      Motion& motion = motions_[dim];
      motion.start = clamp(given, 0, last);
      motion.fits = equal(motion.start, given);
      if (known) motion.least = std::clamp<int64_t>((*known)[n], 0, last);
      else motion.positions = last + 1;
    }
  }

  /// The `crossed` dimensions share the branches.
  void set_grain(int64_t dim, int64_t wanted, const Dims& crossed) {
    const auto share =
        static_cast<int64_t>(std::lround(std::pow(most_branches, 1.0 / static_cast<double>(crossed.size()))));
    Motion& motion = motions_[dim];
    motion.grain = std::min(std::max(wanted, ceil_div(motion.positions, share)), motion.positions);
  }

  /// Runs the branch that `index` numbers among those of `counts`, or past them the one `otherwise`.
  Value choose(const Value& index, const Dims& counts, const std::function<Value(const Dims&)>& branch,
               const Branch& otherwise = {}) const {
    std::vector<Branch> branches;
    for_each_index(counts,
                   [&](const Dims& choice) { branches.emplace_back([&, choice] { return Values{branch(choice)}; }); });
    if (otherwise) branches.push_back(otherwise);
    return branches.size() == 1 ? branches[0]()[0] : switch_case(convert(index, i32), branches)[0];
  }

  /// Calls `branch` with the first start of the window's block along each dimension.
  Value by_blocks(const std::function<Value(const Dims&)>& branch) const {
    Value index = tiles_.builder.full(i64, 0);
    for (const Motion& motion : motions_) index = index * motion.blocks() + motion.block();
    return choose(index, mapped(motions_, &Motion::blocks), [&](const Dims& blocks) {
      return branch(
          mapped(sequence(rank_), [&](int64_t d) { return motions_[d].least + blocks[d] * motions_[d].grain; }));
    });
  }

  static Span cut(const Span& span, Interval within) {
    const Interval range = intersect(span.range, within);
    return {span.origin, range, range};
  }

  /// The part of the window that lands in `tile` for some start in the block at `base`, in a buffer of `length`.
  Span landing_in(Interval tile, int64_t dim, int64_t base, int64_t length) const {
    if (tile.size() == 0) return {};
    const int64_t first = tile.begin - base - (motions_[dim].grain - 1);
    const Span span{std::clamp<int64_t>(first, 0, window_[dim] - length), {first, tile.end - base}};
    return cut(span, {0, window_[dim]});
  }

  Value exchange(const Tile& source, const Dims& shape, Tiling needs, const Dims& lengths) const {
    const Exchange round{.from = held_tiles(source.sharding, shape),
                         .to = std::move(needs),
                         .maps = std::vector<DimMap>(rank_),
                         .pinned = tiles_.manual};
    return tiles_.communicate({{"window", round, source_slot(), target_slot()}}, {source.local},
                              source.local.type().with_shape(lengths));
  }

  /// Each device fetches its tile of the window, and a block's worth beyond it.
  Value from_blocks(const Tile& source, const Dims& shape, const Dims& crossed, const Sharding& to) {
    const Dims tile = to.tile_shape(window_);
    Dims lengths = tile;
    std::map<int64_t, Value> starts;
    for (const int64_t d : crossed) {
      set_grain(d, ceil_div(tile[d], blocks_per_tile), crossed);
      lengths[d] += motions_[d].grain - 1;
      if (motions_[d].grain > 1) starts[d] = motions_[d].start - motions_[d].block_start();
    }
    const Value fetched = by_blocks([&](const Dims& bases) {
      Tiling needs = owned_tiles(to, window_);
      for (const int64_t d : crossed) {
        for (Span& span : needs.dims[d].spans) {
          if (span.range.size() == 0) continue;
          const Interval reach{span.range.begin + bases[d], span.range.end + bases[d] + motions_[d].grain - 1};
          span = cut({reach.begin, reach}, {0, shape[d]});
        }
      }
      return exchange(source, shape, std::move(needs), lengths);
    });
    return TileBuilder::window(fetched, starts, tile, std::nullopt);
  }

  /// Each device takes what it has of the window, and the one that has it all sends it. If none has, the parts are
  /// summed, with -0 for what a device lacks.
  Value from_owner(const Tile& source, const Dims& crossed, const Dims& owners, const Sharding& to) const {
    std::map<int64_t, Value> starts;
    Dims lengths = source.local.shape();
    Axes holders;
    Value owner = tiles_.builder.full(i64, 0);
    Value straddles = tiles_.builder.full(i1, false);
    for (std::size_t n = 0; n < crossed.size(); ++n) {
      const int64_t d = crossed[n];
      const int64_t tile = std::exchange(lengths[d], window_[d]);
      const Value& start = motions_[d].start;
      starts[d] = start - tiles_.coordinate(source.sharding.axes(d), tile);
      holders = joined(std::move(holders), source.sharding.axes(d));
      owner = owner * owners[n] + start / tile;
      straddles = straddles | (start % tile + window_[d] > tile);
    }
    const Value part =
        TileBuilder::window(source.local, starts, lengths, neutral_part(Reduction::sum, slices_.dtype()));

    const auto from_one = [&](const Dims& coordinates) {
      Sharding only = source.sharding;
      for (std::size_t n = 0; n < crossed.size(); ++n) {
        const int64_t d = crossed[n];
        const auto offset = [&](int64_t tile) { return tile <= coordinates[n] ? 0 : window_[d]; };
        only = only.with_offsets(d, mapped(sequence(parts(only.axes(d))), offset));
      }
      return exchange({part, only}, window_, owned_tiles(to, window_), to.tile_shape(window_));
    };
    const Branch from_all = [&] {
      const Sharding partial = tiles_.split(axes_of(whole_along(source.sharding, crossed)), holders);
      return Values{tiles_.reshard({part, partial}, window_, to)};
    };
    if (product(pick(window_, crossed)) == 1) return choose(owner, owners, from_one);
    return choose(select(straddles, -1, owner), owners, from_one, from_all);
  }

  const Site& site_;
  TileBuilder& tiles_;
  Versions& versions_;
  const Addressing& addressing_;
  const Dims& table_;
  const TensorType& slices_;
  int64_t rank_;
  Dims window_;
  std::vector<Motion> motions_;  ///< For each dimension of the table.
};

}  // namespace

std::optional<Tile> divide_window(const Site& site) {
  const Node& node = site.node;
  if (const auto* op = node.as<Gather>()) return WindowDivider(site, op->addressing, node.results[0]).slice();
  if (const auto* op = node.as<Scatter>(); op != nullptr && node.results.size() == 1)
    return WindowDivider(site, op->addressing, node.operands[2]).update();
  return std::nullopt;
}

}  // namespace tessera::detail
