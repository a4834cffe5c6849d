#include "kernel/lower/code_size.hpp"
#include "kernel/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t most_stages = 24;  ///< Each join looks at all of them, so this keeps the time linear too.
/// Independent stages are joined if both read a buffer that takes more than one such share of the cache.
constexpr int64_t cache_shares = 4;

/// What a loop makes for its next trip is alive throughout.
constexpr int64_t most_carried_bytes = int64_t{4} << 20;

/// A step with what is known about it.
struct Entry {
  StagedStep staged;
  BufferUses uses;
  int64_t needed_tasks = 1;
  int64_t code = 0;

  bool is_group() const { return !staged.stages.empty(); }
  bool has_product() const { return contains(mapped(staged.stages, &Stage::kind), Stage::Kind::product); }
};

bool commute(const Entry& a, const Entry& b) {
  return blocks_of(a.staged.step).empty() && blocks_of(b.staged.step).empty() && conflicts(a.uses, b.uses).empty();
}

/// How a dimension of a grid walks some buffers.
struct Walk {
  Dims strides;  ///< In bytes.
  int64_t extent = 0;
  bool operator==(const Walk&) const = default;
};

/// Nothing unless that dimension is one and the same digit of each buffer in all stages.
std::optional<Walk> walk_of(const StagedStep& group, int64_t dim, const Dims& buffers) {
  Walk walk{Dims(buffers.size()), group.extent(dim)};
  for (std::size_t n = 0; n < group.stages.size(); ++n) {
    for (const MemoryAccess& access : accesses(group.stages[n])) {
      const int64_t which = index_of(buffers, access.buffer);
      if (which < 0) continue;
      const int64_t stride =
          bytes_of(access.dtype, digit_stride(group.stages[n], *access.address, group.grid[dim][n]).value_or(0));
      if (stride == 0 || (walk.strides[which] != 0 && walk.strides[which] != stride)) return std::nullopt;
      walk.strides[which] = stride;
    }
  }
  return walk;
}

/// The dimensions along which a task of both groups touches the same part of `buffers`.
std::vector<Dims> common_grid(const StagedStep& first, const StagedStep& second, const Dims& buffers) {
  const auto theirs =
      mapped(sequence(std::ssize(second.grid)), [&](int64_t dim) { return walk_of(second, dim, buffers); });
  std::vector<Dims> grid;
  for (int64_t dim = 0; dim < std::ssize(first.grid); ++dim) {
    const std::optional<Walk> mine = walk_of(first, dim, buffers);
    const int64_t match = mine ? index_of(theirs, mine) : -1;
    if (match >= 0) grid.push_back(joined(first.grid[dim], second.grid[match]));
  }
  return grid;
}

std::vector<Dims> own_grid(const Stage& stage) {
  return mapped(stage.loops_of(StageLoop::Kind::parallel), [](int64_t loop) { return Dims{loop}; });
}

/// A lone map with its loops cut where a dimension of the grid of `first` walks the major part of one.
StagedStep cut_like(const StagedStep& first, StagedStep map, const Dims& buffers) {
  for (int64_t dim = 0; dim < std::ssize(first.grid); ++dim) {
    const std::optional<Walk> wanted = walk_of(first, dim, buffers);
    for (int64_t own = 0; wanted && own < std::ssize(map.grid); ++own) {
      const std::optional<Walk> walk = walk_of(map, own, buffers);
      const int64_t minor = map.extent(own) / wanted->extent;
      if (!walk || minor < 2 || map.extent(own) % wanted->extent != 0) continue;
      if (mapped(walk->strides, [&](int64_t stride) { return stride * minor; }) != wanted->strides) continue;
      map.stages[0] = split_loop(map.stages[0], map.grid[own][0], minor);
      map.grid = own_grid(map.stages[0]);
      break;
    }
  }
  return map;
}

int64_t tasks_for(const TileModel& model) { return std::clamp<int64_t>(model.wanted_tasks(), 1, model.most_tasks()); }

class Grouper {
public:
  Grouper(const std::vector<Buffer>& buffers, const Backend& backend, bool frugal)
      : buffers_(buffers), backend_(backend), frugal_(frugal) {}

  void add(StagedStep staged) {
    entries_.push_back(entry_of(std::move(staged)));
    if (entries_.back().is_group()) absorb_last();
  }

