#include "schedule/passes.hpp"

namespace tessera::detail {
namespace {

class Coalescer {
public:
  explicit Coalescer(StagedScript& script)
      : script_(script),
        homes_(sequence(std::ssize(script.buffers))),
        uses_(script.buffers.size()),
        blocks_(script.blocks.size()) {
    number(0, -1);
  }

  void run() {
    // Forwards first, so that a chain of updates ends up in the buffer that it started from.
    for (int64_t at = 0; at < std::ssize(places_); ++at) try_copy(at, &Coalescer::reuse_source);
    for (int64_t at = std::ssize(places_) - 1; at >= 0; --at) try_copy(at, &Coalescer::write_target_early);
    for (int64_t at = std::ssize(places_) - 1; at >= 0; --at) try_copy(at, &Coalescer::lodge_either);
    for (std::vector<StagedStep>& block : script_.blocks) {
      for (StagedStep& staged : block) rename(staged);
      std::erase_if(block, [&](const StagedStep& staged) {
        const auto* copy = std::get_if<Copy>(&staged.step.action);
        return copy != nullptr && (copy->from == copy->to || script_.buffers[copy->to].bytes == 0);
      });
    }
  }

private:
  /// A step in the order in which all blocks are written out, each inside the step that runs it.
  struct Place {
    StagedStep* staged;
    int64_t block;
    int64_t parent;
    int64_t end = 0;  ///< The last place inside it.
  };
  /// For each place that uses a buffer, whether it writes it.
  using Uses = std::map<int64_t, bool>;

  void number(int64_t block, int64_t parent) {
    blocks_[block].begin = std::ssize(places_);
    for (StagedStep& staged : script_.blocks[block]) {
      const int64_t at = std::ssize(places_);
      places_.push_back({&staged, block, parent});
      for (const auto& [buffer, access] : uses_of(staged)) uses_[buffer][at] = writes(access);
      for (const int64_t inner : blocks_of(staged.step)) number(inner, at);
      places_[at].end = std::ssize(places_) - 1;
    }
    blocks_[block].end = std::ssize(places_);
  }

  const Copy* copy_at(int64_t place) const { return std::get_if<Copy>(&places_[place].staged->step.action); }

  /// The buffer that stands for this one, after the copies that have gone so far.
  int64_t home(int64_t buffer) {
    while (homes_[buffer] != buffer) {
      homes_[buffer] = homes_[homes_[buffer]];
      buffer = homes_[buffer];
    }
    return buffer;
  }

  /// The step of `block` that holds the place `at`, or -1.
  int64_t lifted(int64_t at, int64_t block) const {
    while (at >= 0 && places_[at].block != block) at = places_[at].parent;
    return at;
  }

  /// The places from a temporary's first step in `block` to its last, if nothing outside the block uses it.
  std::optional<Interval> span(int64_t buffer, int64_t block) const {
    const Uses& uses = uses_[buffer];
    const int64_t first = lifted(uses.begin()->first, block);
    const int64_t last = lifted(uses.rbegin()->first, block);
    if (script_.buffers[buffer].kind != Buffer::Kind::temporary || first < 0 || last < 0) return std::nullopt;
    return Interval{first, places_[last].end + 1};
  }

  bool written(int64_t buffer, Interval places) const {
    const Uses& uses = uses_[buffer];
    return std::any_of(uses.lower_bound(places.begin), uses.lower_bound(std::max(places.begin, places.end)),
                       [](const auto& use) { return use.second; });
  }

  /// The first use at or after `from`, or the end of all places.
  int64_t next_use(int64_t buffer, int64_t from) const {
    const auto found = uses_[buffer].lower_bound(from);
    return found == uses_[buffer].end() ? std::ssize(places_) : found->first;
  }

  /// The target can be the source if neither changes while the target lives, or if the source is no longer needed.
  int64_t reuse_source(int64_t at, int64_t from, int64_t to) {
    const int64_t block = places_[at].block;
    const std::optional<Interval> life = span(to, block);
    if (!life || life->begin != at) return -1;
    if (!written(to, {at + 1, life->end}) && !written(from, {at + 1, life->end})) return from;
    const int64_t next = next_use(from, at + 1);
    if (next == std::ssize(places_))
      return span(from, block) || (block == 0 && script_.donated.contains(from)) ? from : -1;
    const auto* overwrite = copy_at(next);
    const bool replaced =
        overwrite != nullptr && places_[next].block == block && home(overwrite->to) == from && next >= life->end - 1;
    return replaced ? from : -1;
  }

  /// Whether the step at `at` reads each element of `read` only to write the same element of `written`.
  bool works_in_place(int64_t at, int64_t read, int64_t written) {
    if (const auto* copy = copy_at(at)) return home(copy->from) == read && home(copy->to) == written;
    const std::vector<Stage>& stages = places_[at].staged->stages;
    if (stages.empty() || stages[0].kind != Stage::Kind::map || stages[0].stores.size() != 1 ||
        home(stages[0].stores[0].buffer) != written)
      return false;
    const std::vector<MemoryAccess> all = accesses(stages[0]);
    return std::all_of(all.begin(), all.end(), [&](const MemoryAccess& access) {
      return home(access.buffer) != read || (!access.writes && *access.address == *all.back().address);
    });
  }

  /// The step of `block` that first uses `fresh` in `places`, if none after it there uses `old`; otherwise -1.
  int64_t changeover(int64_t old, int64_t fresh, int64_t block, Interval places) {
    const int64_t first = next_use(fresh, places.begin);
    if (first >= places.end) return -1;
    const int64_t at = lifted(first, block);
    return next_use(old, places_[at].end + 1) < places.end ? -1 : at;
  }

