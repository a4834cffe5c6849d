// A bitonic network on the indices along each line, in place. Ties go by the index, which makes it stable. All its
// comparisons are ascending, so those past the end of a line can be left out.

#include "gpu/emit/gpu_code.hpp"

namespace tessera::detail {

void emit_block_sort(const Scope& scope, const Block& block) {
  GpuCode& code = block.code;
  const Stage& stage = scope.stage();
  const std::span loops = std::span(stage.mapping.order).first(stage.loops.size() - 2);
  const int64_t lines = stage.steps({loops.begin(), loops.end()});
  const int64_t extent = stage.loops.back().extent;
  const auto levels = static_cast<int64_t>(std::bit_width(static_cast<std::uint64_t>(extent - 1)));

  // Calls `body` with `count` numbers for each line, and a function that gives the places of the line's indices.
  using Places = std::function<Pointer(Reg)>;
  const auto on_lines = [&](int64_t count, const std::function<void(const Scope&, const Places&, Reg)>& body) {
    for_each_step(block, lines * count, [&](Reg step) {
      ThreadPlace line = place_at(scope, loops, step / count);
      only_if(line.inside, [&] {
        const Pointer order = line.scope.address(stage.stores[0].buffer, i32, stage.stores[0].address);
        body(line.scope, [&](Reg n) { return code.offset(order, i32, n); }, code.cast(step % count, i64));
      });
    });
  };
  on_lines(extent, [&](const Scope& /*line*/, const Places& place, Reg n) { code.store(place(n), code.cast(n, i32)); });

  const auto compare = [&](Reg run, Reg distance) {
    on_lines(int64_t{1} << (levels - 1), [&](const Scope& line, const Places& place, Reg pair) {
      const Reg left = pair * 2 - (pair & (distance - 1));
      const Reg right = choose(same(distance * 2, run), left ^ (run - 1), left + distance);
      only_if(right < extent, [&] {
        const Reg a = code.load(place(left), i32);
        const Reg b = code.load(place(right), i32);
        const Reg earlier = lesser(a, b);
        const Reg later = greater(a, b);
        const Reg overtakes = line.at(std::ssize(stage.loops) - 2, code.cast(later, i64))
                                  .at(std::ssize(stage.loops) - 1, code.cast(earlier, i64))
                                  .value(stage.next[0]);
        code.store(place(left), choose(overtakes, later, earlier));
        code.store(place(right), choose(overtakes, earlier, later));
      });
    });
  };
  const auto pass = [&](Reg /*number*/, const Regs& now) {
    const Reg run = now[0];
    const Reg distance = now[1];
    code.barrier();
    compare(run, distance);
    const Reg merged = same(distance, 1);
    return Regs{choose(merged, run * 2, run), choose(merged, run, distance >> 1)};
  };
  const int64_t passes = levels * (levels + 1) / 2;
  code.loop(code.index(0), code.index(passes), 1, {code.index(2), code.index(1)}, pass);
}

}  // namespace tessera::detail
