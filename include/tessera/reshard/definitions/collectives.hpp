#pragma once

// The search for a short chain of group collectives, after Rink et al., "Memory-efficient array redistribution
// through portable collective communication" (arXiv 2112.01075).

#include <range/v3/view/cartesian_product.hpp>
#include <range/v3/view/indices.hpp>

#include <queue>

#include <tessera/reshard/route.hpp>

namespace tessera::detail {

/// A* over the ways to place the atoms of a mesh, its indivisible sub-axes, on an array's dimensions.
class CollectiveSearch {
public:
  /// Both shardings are on the same devices, in regular tiles, and agree on unreduced axes.
  CollectiveSearch(Dims shape, const Sharding& from, const Sharding& to, const Axes& manual)
      : shape_(std::move(shape)),
        from_(from),
        to_(to),
        limit_(std::max(product(from.tile_shape(shape_)), product(to.tile_shape(shape_)))) {
    const Axes used = joined(from.used_axes(), to.used_axes());
    const Axes named = mapped(from.mesh().axes(), [&](const MeshAxis& axis) { return from.mesh().axis(axis.name); });
    atoms_ = refined(refined(spare_axes(from.mesh(), joined(manual, from.unreduced())), used), named);
    if (Axes primes = prime_parts(atoms_); primes.size() <= most_prime_atoms) atoms_ = std::move(primes);
  }

  /// The waypoints after the source. Where no chain exists or the search gives up, one direct exchange.
  std::vector<Waypoint> run() {
    const auto start = placement(from_);
    const auto goal = placement(to_);
    if (!start || !goal || atoms_.size() > most_atoms || *start == *goal) return {{to_, "exchange"}};
    goal_ = *goal;
    reach(*start, *start, Kind::slice, 0);
    for (int expanded = 0; !open_.empty() && expanded < most_expansions; ++expanded) {
      const auto [estimate, state] = open_.top();
      open_.pop();
      if (state == goal_) return route(*start);
      if (Visit& visit = visits_.at(state); !std::exchange(visit.closed, true)) expand(state, visit.cost);
    }
    return {{to_, "exchange"}};
  }

private:
  static constexpr std::size_t most_prime_atoms = 5;
  static constexpr std::size_t most_atoms = 6;
  static constexpr int most_expansions = 1500;

  /// For each dimension its atoms from major to minor, each as one character.
  using State = std::vector<std::string>;
  enum class Kind : std::uint8_t { slice, all_gather, all_to_all, permute };
  struct Visit {
    double cost;
    State previous;
    Kind kind;
    bool closed = false;
  };

  static Axes prime_parts(const Axes& axes) {
    Axes primes;
    for (Axis axis : axes) {
      for (int64_t prime = 2; axis.size > 1; ++prime) {
        for (; axis.size % prime == 0; axis.size /= prime) primes.push_back({axis.stride * axis.size / prime, prime});
      }
    }
    return primes;
  }

  Axes axes_of(const std::string& atoms) const {
    return mapped(atoms, [&](char atom) { return atoms_[atom]; });
  }

  int64_t size_of(const std::string& atoms) const {
    int64_t size = 1;
    for (const char atom : atoms) size *= atoms_[atom].size;
    return size;
  }

  int64_t tile(const State& state) const {
    int64_t elements = 1;
    for (std::size_t d = 0; d < state.size(); ++d) elements *= ceil_div(shape_[d], size_of(state[d]));
    return elements;
  }

  std::optional<State> placement(const Sharding& sharding) const {
    State state(shape_.size());
    for (std::size_t d = 0; d < state.size(); ++d) {
      for (const Axis part : refined(sharding.dims()[d].axes, atoms_)) {
        if (!contains(atoms_, part)) return std::nullopt;
        state[d] += static_cast<char>(index_of(atoms_, part));
      }
    }
    return state;
  }

