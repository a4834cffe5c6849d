#pragma once

#include <map>

#include <tessera/ir/ids.hpp>

namespace tessera::detail {

/// Finds the values of least weight that separate sources from targets, in a graph of values.
class LightestCut {
public:
  void add_value(Id id, int64_t weight) {
    entries_.emplace(id, edges_of_.size());
    edges_of_.resize(edges_of_.size() + 2);
    connect(entry(id), exit(id), std::clamp<int64_t>(weight, 1, heaviest));
  }
  bool has(Id id) const { return entries_.contains(id); }
  void add_edge(Id from, Id to) { connect(exit(from), entry(to), unlimited); }
  void add_source(Id id) { connect(source, entry(id), unlimited); }
  void add_target(Id id) { connect(exit(id), target, unlimited); }

  /// Of several such cuts, the nearest to the targets. In ascending order.
  Ids find() {
    while (augment()) {
    }
    const std::vector<std::size_t> way_to_target = search(target, /*backwards=*/true);
    Ids cut;
    for (const auto& [id, point] : entries_) {
      if (way_to_target[point] == none && way_to_target[point + 1] != none) cut.push_back(id);
    }
    return cut;
  }

private:
  // It is the greatest flow through two points for each value. Edge `n ^ 1` is the reverse of edge `n`.
  struct Edge {
    std::size_t to;
    int64_t room;
  };
  static constexpr std::size_t source = 0;
  static constexpr std::size_t target = 1;
  static constexpr std::size_t none = SIZE_MAX;
  static constexpr int64_t heaviest = int64_t{1} << 60;
  static constexpr int64_t unlimited = 2 * heaviest;

  std::size_t entry(Id id) const { return entries_.at(id); }
  std::size_t exit(Id id) const { return entry(id) + 1; }

  void connect(std::size_t from, std::size_t to, int64_t room) {
    edges_of_[from].push_back(edges_.size());
    edges_.push_back({to, room});
    edges_of_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  /// For each point, the edge by which a search over those with room first reaches it.
  std::vector<std::size_t> search(std::size_t start, bool backwards) const {
    std::vector<std::size_t> ways(edges_of_.size(), none);
    std::vector<std::size_t> queue{start};
    for (std::size_t next = 0; next < queue.size(); ++next) {
      for (const std::size_t edge : edges_of_[queue[next]]) {
        const std::size_t point = edges_[edge].to;
        if (point <= target || ways[point] != none || edges_[backwards ? edge ^ 1 : edge].room == 0) continue;
        ways[point] = edge;
        queue.push_back(point);
      }
    }
    return ways;
  }

  /// Sends what it can along the shortest way to each target.
  bool augment() {
    const std::vector<std::size_t> ways = search(source, /*backwards=*/false);
    bool has_sent = false;
    for (const std::size_t from_target : edges_of_[target]) {
      if (ways[edges_[from_target].to] == none) continue;
      std::vector<std::size_t> path{from_target ^ 1};
      while (edges_[path.back() ^ 1].to != source) path.push_back(ways[edges_[path.back() ^ 1].to]);
      const int64_t amount = std::ranges::min(mapped(path, [&](std::size_t edge) { return edges_[edge].room; }));
      for (const std::size_t edge : path) {
        edges_[edge].room -= amount;
        edges_[edge ^ 1].room += amount;
      }
      has_sent = has_sent || amount > 0;
    }
    return has_sent;
  }

  std::map<Id, std::size_t> entries_;
  std::vector<std::vector<std::size_t>> edges_of_ = std::vector<std::vector<std::size_t>>(2);
  std::vector<Edge> edges_;
};

}  // namespace tessera::detail
