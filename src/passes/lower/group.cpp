#include "passes/lower/code_size.hpp"
#include "passes/lower/tiling.hpp"

namespace tessera::detail {
namespace {

/// An item with what it reads and writes.
struct Entry {
  Item item;
  std::map<int64_t, bool> uses;
  int64_t needed_tasks = 1;
  int64_t code = 0;

  bool has_product() const {
    return std::any_of(item.stages.begin(), item.stages.end(),
                       [](const Stage& stage) { return stage.kind == Stage::Kind::product; });
  }
};

/// The buffers that make the order of two entries matter.
Dims conflicts(const Entry& a, const Entry& b) {
  Dims found;
  for (const auto& [buffer, writes] : a.uses) {
    if (const auto other = b.uses.find(buffer); other != b.uses.end() && (writes || other->second))
      found.push_back(buffer);
  }
  return found;
}

bool commute(const Entry& a, const Entry& b) {
  return blocks_of(a.item.step).empty() && blocks_of(b.item.step).empty() && conflicts(a, b).empty();
}

/// For each of `buffers`, the digit of it that a dimension of the grid walks in all stages. Empty if there is none.
Dims digits(const Item& item, const Dims& loops, const Dims& buffers) {
  Dims strides(buffers.size());
  for (std::size_t n = 0; n < item.stages.size(); ++n) {
    for (const Access& access : accesses(item.stages[n])) {
      const int64_t which = index_of(buffers, access.buffer);
      if (which < 0) continue;
      const int64_t stride =
          digit_stride(item.stages[n], *access.address, loops[n]).value_or(0) * element_bytes(access.dtype);
      if (stride == 0 || (strides[which] != 0 && strides[which] != stride)) return {};
      strides[which] = stride;
    }
  }
  return joined(strides, {item.stages[0].loops[loops[0]].extent});
}

class Grouper {
public:
  Grouper(const Plan& plan, const ProcessorTraits& traits, bool frugal)
      : plan_(plan), traits_(traits), frugal_(frugal) {}

  std::vector<Item> run(std::vector<Item> block) {
    for (Item& item : block) {
      Entry entry{std::move(item)};
      for (const auto& [buffer, writes] : uses_of(entry.item)) entry.uses[buffer] |= writes;
      if (!entry.item.stages.empty()) {
        entry.code = code_size(entry.item.stages[0]);
        entry.item.grid =
            mapped(entry.item.stages[0].loops_of(StageLoop::Kind::parallel), [](int64_t loop) { return Dims{loop}; });
        entry.needed_tasks =
            with_tile_model(entry.item, plan_, traits_, [](const auto& model) { return tasks_for(model); });
      }
      entries_.push_back(std::move(entry));
      for (int64_t at = std::ssize(entries_) - 1; at >= 0 && !entries_[at].item.stages.empty();) at = absorb(at);
    }
    std::vector<Item> items;
    items.reserve(entries_.size());
    for (Entry& entry : entries_) items.push_back(std::move(entry.item));
    return items;
  }

private:
  static constexpr int64_t farthest = 48;
  static constexpr std::size_t most_stages = 24;

  static int64_t tasks_for(const auto& model) {
    return std::clamp<int64_t>(model.wanted_tasks(), 1, model.most_tasks());
  }

  /// Joins the entry at `at` with the nearest earlier one that pays. Returns where the pair now is, or -1.
  int64_t absorb(int64_t at) {
    bool can_rise = true;
    for (int64_t other = at - 1; other >= std::max<int64_t>(at - farthest, 0); --other) {
      const Entry& earlier = entries_[other];
      if (frugal_ && std::holds_alternative<Communication>(earlier.item.step.action)) break;
      const bool independent = commute(earlier, entries_[at]);
      const Dims common = independent ? shared_input(earlier, entries_[at]) : conflicts(earlier, entries_[at]);
      if (!common.empty() && !earlier.item.stages.empty()) {
        const bool can_sink = std::all_of(entries_.begin() + other + 1, entries_.begin() + at,
                                          [&](const Entry& between) { return commute(earlier, between); });
        if (std::optional<Entry> both =
                can_rise || (can_sink && !independent) ? join(earlier, entries_[at], common) : std::nullopt) {
          entries_[can_rise ? other : at] = *std::move(both);
          entries_.erase(entries_.begin() + (can_rise ? at : other));
          return can_rise ? other : at - 1;
        }
      }
      can_rise = can_rise && independent;
    }
    return -1;
  }

  /// The largest buffer that both read, if reading it once would matter.
  Dims shared_input(const Entry& a, const Entry& b) const {
    Dims best;
    int64_t most = traits_.cache_bytes / 4;
    for (const auto& [buffer, writes] : a.uses) {
      if (b.uses.contains(buffer) && plan_.buffers[buffer].bytes > most)
        std::tie(best, most) = std::pair(Dims{buffer}, plan_.buffers[buffer].bytes);
    }
    return a.has_product() || b.has_product() ? Dims{} : best;
  }

  int64_t bytes_of(const Dims& buffers) const {
    int64_t total = 0;
    for (const int64_t buffer : buffers) total += plan_.buffers[buffer].bytes;
    return total;
  }

  std::optional<Entry> join(const Entry& first, const Entry& second, const Dims& buffers) const {
    if (first.item.stages.size() + second.item.stages.size() > most_stages) return std::nullopt;
    if (first.code + second.code > most_kernel_code) return std::nullopt;
    // A product that makes much of little, as attention's scores, gains more by going with its readers.
    if (first.has_product() && second.item.stages.back().kind == Stage::Kind::product &&
        bytes_of({second.item.stages.back().stores[0].buffer}) > 2 * bytes_of(buffers))
      return std::nullopt;
    std::vector<Dims> grid;
    const std::vector<Dims> theirs =
        mapped(second.item.grid, [&](const Dims& loops) { return digits(second.item, loops, buffers); });
    int64_t possible = 1;
    for (const Dims& loops : first.item.grid) {
      const Dims mine = digits(first.item, loops, buffers);
      if (mine.empty() || !contains(theirs, mine)) continue;
      grid.push_back(joined(loops, second.item.grid[index_of(theirs, mine)]));
      possible *= mine.back();
    }
    const int64_t needed = std::max(first.needed_tasks, second.needed_tasks);
    if (possible < needed) return std::nullopt;
    Entry both{{{first.item.step.label + " + " + second.item.step.label, Launch{}},
                joined(first.item.stages, second.item.stages),
                grid},
               first.uses};
    both.needed_tasks = with_tile_model(both.item, plan_, traits_, [&](const auto& model) {
      return model.fits() && model.most_tasks() >= needed ? std::max(needed, tasks_for(model)) : 0;
    });
    if (both.needed_tasks == 0) return std::nullopt;
    both.code = first.code + second.code;
    for (const auto& [buffer, writes] : second.uses) both.uses[buffer] |= writes;
    return both;
  }

  const Plan& plan_;
  const ProcessorTraits& traits_;
  bool frugal_;
  std::vector<Entry> entries_;
};

}  // namespace

void group_stages(Plan& plan, const ProcessorTraits& traits, bool frugal) {
  for (std::vector<Item>& block : plan.blocks) block = Grouper(plan, traits, frugal).run(std::move(block));
}

}  // namespace tessera::detail
