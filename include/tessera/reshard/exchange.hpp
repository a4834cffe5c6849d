#pragma once

#include <tessera/reshard/tiling.hpp>

namespace tessera::detail {

/// Index `i` of a destination is index `(i * stride + offset) / divisor` of the source.
struct DimMap {
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t divisor = 1;
  bool periodic = false;
  bool operator==(const DimMap&) const = default;
};

/// Gives every device the box that it needs, from the devices that hold it. All data between devices moves this way.
struct Exchange {
  Tiling from;
  Tiling to;
  std::vector<DimMap> maps;
  Axes pinned;   ///< Devices along these hold different data, so nothing travels along them.
  Axes reduced;  ///< Of the source: receivers combine what all devices along these hold, in order.
  Axes fresh;    ///< Of the destination: one device along these gets each element, and the others the identity.
  Reduction reduction = Reduction::sum;
  std::optional<Bits> fill{};  ///< For indices that the maps send outside the source. Without it they are left alone.
  Bits identity = 0;

  bool operator==(const Exchange&) const = default;
};

/// Equally spaced indices along one dimension of a buffer.
struct Run {
  int64_t start = 0;
  int64_t step = 1;
  bool operator==(const Run&) const = default;
};

/// The part of one dimension of a destination that comes from one tile of the source.
struct Segment {
  static constexpr int64_t outside = -1;
  int64_t tile = outside;
  int64_t count = 0;
  Run to;                         ///< In the receiver's buffer.
  Run from{};                     ///< In the sender's buffer.
  std::optional<int64_t> held{};  ///< Where it starts in the receiver's own source buffer, if it is there.
};

/// Cuts what `need` covers into segments. `own` is the receiver's tile of the source, if it has one.
inline std::vector<Segment> segments(const Span& need, const DimMap& map, const DimTiling& source, const Span* own) {
  std::vector<Segment> found;
  const int64_t extent = source.spans.back().range.end;
  const int64_t period = map.divisor / std::gcd(map.stride, map.divisor);
  const int64_t step = map.stride * period / map.divisor;
  for (int64_t first = need.range.begin; first < std::min(need.range.end, need.range.begin + period); ++first) {
    const int64_t total = ceil_div(need.range.end - first, period);
    const int64_t numerator = first * map.stride + map.offset;
    if (numerator % map.divisor != 0 || extent == 0) {
      found.push_back({.count = total, .to = {first - need.origin, period}});
      continue;
    }
    for (int64_t done = 0; done < total;) {
      const int64_t unwrapped = numerator / map.divisor + done * step;
      const int64_t at = map.periodic ? floor_mod(unwrapped, extent) : unwrapped;
      Segment segment{.count = total - done, .to = {first + done * period - need.origin, period}};
      const auto stop_at = [&](int64_t from, int64_t edge) {
        if (step > 0 && from < edge) segment.count = std::min(segment.count, ceil_div(edge - from, step));
        if (step < 0 && from >= edge) segment.count = std::min(segment.count, (from - edge) / -step + 1);
      };
      Interval inside{0, extent};
      if (inside.contains(at)) {
        const auto tile = std::partition_point(source.spans.begin(), source.spans.end(),
                                               [&](const Span& span) { return span.range.end <= at; });
        inside = tile->range;
        segment.tile = tile - source.spans.begin();
        segment.from = {at - tile->origin, step};
      }
      stop_at(at, inside.begin);
      stop_at(at, inside.end);
      for (const int64_t index : {unwrapped, at}) {
        if (own == nullptr || segment.tile == Segment::outside || segment.held) break;
        stop_at(index, own->held.begin);
        stop_at(index, own->held.end);
        if (own->held.contains(index)) segment.held = index - own->origin;
      }
      done += segment.count;
      found.push_back(segment);
    }
  }
  return found;
}

/// One strided block that a device receives.
struct Piece {
  Dims senders;  ///< Several are combined in order. With none, the block is set to `fill`.
  Dims counts;
  std::vector<Run> to;
  std::vector<Run> from;
  Bits fill = 0;
};

/// The host of each device.
struct Hosts {
  int64_t devices_per_host = limits::devices;
  int64_t of(int64_t device) const { return device / devices_per_host; }
};

/// Of the replicas of the source at `position`, the one that sends to `receiver`: itself if it can, else one on its
/// host. Receivers in a row of the mesh get different ones, so that replicas share the work; but
/// those on a host with no replica get the same, so that one of them can fetch for all.
inline int64_t choose_sender(const Mesh& mesh, int64_t position, const Axes& replicas, int64_t receiver, Hosts hosts) {
  const auto own = mesh.position(receiver);
  if (own && *own - position_of(replicas, coordinate(replicas, *own)) == position) return receiver;
  const auto replica = [&](int64_t index) { return mesh.device(position + position_of(replicas, index)); };
  Dims near;
  for (int64_t index = 0; hosts.devices_per_host < limits::devices && index < parts(replicas); ++index) {
    if (hosts.of(replica(index)) == hosts.of(receiver)) near.push_back(replica(index));
  }
  const int64_t choices = near.empty() ? parts(replicas) : std::ssize(near);
  int64_t digit_sum = 0;
  const bool far = near.empty() && hosts.devices_per_host < limits::devices;
  for (int64_t rest = far ? hosts.of(receiver) : receiver; choices > 1 && rest > 0; rest /= choices)
    digit_sum += rest % choices;
  return near.empty() ? replica(digit_sum % choices) : near[digit_sum % choices];
}

/// What `receiver` gets in `exchange`. No two pieces overlap.
inline std::vector<Piece> expand(const Exchange& exchange, int64_t receiver, Hosts hosts = {}) {
  const Tiling& from = exchange.from;
  const auto position = exchange.to.mesh.position(receiver);
  if (!position) return {};
  const auto own = from.mesh.position(receiver);
  std::vector<std::vector<Segment>> cuts;
  cuts.reserve(from.dims.size());
  for (std::size_t d = 0; d < from.dims.size(); ++d)
    cuts.push_back(
        segments(exchange.to.span(d, *position), exchange.maps[d], from.dims[d], own ? &from.span(d, *own) : nullptr));
  const Axes replicas = spare_axes(from.mesh, joined(joined(from.used_axes(), exchange.pinned), exchange.reduced));

  std::vector<Piece> pieces;
  for_each_index(mapped(cuts, [](const auto& cut) { return std::ssize(cut); }), [&](const Dims& choice) {
    Piece piece;
    int64_t holder = position_of(exchange.pinned, coordinate(exchange.pinned, *position));
    bool outside = false;
    bool held = own && exchange.reduced.empty();
    for (std::size_t d = 0; d < cuts.size(); ++d) {
      const Segment& segment = cuts[d][choice[d]];
      piece.counts.push_back(segment.count);
      piece.to.push_back(segment.to);
      piece.from.push_back(segment.from);
      outside = outside || segment.tile == Segment::outside;
      held = held && segment.held;
      if (!outside) holder += position_of(from.dims[d].axes, segment.tile);
    }
    if (outside) {
      if (!exchange.fill) return;
      piece.fill = *exchange.fill;
    } else if (coordinate(exchange.fresh, holder) != coordinate(exchange.fresh, *position)) {
      piece.fill = exchange.identity;
    } else if (held) {
      piece.senders = {receiver};
      for (std::size_t d = 0; d < cuts.size(); ++d) piece.from[d].start = cuts[d][choice[d]].held.value_or(0);
    } else {
      for (int64_t part = 0; part < parts(exchange.reduced); ++part)
        piece.senders.push_back(
            choose_sender(from.mesh, holder + position_of(exchange.reduced, part), replicas, receiver, hosts));
    }
    pieces.push_back(std::move(piece));
  });
  return pieces;
}

}  // namespace tessera::detail
