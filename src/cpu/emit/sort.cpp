// Stable sorts of the indices along one line.

#include "cpu/emit/cpu_code.hpp"
#include "cpu/mapping.hpp"

namespace tessera::detail {
namespace {

class LineSorter {
public:
  LineSorter(const Scope& scope, Pointer workspace)
      : scope_(scope),
        workspace_(workspace),
        code_(scope.code()),
        stage_(scope.stage()),
        extent_(stage_.loops.back().extent),
        keep_(sort_keeps(stage_)) {}

  void emit() {
    const Reg start = sorts_by_insertion(stage_) ? insert_all() : merge_all();
    const Pointer result = scope_.address(stage_.stores[0].buffer, i32, stage_.stores[0].address);
    each(keep_, [&](Reg n) { code_.store(code_.offset(result, i32, n), code_.cast(get(start + n), i32)); });
  }

private:
  Reg get(Reg place) const { return code_.cast(code_.load(code_.offset(workspace_, i32, place), i32), i64); }
  void set(Reg place, Reg index) const { code_.store(code_.offset(workspace_, i32, place), code_.cast(index, i32)); }
  Reg before(Reg a, Reg b) const {
    return scope_.at(std::ssize(stage_.loops) - 2, a).at(std::ssize(stage_.loops) - 1, b).value(stage_.next[0]);
  }

  void each(int64_t count, const std::function<void(Reg)>& body) const {
    for_range(code_.index(0), code_.index(count), 1, body);
  }

  /// Keeps the first few in order, with one more place for what drops out. Returns where they start.
  Reg insert_all() const {
    set(code_.index(0), code_.index(0));
    each(extent_, [&](Reg index) {
      const auto earlier = [&](const Regs& place) {
        return (place[0] > 0) & before(index, get(greater(place[0] - 1, 0)));
      };
      const Regs place = code_.loop_while({lesser(index, keep_)}, earlier, [&](const Regs& now) {
        set(now[0], get(now[0] - 1));
        return Regs{now[0] - 1};
      });
      set(place[0], index);
    });
    return code_.index(0);
  }

  /// Merges the two runs of `length` from `first` on, with no branch on the data. Returns where they end.
  Reg merge_runs(Reg from, Reg to, Reg first, Reg length) const {
    const Reg middle = lesser(first + length, extent_);
    const Reg end = lesser(middle + length, extent_);
    code_.loop(first, end, 1, {first, middle}, [&](Reg out, const Regs& heads) {
      const Reg left_head = heads[0];
      const Reg right_head = heads[1];
      const Reg left = get(from + lesser(left_head, middle - 1));
      const Reg right = get(from + lesser(right_head, end - 1));
      const Reg takes_right = (right_head < end) & ((left_head >= middle) | before(right, left));
      set(to + out, choose(takes_right, right, left));
      const Reg moved = code_.cast(takes_right, i64);
      return Regs{left_head + 1 - moved, right_head + moved};
    });
    return end;
  }

  /// Merges runs of 1, 2, 4, ... back and forth between the halves of the workspace. Returns where the order starts.
  Reg merge_all() const {
    each(extent_, [&](Reg n) { set(n, n); });
    const Reg zero = code_.index(0);
    const auto is_before_end = [&](const Regs& now) { return now[0] < extent_; };
    const auto merge_pass = [&](const Regs& now) {
      const Reg length = now[0];
      const Reg from = now[1];
      const Reg to = code_.index(extent_) - from;
      code_.loop_while({zero}, is_before_end,
                       [&](const Regs& first) { return Regs{merge_runs(from, to, first[0], length)}; });
      return Regs{length * 2, to};
    };
    return code_.loop_while({code_.index(1), zero}, is_before_end, merge_pass)[1];
  }

  Scope scope_;
  Pointer workspace_;
  Code& code_;
  const Stage& stage_;
  int64_t extent_;
  int64_t keep_;
};

}  // namespace

void emit_sort(const Scope& scope, Pointer workspace) {
  const std::span order(scope.stage().mapping.order);
  for_each_place(scope, order.first(order.size() - 2), [&](const Scope& line) { LineSorter(line, workspace).emit(); });
}

}  // namespace tessera::detail