  /// Of the body of a loop: has a trip end with a group that the next would start with, if that then joins another.
  /// Returns it, since it must also run before the loop. No other block uses the buffers that are `private_ones`.
  std::optional<StagedStep> rotate(const BufferSet& private_ones) {
    constexpr int64_t most_candidates = 4;
    for (int64_t at = 0; at < std::min(std::ssize(entries_) - 1, most_candidates); ++at) {
      const Entry first = entries_[at];
      const auto passes = [&](const Entry& earlier) { return commute(earlier, first); };
      if (!first.is_group() || !std::all_of(entries_.begin(), entries_.begin() + at, passes)) continue;
      if (!writes_little(first, private_ones)) continue;
      entries_.push_back(first);
      entries_.erase(entries_.begin() + at);
      if (absorb_last()) return first.staged;
      entries_.pop_back();
      entries_.insert(entries_.begin() + at, first);
    }
    return std::nullopt;
  }

  std::vector<StagedStep> finish() {
    std::vector<StagedStep> block;
    for (Entry& entry : entries_) block.push_back(std::move(entry.staged));
    return block;
  }

private:
  bool writes_little(const Entry& entry, const BufferSet& allowed) const {
    int64_t bytes = 0;
    for (const auto& [buffer, access] : entry.uses) {
      if (writes(access) && !allowed.contains(buffer)) return false;
      if (writes(access)) bytes += buffers_[buffer].bytes;
    }
    return bytes <= most_carried_bytes;
  }

  Entry entry_of(StagedStep staged) const {
    Entry entry{std::move(staged)};
    entry.uses = uses_of(entry.staged);
    if (!entry.is_group()) return entry;
    const Stage& stage = entry.staged.stages[0];
    entry.code = code_size(stage);
    entry.staged.grid = own_grid(stage);
    entry.needed_tasks = tasks_for(*backend_.tile_model(entry.staged, buffers_));
    return entry;
  }

  /// Joins the last group with as many others as pay. Returns whether there were any.
  bool absorb_last() {
    const std::size_t before = entries_.size();
    std::optional<int64_t> at = std::ssize(entries_) - 1;
    while (at) at = absorb(*at);
    return entries_.size() < before;
  }

  /// Joins the group at `at` with the nearest earlier one that pays. Either it rises to that one, or that one sinks to
  /// it. Returns where the pair now is.
  std::optional<int64_t> absorb(int64_t at) {
    const Entry& later = entries_[at];
    bool can_rise = true;
    for (int64_t other = at - 1; other >= std::max<int64_t>(at - farthest_join, 0); --other) {
      const Entry& earlier = entries_[other];
      const bool independent = commute(earlier, later);
      const Dims common = independent ? shared_input(earlier, later) : conflicts(earlier.uses, later.uses);
      const bool can_meet =
          earlier.is_group() && !common.empty() && (can_rise || (!independent && can_sink(other, at)));
      std::optional<Entry> both = can_meet ? join(earlier, later, common) : std::nullopt;
      if (can_meet && !both && backend_.has_dear_launches()) both = join_cut(earlier, later, common);
      if (both) {
        entries_[can_rise ? other : at] = *std::move(both);
        entries_.erase(entries_.begin() + (can_rise ? at : other));
        return can_rise ? other : at - 1;
      }
      if (frugal_ && (!earlier.is_group() || earlier.has_product())) break;
      can_rise = can_rise && independent;
    }
    return std::nullopt;
  }

  bool can_sink(int64_t from, int64_t to) const {
    return std::all_of(entries_.begin() + from + 1, entries_.begin() + to,
                       [&](const Entry& between) { return commute(entries_[from], between); });
  }

  /// The largest buffer that both read, if reading it once would matter.
  Dims shared_input(const Entry& a, const Entry& b) const {
    Dims best;
    int64_t most = backend_.traits().cache_bytes / cache_shares;
    for (const auto& [buffer, access] : a.uses) {
      if (!b.uses.contains(buffer) || buffers_[buffer].bytes <= most) continue;
      best = {buffer};
      most = buffers_[buffer].bytes;
    }
    return best.empty() || a.has_product() || b.has_product() ? Dims{} : best;
  }

