#include "emit/sums.hpp"
#include "passes/lower/mapping.hpp"

namespace tessera::detail {
namespace {

class ProductEmitter {
public:
  ProductEmitter(const Scope& scope, const Stage* pack)
      : code_(scope.code()),
        stage_(scope.stage()),
        mapping_(stage_.mapping),
        pack_(pack),
        dtype_(stage_.exprs[stage_.next[1]].dtype),
        lanes_(std::min(mapping_.lanes, code_.traits().vector_bytes / std::max<int64_t>(element_bytes(dtype_), 4))) {
    const std::span order(mapping_.order);
    const std::size_t summed = stage_.loops_of(StageLoop::Kind::reduced).size() - (mapping_.chunk >= 0 ? 1 : 0);
    const std::size_t panel = order.size() - summed - 2;
    around_pack_ = order.first(mapping_.pack_depth);
    row_loops_ = order.subspan(mapping_.pack_depth, panel - mapping_.pack_depth - (mapping_.rows >= 0 ? 1 : 0));
    panel_ = order.subspan(panel, 1);
    summed_ = order.subspan(panel + 1, summed);
  }

  void emit(Scope scope) const {
    scope.hoist(stage_.next);
    emit_nest(scope, around_pack_, {}, [&](const Scope& outer, const Regs& none) {
      if (pack_ != nullptr) refresh_pack(outer);
      return emit_nest(outer, row_loops_, none,
                       [&](const Scope& inner, const Regs& /*state*/) { return emit_rows(inner), none; });
    });
  }

private:
  /// A pack is still there from the thread's last task if that had the same second operand.
  void refresh_pack(const Scope& scope) const {
    const auto pack = [&] { return emit_loops(scope.in(*pack_), rows_ahead(scope.kernel())), Regs{}; };
    if (!around_pack_.empty()) return static_cast<void>(pack());
    const KernelValues& kernel = scope.kernel();
    Reg stale = kernel.previous.back() < 0;
    for (const int64_t dim : mapping_.pack_key) stale = stale | differ(kernel.tile[dim], kernel.previous[dim]);
    code_.branch(stale, {}, pack);
  }

  /// A pack reads short runs that are far apart, which the processor does not foresee.
  std::vector<Prefetch> rows_ahead(const KernelValues& kernel) const {
    constexpr int64_t distance = 12;
    const Dims& order = pack_->mapping.order;
    std::vector<Prefetch> found;
    for (const Expr& load : pack_->exprs) {
      const bool is_copied = stage_.pairs || &load == plain_load(*pack_, pack_->stores[0].value);
      if (load.kind != Expr::Kind::load || !is_copied || !kernel.is_far(load.number)) continue;
      const auto jumps = std::find_if(order.rbegin(), order.rend(), [&](int64_t loop) {
        return pack_->stride(load.affine, loop) > 4 * mapping_.lanes;
      });
      if (jumps != order.rend())
        found.push_back({load.number, load.dtype, load.affine + distance * pack_->stride(load.affine, *jumps)});
    }
    return found;
  }

  void emit_rows(Scope scope) const {
    if (mapping_.rows < 0) return emit_panels(scope, {}, 1);
    const StageLoop& rows = stage_.loops[mapping_.rows];
    const int64_t height = mapping_.height;
    const Reg end = scope.end_of(mapping_.rows);
    std::set<int64_t> remainders{rows.extent % height};
    if (rows.limit) remainders.insert(range_of(*rows.limit, stage_.exprs).begin % height);
    remainders.erase(0);
    const Reg whole = remainders.empty() ? end : end - end % height;
    code_.loop(code_.index(0), whole, height, {},
               [&](Reg first, const Regs& none) { return emit_panels(scope, first, height), none; });
    for (const int64_t remainder : remainders)
      code_.branch(same(end - whole, remainder), {}, [&] { return emit_panels(scope, whole, remainder), Regs{}; });
  }

  void emit_panels(const Scope& scope, Reg first_row, int64_t height) const {
    emit_nest(scope, panel_, {},
              [&](const Scope& panel, const Regs& none) { return emit_block(panel, first_row, height), none; });
  }

  /// Each panel fetches its share of the next block's rows of the first operand, so that they never wait for memory.
  void fetch_ahead(const Scope& scope, Reg first_row) const {
    const Expr* load = plain_load(stage_, stage_.next[0]);
    if (load == nullptr || mapping_.rows < 0 || !scope.kernel().is_far(load->number)) return;
    const int64_t share = ceil_div(mapping_.height, stage_.loops[panel_[0]].extent);
    const Reg panel = scope.index_of(panel_[0]);
    const Reg row = panel ? first_row + lesser(panel * share, mapping_.height - share) : first_row;
    for (int64_t n = 0; n < share && n < 3; ++n)
      code_.prefetch(
          scope.at(mapping_.rows, row, mapping_.height + n).address(load->number, load->dtype, load->affine));
  }