  /// The elements that the average device holds under `to` and not under `from`, if tiles are even.
  double lacking(const State& from, const State& to) const {
    // A device keeps data only where atoms in the same place read the same, which ties them into classes.
    std::array<char, most_atoms> leader{};
    std::iota(leader.begin(), leader.end(), 0);
    const auto find = [&](char atom) {
      while (leader[atom] != atom) atom = leader[atom];
      return atom;
    };
    double kept = 1;
    for (std::size_t d = 0; d < from.size(); ++d) {
      std::size_t n = 0;
      for (; n < std::min(from[d].size(), to[d].size()) && atoms_[from[d][n]].size == atoms_[to[d][n]].size; ++n) {
        if (find(from[d][n]) == find(to[d][n])) continue;
        leader[find(from[d][n])] = find(to[d][n]);
        kept /= static_cast<double>(atoms_[from[d][n]].size);
      }
      kept /= static_cast<double>(size_of(from[d].substr(n)));
    }
    return static_cast<double>(tile(to)) * (1 - kept);
  }

  void reach(const State& state, const State& previous, Kind kind, double cost) {
    if (tile(state) > limit_) return;
    // Each step counts for a little, so that the shortest of equal chains wins.
    cost += (kind == Kind::slice ? 0 : lacking(previous, state)) + 1e-3 * static_cast<double>(limit_);
    const auto [visit, added] = visits_.try_emplace(state, Visit{cost, previous, kind});
    if (!added && (visit->second.closed || visit->second.cost <= cost)) return;
    visit->second = {cost, previous, kind};
    open_.emplace(cost + lacking(state, goal_), state);
  }

  /// Calls `done` with every way to append `atoms` to the dimensions that `allowed` marks.
  template <class Done>
  static void distribute(State& state, const std::string& atoms, const Dims& allowed, const Done& done) {
    if (atoms.empty()) return done();
    if (allowed.empty()) return;
    distribute(state, atoms, Dims(allowed.begin() + 1, allowed.end()), done);
    for (std::size_t n = 0; n < atoms.size(); ++n) {
      state[allowed[0]] += atoms[n];
      distribute(state, std::string(atoms).erase(n, 1), allowed, done);
      state[allowed[0]].pop_back();
    }
  }

  void expand(const State& state, double cost) {
    const std::string used = std::accumulate(state.begin(), state.end(), std::string{});
    for (const auto& [atom, dim] : ranges::views::cartesian_product(ranges::views::indices(atoms_.size()),
                                                                    ranges::views::indices(state.size()))) {
      if (contains(used, static_cast<char>(atom))) continue;
      State next = state;
      next[dim] += static_cast<char>(atom);
      reach(next, state, Kind::slice, cost);
    }
    for_each_index(mapped(state, [](const std::string& atoms) { return std::ssize(atoms) + 1; }),
                   [&](const Dims& popped) {
                     State next = state;
                     std::string group;
                     Dims untouched;
                     for (int64_t d = 0; d < std::ssize(state); ++d) {
                       group += state[d].substr(state[d].size() - popped[d]);
                       next[d].resize(state[d].size() - popped[d]);
                       if (popped[d] == 0 && shape_[d] > 1) untouched.push_back(d);
                     }
                     if (group.empty()) return;
                     reach(next, state, Kind::all_gather, cost);
                     distribute(next, group, untouched, [&] { reach(next, state, Kind::all_to_all, cost); });
                   });
    permute(state, cost);
  }

  /// Tries every placement with the same tile shape that keeps as much of the goal's order as it can.
  void permute(const State& state, double cost) {
    State next(state.size());
    std::string left(atoms_.size(), '\0');
    std::iota(left.begin(), left.end(), 0);
    for (std::size_t d = 0; d < state.size(); ++d) {
      for (const char atom : goal_[d]) {
        if (size_of(state[d]) % (size_of(next[d]) * atoms_[atom].size) != 0) break;
        next[d] += atom;
        std::erase(left, atom);
      }
    }
    const auto complete = [&](const auto& self, std::size_t d, const std::string& unused) -> void {
      if (d == state.size()) return reach(next, state, Kind::permute, cost);
      const int64_t missing = size_of(state[d]) / size_of(next[d]);
      if (missing == 1) return self(self, d + 1, unused);
      for (std::size_t n = 0; n < unused.size(); ++n) {
        if (missing % atoms_[unused[n]].size != 0) continue;
        next[d] += unused[n];
        self(self, d, std::string(unused).erase(n, 1));
        next[d].pop_back();
      }
    };
    complete(complete, 0, left);
  }