  /// A product that makes much of little, as attention's scores, gains more by going with its readers.
  bool ends_in_large_product(const Entry& entry, const Dims& inputs) const {
    constexpr int64_t growth = 2;  // Its inputs are written and read, so less would save nothing.
    const Stage& last = entry.staged.stages.back();
    int64_t input_bytes = 0;
    for (const int64_t buffer : inputs) input_bytes += buffers_[buffer].bytes;
    return last.kind == Stage::Kind::product && buffers_[last.stores[0].buffer].bytes > growth * input_bytes;
  }

  std::optional<Entry> join(const Entry& first, const Entry& second, const Dims& common) const {
    if (first.staged.stages.size() + second.staged.stages.size() > most_stages) return std::nullopt;
    if (first.staged.barriers_before != second.staged.barriers_before) return std::nullopt;
    if (first.code + second.code > most_kernel_code) return std::nullopt;
    if (first.has_product() && ends_in_large_product(second, common)) return std::nullopt;

    std::vector<Dims> grid = common_grid(first.staged, second.staged, common);
    const int64_t needed = std::max(first.needed_tasks, second.needed_tasks);
    const auto extent = [&](const Dims& loops) { return first.staged.stages[0].loops[loops[0]].extent; };
    if (product(mapped(grid, extent)) < needed) return std::nullopt;

    Entry both{
        .staged = joined_groups(first.staged, second.staged), .uses = first.uses, .code = first.code + second.code};
    both.staged.grid = std::move(grid);
    both.staged.barriers_before = first.staged.barriers_before;
    const std::unique_ptr<TileModel> model = backend_.tile_model(both.staged, buffers_);
    if (!model->fits() || model->most_tasks() < needed) return std::nullopt;
    both.needed_tasks = std::max(needed, tasks_for(*model));
    both.uses |= second.uses;
    return both;
  }

  std::optional<Entry> join_cut(const Entry& first, Entry second, const Dims& common) const {
    const std::vector<Stage>& stages = second.staged.stages;
    if (stages.size() > 1 || stages[0].kind != Stage::Kind::map || first.has_product()) return std::nullopt;
    second.staged = cut_like(first.staged, second.staged, common);
    return join(first, second, common);
  }

  const std::vector<Buffer>& buffers_;
  const Backend& backend_;
  bool frugal_;
  std::vector<Entry> entries_;
};

/// For each block, the temporaries that no other uses.
std::vector<BufferSet> private_buffers(const StagedScript& script) {
  std::vector<std::set<std::size_t>> users(script.buffers.size());
  for (std::size_t block = 0; block < script.blocks.size(); ++block) {
    for (const StagedStep& step : script.blocks[block]) {
      for (const auto& [buffer, access] : uses_of(step)) users[buffer].insert(block);
    }
  }
  std::vector<BufferSet> found(script.blocks.size());
  for (int64_t buffer = 0; buffer < std::ssize(users); ++buffer) {
    if (users[buffer].size() == 1 && script.buffers[buffer].kind == Buffer::Kind::temporary)
      found[*users[buffer].begin()].insert(buffer);
  }
  return found;
}

}  // namespace

void group_stages(StagedScript& script, const Backend& backend, bool frugal) {
  const bool rotates = backend.has_dear_launches() && script.blocks.size() > 1;
  const std::vector<BufferSet> private_ones = rotates ? private_buffers(script) : std::vector<BufferSet>{};
  std::vector<Grouper> groupers(script.blocks.size(), {script.buffers, backend, frugal});
  for (std::size_t block = 0; block < groupers.size(); ++block) {
    for (StagedStep& step : std::exchange(script.blocks[block], {})) groupers[block].add(std::move(step));
  }
  // The body of a loop comes after the block that has the loop.
  for (std::size_t block = 0; block < groupers.size(); ++block) {
    for (StagedStep& step : groupers[block].finish()) {
      const auto* loop = rotates ? std::get_if<CountedLoop>(&step.step.action) : nullptr;
      if (std::optional<StagedStep> first =
              loop != nullptr ? groupers[loop->body].rotate(private_ones[loop->body]) : std::nullopt)
        script.blocks[block].push_back(*std::move(first));
      script.blocks[block].push_back(std::move(step));
    }
  }
}

}  // namespace tessera::detail
