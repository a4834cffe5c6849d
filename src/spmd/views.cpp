// The tile of a view: from what the device has of the source, or else from just the elements that the tile reads.

#include <tessera/core/codec.hpp>

#include "spmd/versions.hpp"

namespace tessera::detail {

/// What each device reads of a source, and how the view then reads that.
struct Versions::Footprint {
  Tiling needs;
  std::vector<DimMap> maps;
  Dims shape;
  /// For each dimension, its start relative to the device's own tile of the source, if that is the same on all.
  std::vector<std::optional<int64_t>> shifts;
};

namespace {

bool is_split(const DimRead& read, const Sharding& sharding) {
  return std::any_of(read.terms.begin(), read.terms.end(),
                     [&](DimRead::Term term) { return !sharding.axes(term.dim).empty(); });
}

/// Whether it skips elements, so that fetching the whole range would move too much.
bool is_strided(const DimRead& read) {
  return read.terms.size() == 1 && (read.terms[0].scale != 1 || read.divisor != 1);
}

/// The same read of a buffer that starts with the first element that a tile of `shape` reads, before any division.
DimRead from_start(DimRead read, const Dims& shape) {
  read.offset -= read.range(shape).begin;
  read.divisor = 1;
  return read;
}

/// What each device reads along one dimension, before any division, if the offset may be up to `spread` higher.
DimTiling reach(const DimRead& read, int64_t spread, const Dims& shape, const Sharding& sharding) {
  const Dims tile = sharding.tile_shape(shape);
  DimTiling tiling;
  for (const DimRead::Term term : read.terms) tiling.axes = joined(tiling.axes, sharding.axes(term.dim));
  for_each_index(
      mapped(read.terms, [&](DimRead::Term term) { return parts(sharding.axes(term.dim)); }), [&](const Dims& index) {
        DimRead moved = read;
        Dims valid = tile;
        bool empty = false;
        for (std::size_t n = 0; n < index.size(); ++n) {
          const auto [dim, scale] = read.terms[n];
          moved.offset += scale * index[n] * tile[dim];
          valid[dim] = sharding.dims()[dim].tile(shape[dim], index[n]).size();
          empty = empty || valid[dim] == 0;
        }
        const int64_t origin = moved.range(tile).begin;
        const Interval range =
            empty ? Interval{origin, origin} : Interval{moved.range(valid).begin, moved.range(valid).end + spread};
        tiling.spans.push_back({origin, range, range});
      });
  return tiling;
}

}  // namespace

void Versions::group_siblings(const Node& node, std::vector<std::shared_ptr<Siblings>>& groups) {
  constexpr int64_t widest_spread = 16;
  constexpr std::size_t most_tried = 8;
  const View& view = *node.as<View>();
  const std::optional<Bits> fill =
      view.map.may_miss(type(node.operands[0]).shape()) ? std::optional(view.fill) : std::nullopt;
  for (std::size_t n = groups.size(); n-- > 0 && n + most_tried >= groups.size();) {
    Siblings both = *groups[n];
    bool fits = both.first.shape == view.map.shape && (!fill || !both.fill || fill == both.fill);
    for (std::size_t d = 0; fits && d < both.spread.size(); ++d) {
      const DimRead& read = view.map.reads[d];
      DimRead& first = both.first.reads[d];
      const int64_t highest = std::max(first.offset + both.spread[d], read.offset);
      first.offset = std::min(first.offset, read.offset);
      both.spread[d] = highest - first.offset;
      const int64_t allowed = is_strided(read) ? 0 : std::min(widest_spread, read.range(view.map.shape).size() / 2);
      fits = read.terms == first.terms && read.divisor == first.divisor && both.spread[d] <= allowed;
    }
    if (!fits) continue;
    *groups[n] = {both.first, both.spread, fill ? fill : both.fill};
    siblings_[node.results[0]] = groups[n];
    return;
  }
  siblings_[node.results[0]] =
      groups.emplace_back(std::make_shared<Siblings>(Siblings{view.map, Dims(view.map.reads.size()), fill}));
}

/// Split like the view along the dimensions that it reads as they are, and whole along the others.
Sharding Versions::source_sharding(const Node& node, const Sharding& sharding) const {
  const IndexMap& map = node.as<View>()->map;
  const Dims& source = type(node.operands[0]).shape();
  std::vector<Axes> axes(source.size());
  for (std::size_t d = 0; d < source.size(); ++d) {
    if (map.reads[d].is_plain(map.shape, source[d])) axes[d] = sharding.axes(map.reads[d].terms[0].dim);
  }
  return tiles_.split(axes, sharding.unreduced(), sharding.reduction());
}

Value Versions::view(const Node& node, const Sharding& sharding) {
  const Id source = node.operands[0];
  const IndexMap& map = node.as<View>()->map;
  const Sharding own = source_sharding(node, sharding);
  if (price(source, own) == 0 || !sharding.unreduced().empty()) return view_of_own(node, sharding);
  const Sharding present = at_hand(source).at(0);
  for (int64_t d = 0; d < present.rank(); ++d) {
    const DimRead& read = map.reads[d];
    const int64_t extent = type(source).extent(d);
    if (read.is_plain(map.shape, extent) || extent == 1) continue;
    if (!present.axes(d).empty() || is_split(read, sharding) || is_strided(read) ||
        read.range(map.shape).size() < extent)
      return view_of_fetched(node, sharding);
  }
  return view_of_own(node, sharding);
}

Value Versions::view_of_own(const Node& node, const Sharding& sharding) {
  View op = *node.as<View>();
  const Dims& source = type(node.operands[0]).shape();
  const Dims tile = sharding.tile_shape(op.map.shape);
  Value x = get(node.operands[0], source_sharding(node, sharding));
  View dilation{IndexMap::identity(x.shape()), op.fill};
  std::map<int64_t, Value> starts;
  Dims window = x.shape();
  for (int64_t d = 0; d < x.rank(); ++d) {
    DimRead& read = op.map.reads[d];
    if (read.is_plain(op.map.shape, source[d]) || !is_split(read, sharding)) continue;
    dilation.map.reads[d].divisor = read.divisor;
    dilation.map.shape[d] *= read.divisor;
    starts[d] = tiles_.builder.full(i64, read.range(tile).begin);
    for (const auto& [dim, scale] : read.terms)
      starts[d] = starts[d] + tiles_.coordinate(sharding.axes(dim), scale * tile[dim]);
    window[d] = read.range(tile).size();
    read = from_start(read, tile);
  }
  if (!starts.empty()) x = TileBuilder::window(emit(dilation, {x}), starts, window, op.fill);
  op.map.shape = tile;
  return emit(op, {x});
}

Value Versions::view_of_fetched(const Node& node, const Sharding& sharding) {
  const Id id = node.operands[0];
  const Dims& extents = type(id).shape();
  const Siblings& siblings = *siblings_.at(node.results[0]);
  View op = *node.as<View>();
  const Dims tile = sharding.tile_shape(op.map.shape);
  const Dims dims = op.factors(graph_.signature(node)).tensors[0];
  const Tile source = reduced(
      id, tiles_.split(mapped(dims, [&](int64_t dim) { return dim == Factors::none ? Axes{} : sharding.axes(dim); })));
  const Dims source_tile = source.sharding.tile_shape(extents);

  Footprint footprint{.needs = {.mesh = tiles_.mesh}};
  for (std::size_t d = 0; d < extents.size(); ++d) {
    const DimRead& first = siblings.first.reads[d];
    DimRead& read = op.map.reads[d];
    DimMap map{.divisor = first.divisor};
    DimTiling need;
    int64_t length = first.range(tile).size() + siblings.spread[d];
    if (is_strided(read)) {
      const auto [dim, scale] = read.terms[0];
      map = {scale, read.offset, read.divisor};
      read = {{{dim, 1}}};
      need = reach(read, 0, op.map.shape, sharding);
      length = tile[dim];
    } else if (is_split(read, sharding) || read.divisor != 1) {
      need = reach(first, siblings.spread[d], op.map.shape, sharding);
      read = {read.terms, from_start(first, tile).offset + read.offset - first.offset};
    } else {
      // What lies outside the source is left to the view itself.
      const Interval range = intersect({first.range(tile).begin, first.range(tile).begin + length}, {0, extents[d]});
      need.spans = {{range.begin, range, range}};
      read.offset -= range.begin;
      length = range.size();
    }
    bool in_step = map == DimMap{} && merged(need.axes) == source.sharding.axes(static_cast<int64_t>(d));
    for (int64_t n = 1; n < std::ssize(need.spans); ++n)
      in_step = in_step && need.spans[n].origin - need.spans[0].origin == n * source_tile[d];
    const bool inside = need.spans[0].origin == 0 && length == source_tile[d] && !siblings.fill;
    const bool plain = first.is_plain(siblings.first.shape, extents[d]) && siblings.spread[d] == 0;
    in_step = in_step && (inside || plain || source_tile[d] * std::ssize(need.spans) == extents[d]);
    footprint.shifts.push_back(in_step ? std::optional(need.spans[0].origin) : std::nullopt);
    footprint.needs.dims.push_back(std::move(need));
    footprint.maps.push_back(map);
    footprint.shape.push_back(length);
  }
  Value& fetched = fetched_[formatted("{} {}", fmt::ptr(&siblings), encoded(axes_of(sharding), tiles_.manual))];
  if (fetched.id() < 0 || !tiles_.builder.draft().in_scope(fetched.id()))
    fetched = hoisted(source.local, [&] { return fetch(source, extents, footprint, siblings.fill); });
  op.map.shape = tile;
  return emit(op, {fetched});
}

/// If every device's footprint lies alike around its own tile, only the halos travel, each into a buffer of its own,
/// and kernels read the tile in place. Halos that no view reads, such as the corners of a star, are dropped later.
Value Versions::fetch(const Tile& source, const Dims& shape, const Footprint& footprint, std::optional<Bits> fill) {
  const Value& own = source.local;
  const auto exchange = [&](const Tiling& needs, const Dims& sizes, const char* label) {
    const Exchange round{.from = held_tiles(source.sharding, shape),
                         .to = needs,
                         .maps = footprint.maps,
                         .pinned = tiles_.manual,
                         .fill = fill};
    return tiles_.communicate({{label, round, source_slot(), target_slot()}}, {own}, own.type().with_shape(sizes));
  };
  if (contains(footprint.shifts, std::nullopt) || !source.sharding.equivalent(tiles_.regular(source.sharding)))
    return exchange(footprint.needs, footprint.shape, "exchange");

  const Box whole = Box::at(mapped(footprint.shifts, [](std::optional<int64_t> shift) { return shift.value_or(0); }),
                            footprint.shape);
  const std::function<Value(Box, int64_t)> assemble = [&](Box block, int64_t dim) {
    if (dim < own.rank()) {
      const Interval all = whole.dims[dim];
      Values pieces;
      for (const Interval side :
           {Interval{all.begin, 0}, Interval{0, own.extent(dim)}, Interval{own.extent(dim), all.end}}) {
        block.dims[dim] = intersect(all, side);
        if (block.dims[dim].size() > 0) pieces.push_back(assemble(block, dim + 1));
      }
      return concatenate(pieces, dim);
    }
    if (intersect(block, Box::of(own.shape())) == block)
      return slice(own, block.origin(), mapped(block.dims, &Interval::end));
    Tiling needs = footprint.needs;
    for (int64_t d = 0; d < own.rank(); ++d) {
      for (Span& span : needs.dims[d].spans) {
        span.origin += block.dims[d].begin - whole.dims[d].begin;
        span.range = span.held = intersect(span.range, {span.origin, span.origin + block.dims[d].size()});
      }
    }
    return exchange(needs, block.shape(), "halo");
  };
  return whole.volume() == 0 ? tiles_.builder.full(own.type().with_shape(footprint.shape), 0) : assemble(whole, 0);
}

}  // namespace tessera::detail