  /// Whether `old` is done with once `fresh` is first written, in `places` of `block`, whichever branches are taken.
  bool hands_over(int64_t old, int64_t fresh, int64_t block, Interval places) {
    const int64_t at = changeover(old, fresh, block, places);
    if (at < 0) return false;
    const Place& place = places_[at];
    if (next_use(old, at) > place.end) return true;
    if (!std::holds_alternative<Choice>(place.staged->step.action)) return works_in_place(at, old, fresh);
    return next_use(old, at) != at && std::ranges::all_of(blocks_of(place.staged->step), [&](int64_t branch) {
             return hands_over(old, fresh, branch, blocks_[branch]);
           });
  }

  /// The source can be the target if the target is idle from when the source is first written.
  int64_t write_target_early(int64_t at, int64_t from, int64_t to) {
    const int64_t block = places_[at].block;
    const std::optional<Interval> life = span(from, block);
    if (!life || written(from, {at + 1, life->end}) || written(to, {at + 1, life->end})) return -1;
    return life->begin == at || hands_over(to, from, block, {life->begin, at}) ? to : -1;
  }

  /// Whether the step at `at` gives all of `buffer` a new value, without reading the old.
  bool overwrites(int64_t at, int64_t buffer) {
    if (const auto* copy = copy_at(at)) return home(copy->to) == buffer && home(copy->from) != buffer;
    const std::vector<Stage>& stages = places_[at].staged->stages;
    if (stages.size() != 1 || stages[0].kind != Stage::Kind::map || stages[0].stores.size() != 1) return false;
    const Stage& stage = stages[0];
    const Store& store = stage.stores[0];
    const auto is_whole = [](const StageLoop& loop) { return loop.kind == StageLoop::Kind::parallel && !loop.limit; };
    const auto reads_it = [&](const MemoryAccess& access) { return !access.writes && home(access.buffer) == buffer; };
    return home(store.buffer) == buffer && store.guard == always && std::ranges::all_of(stage.loops, is_whole) &&
           stage.volume() * element_bytes(stage.exprs[store.value].dtype) == script_.buffers[buffer].bytes &&
           std::ranges::none_of(accesses(stage), reads_it);
  }

  /// Whether `host` is next used, in `places` of `block`, to be overwritten as `guest` is done with, in every branch.
  bool takes_back(int64_t guest, int64_t host, int64_t block, Interval places) {
    const int64_t at = changeover(guest, host, block, places);
    if (at < 0) return false;
    const Place& place = places_[at];
    if (!std::holds_alternative<Choice>(place.staged->step.action))
      return overwrites(at, host) && (next_use(guest, at) != at || works_in_place(at, guest, host));
    return next_use(host, places.begin) != at &&
           std::ranges::all_of(blocks_of(place.staged->step),
                               [&](int64_t branch) { return takes_back(guest, host, branch, blocks_[branch]); });
  }

  /// A temporary can live in a buffer that it takes over from, and that holds nothing of use until it is done with.
  bool can_lodge(int64_t guest, int64_t host, int64_t at) {
    for (; at >= 0; at = places_[at].parent) {
      const int64_t block = places_[at].block;
      const std::optional<Interval> life = span(guest, block);
      if (!life) continue;
      const int64_t second = places_[life->begin].end + 1;
      return hands_over(host, guest, block, {life->begin, second}) &&
             takes_back(guest, host, block, {second, blocks_[block].end});
    }
    return false;
  }

  /// For a copy in a branch, such as between the results of two in a row.
  int64_t lodge_either(int64_t at, int64_t from, int64_t to) {
    if (can_lodge(to, from, at)) return from;
    return can_lodge(from, to, at) ? to : -1;
  }

  /// `survivor` says which end of the copy at `at` can stand for both, or -1.
  void try_copy(int64_t at, int64_t (Coalescer::*survivor)(int64_t, int64_t, int64_t)) {
    const auto* copy = copy_at(at);
    if (copy == nullptr) return;
    const int64_t from = home(copy->from);
    const int64_t to = home(copy->to);
    if (from == to) {
      uses_[from].erase(at);
      return;
    }
    if (script_.buffers[from].memory != script_.buffers[to].memory) return;
    const int64_t kept = (this->*survivor)(at, from, to);
    if (kept < 0) return;
    const int64_t gone = kept == from ? to : from;
    homes_[gone] = kept;
    if (uses_[gone].size() > uses_[kept].size()) uses_[gone].swap(uses_[kept]);
    for (const auto& [place, writes] : std::exchange(uses_[gone], {})) uses_[kept][place] |= writes;
    uses_[kept].erase(at);
  }

  void rename(StagedStep& staged) {
    for_each_buffer(staged.step, [&](int64_t& buffer, Access /*access*/) { buffer = home(buffer); });
    for (Stage& stage : staged.stages) {
      for (Store& store : stage.stores) store.buffer = home(store.buffer);
      for (Expr& expr : stage.exprs) {
        if (expr.kind == Expr::Kind::load) expr.number = home(expr.number);
      }
    }
  }

  StagedScript& script_;
  Dims homes_;
  std::vector<Uses> uses_;
  std::vector<Interval> blocks_;  ///< The places of each.
  std::vector<Place> places_;
};

}  // namespace

void coalesce_copies(StagedScript& script) { Coalescer(script).run(); }

}  // namespace tessera::detail