  /// Whether every tile of the finer split lies in a tile of the coarser, so that the step stays inside its groups.
  bool nests(const State& a, const State& b) const {
    for (std::size_t d = 0; d < a.size(); ++d) {
      const auto [coarse, fine] = std::pair<int64_t, int64_t>(std::minmax(size_of(a[d]), size_of(b[d])));
      if (coarse > 1 && ceil_div(shape_[d], coarse) != ceil_div(shape_[d], fine) * (fine / coarse)) return false;
    }
    return true;
  }

  std::string label(const State& from, const State& to, Kind kind) const {
    if (kind == Kind::permute) return "permute";
    if (!nests(from, to)) return "exchange";
    if (kind == Kind::slice) return "slice";
    std::string group;
    for (std::size_t d = 0; d < from.size(); ++d) group += from[d].substr(std::min(from[d].size(), to[d].size()));
    return (kind == Kind::all_gather ? "all-gather over " : "all-to-all over ") +
           braced_names(from_.mesh(), as_set(axes_of(group)));
  }

  std::vector<Waypoint> route(const State& start) const {
    std::vector<Waypoint> waypoints;
    for (State state = goal_; state != start;) {
      const Kind kind = visits_.at(state).kind;
      State previous = visits_.at(state).previous;
      while (kind == Kind::slice && previous != start && visits_.at(previous).kind == Kind::slice)
        previous = visits_.at(previous).previous;
      const Sharding sharding(
          to_.mesh(), mapped(state, [&](const std::string& atoms) { return DimSharding{.axes = axes_of(atoms)}; }),
          to_.unreduced(), to_.reduction());
      waypoints.insert(waypoints.begin(), {sharding, label(previous, state, kind) + " to " + sharding.spec()});
      state = previous;
    }
    return waypoints;
  }

  Dims shape_;
  Sharding from_;
  Sharding to_;
  int64_t limit_;
  Axes atoms_;
  State goal_;
  std::map<State, Visit> visits_;
  std::priority_queue<std::pair<double, State>, std::vector<std::pair<double, State>>, std::greater<>> open_;
};

template <int>
std::vector<Waypoint> collective_route(const ReshardProblem& problem) {
  const Sharding& from = problem.from().sharding();
  const Sharding& to = problem.to().sharding();
  const Exchange whole = one_exchange(problem.type(), from, to, problem.options());
  const auto irregular = [](const Sharding& sharding) { return sharding.has_halos() || sharding.has_offsets(); };
  if (irregular(from) || irregular(to) || !whole.fresh.empty() || !from.mesh().same_devices(to.mesh()))
    return {{to, "exchange"}};

  std::vector<Waypoint> route;
  const Dims& shape = problem.type().shape();
  if (!whole.reduced.empty()) {
    const std::string group = braced_names(from.mesh(), whole.reduced);
    if (from.dims() == to.dims()) return {{to, "all-reduce over " + group}};
    // Scatter each axis onto the dimension where the target wants it, or else onto the longest.
    std::vector<DimSharding> dims = from.dims();
    for (const Axis axis : refined(whole.reduced, to.used_axes())) {
      const Dims tile = Sharding(from.mesh(), dims).tile_shape(shape);
      int64_t dim = std::max_element(tile.begin(), tile.end()) - tile.begin();
      for (int64_t d = 0; d < to.rank(); ++d) {
        if (!independent(axis, to.axes(d))) dim = d;
      }
      dims[dim].axes.push_back(axis);
    }
    const Sharding scattered(to.mesh(), dims, to.unreduced(), to.reduction());
    route.push_back({scattered, formatted("reduce-scatter over {} to {}", group, scattered.spec())});
    if (scattered.equivalent(to)) return route;
  }
  const Sharding start = route.empty() ? from : route.back().sharding;
  return joined(std::move(route), CollectiveSearch(shape, start, to, problem.options().manual_axes).run());
}

}  // namespace tessera::detail