  /// The micro-kernel: `height` rows by one panel.
  void emit_block(Scope scope, Reg first_row, int64_t height) const {
    const int64_t vectors = mapping_.lanes / lanes_;
    const Reg end = stage_.loops[mapping_.vector].limit ? scope.end_of(mapping_.vector) : Reg{};
    const auto row = [&](const Scope& outer, int64_t n) {
      return mapping_.rows < 0 ? outer : outer.at(mapping_.rows, first_row, n);
    };
    const auto columns = [&](const Scope& outer, int64_t n, Reg limit) {
      return outer.vector_at(mapping_.vector, {}, n * lanes_, lanes_, limit);
    };
    const auto each = [&](const auto& visit) {
      return mapped(sequence(height * vectors),
                    [&](int64_t n) { return visit(columns(row(scope, n / vectors), n % vectors, end), n); });
    };
    const Store& store = stage_.stores[0];

    Regs sums(height * vectors, code_.constant(dtype_, 0, lanes_));
    const auto step = [&](const Scope& at, Regs now) {
      // A pack is as wide as a panel, so it is read with no mask.
      const Regs second = mapped(sequence(vectors), [&](int64_t n) {
        return columns(at, n, pack_ != nullptr ? Reg{} : end).value(stage_.next[1]);
      });
      // Read in place, it has more rows in use than the processor can follow, so the next chunk's are fetched.
      if (const Expr* load = plain_load(stage_, stage_.next[1]);
          load != nullptr && pack_ == nullptr && mapping_.chunk >= 0 && at.kernel().is_far(load->number)) {
        const Affine next = load->affine + stage_.stride(load->affine, mapping_.chunk);
        for (int64_t lane = 0; lane < mapping_.lanes; lane += buffer_alignment / element_bytes(load->dtype))
          code_.prefetch(columns(at, 0, {}).address(load->number, load->dtype, next + lane));
      }
      for (int64_t r = 0; r < height; ++r) {
        const Reg first = code_.splat(row(at, r).value(stage_.next[0]), lanes_);
        for (int64_t n = 0; n < vectors; ++n) {
          Reg& sum = now[r * vectors + n];
          sum = stage_.pairs ? code_.multiply_add_pairs(first, second[n], sum)
                             : code_.multiply_add(first, second[n], sum);
        }
      }
      return now;
    };
    const int64_t inner = summed_.back();
    const int64_t unroll =
        height == mapping_.height && stage_.volume() >= 1 << 18 && stage_.loops[inner].granule() % 2 == 0 ? 2 : 1;
    const Accumulation accumulation(stage_);
    const int64_t trips = stage_.loops[inner].extent / unroll;
    const auto inner_loop = [&](Scope outer, const Regs& state) {
      const auto steps = [&](Reg index, Regs now) {
        if (unroll > 1) fetch_ahead(outer.at(inner, index), first_row);
        for (int64_t n = 0; n < unroll; ++n) now = step(outer.at(inner, index, n), now);
        return now;
      };
      return accumulation.loop({code_.index(0), outer.end_of(inner), unroll, trips}, state, steps, unroll);
    };
    sums = accumulation.nest(scope, summed_.first(summed_.size() - 1), sums, inner_loop,
                             accumulation.run_of(trips, unroll));

    // Each chunk starts from zero too.
    if (const Reg chunk = mapping_.chunk >= 0 ? scope.index_of(mapping_.chunk) : Reg{}) {
      sums = code_.branch(chunk > 0, sums, [&] {
        return each([&](Scope at, int64_t n) { return at.load(store.buffer, dtype_, store.address) + sums[n]; });
      });
    }
    each([&](Scope at, int64_t n) { return at.store(store, sums[n]), n; });
  }

  Code& code_;
  const Stage& stage_;
  const Mapping& mapping_;
  const Stage* pack_;
  DType dtype_;
  int64_t lanes_;
  std::span<const int64_t> around_pack_;
  std::span<const int64_t> row_loops_;
  std::span<const int64_t> panel_;
  std::span<const int64_t> summed_;
};

}  // namespace

void emit_product(const Scope& scope, const Stage* pack) { ProductEmitter(scope, pack).emit(scope); }

}  // namespace tessera::detail
