// The kernel of a scan, or of a reduction that must keep its order. Each thread walks one line. Where the lines lie one
// after another, a warp would then touch a sector for each lane, so they pass through shared memory:
//
//   accumulators = their initial values
//   for each chunk of the lines
//     fetch it, with neighbouring threads along a line
//     walk it, with a thread for each line
//     of a scan: put its results as it was fetched
//   of a reduction: store the results

#include "gpu/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

using Kind = StageLoop::Kind;

constexpr int64_t lines_of_block = 128;
constexpr int64_t longest_chunk_bytes = 128;
constexpr int64_t shortest_chunk = 2;
constexpr int64_t bank_bytes = 4;

class LineKernel {
public:
  LineKernel(Kernel& kernel, const ProcessorTraits& traits)
      : kernel_(kernel),
        whole_(std::get<Stage>(kernel.body[0])),
        parallel_(parallel_order(whole_)),
        reduced_(whole_.loops_of(Kind::reduced)),
        lines_(whole_.steps(parallel_)),
        steps_(whole_.steps(reduced_)),
        blocks_(ceil_div(lines_, lines_of_block)),
        chunk_(std::min(next_power_of_two(steps_), longest_chunk_bytes)) {
    const std::vector<LoopSet> dependencies = whole_.dependencies();
    int64_t bytes = 0;
    for (Ref ref = 0; ref < std::ssize(whole_.exprs); ++ref) {
      const Expr& expr = whole_.exprs[ref];
      if (expr.kind != Expr::Kind::load || dependencies[ref] == LoopSet::all() || !runs_along_line(expr.affine))
        continue;
      staged_loads_.push_back(ref);
      bytes += element_bytes(expr.dtype);
    }
    for (const Store& store : whole_.stores)
      stages_stores_ = stages_stores_ || (whole_.kind == Stage::Kind::scan && runs_along_line(store.address));
    for (const Store& store : whole_.stores)
      bytes += stages_stores_ ? element_bytes(whole_.exprs[store.value].dtype) : 0;
    while (chunk_ * bytes * lines_of_block > traits.cache_bytes) chunk_ /= 2;
    if (bytes == 0 || chunk_ < shortest_chunk) chunk_ = steps_;
    else is_staged_ = true;
    chunks_ = ceil_div(steps_, chunk_);
  }

  void build() {
    kernel_.grid = {blocks_};
    kernel_.threads = lines_of_block;
    if (!is_staged_) {
      kernel_.body = {Step(*this, Kind::reduced).finish()};
      return;
    }
    for (const Ref load : staged_loads_) loaded_.push_back(add_tile(whole_.exprs[load].dtype));
    for (const Store& store : whole_.stores) {
      if (stages_stores_) stored_.push_back(add_tile(whole_.exprs[store.value].dtype));
    }
    for (const Ref first : whole_.initial)
      states_.push_back(kernel_.add_buffer({whole_.exprs[first].dtype, lines_of_block, Space::local}));

    TileLoop loop{.extent = chunks_, .carried = states_};
    if (!loaded_.empty()) loop.body.emplace_back(fetch());
    loop.body.emplace_back(walk());
    if (stages_stores_) loop.body.emplace_back(put());
    if (whole_.has_two_parts) loop.body.emplace_back(move_recent_part());
    kernel_.body = {start(), std::move(loop)};
    if (whole_.kind == Stage::Kind::reduce) kernel_.body.emplace_back(finish());
  }

private:
  /// Builds a stage over the block's lines.
  struct Line : StageRewriter {
    explicit Line(const LineKernel& owner) : StageRewriter(owner.whole_), owner(owner) {
      const Affine first = builder.tile(0, owner.blocks_) * lines_of_block;
      line = add_loop(lines_of_block, Kind::parallel, first, owner.lines_);
      set_digits(owner.parallel_, first + line);
    }

    Affine add_loop(int64_t extent, Kind kind, const Affine& first, int64_t end) {
      return builder.add_loop({extent, kind, end % extent == 0 ? std::nullopt : std::optional(Affine{end} - first)});
    }

    Ref held(std::size_t state) {
      const int64_t buffer = owner.states_[state];
      return builder.load(buffer, owner.kernel_.buffers[buffer].dtype, line, always);
    }

    const LineKernel& owner;
    Affine line;
  };

  /// And over the steps of a chunk.
  struct Step : Line {
    Step(const LineKernel& owner, Kind kind) : Line(owner) {
      const Affine first = builder.trip(0, owner.chunks_) * owner.chunk_;
      step = add_loop(owner.chunk_, kind, first, owner.steps_);
      set_digits(owner.reduced_, first + step);
    }

    Affine place_in(int64_t tile) const {
      return line * (owner.kernel_.buffers[tile].elements / lines_of_block) + step;
    }
    Ref from(int64_t tile) { return builder.load(tile, owner.kernel_.buffers[tile].dtype, place_in(tile), always); }

    Affine step;
  };

  bool runs_along_line(const Affine& address) const {
    return !parallel_.empty() && std::abs(whole_.stride(address, reduced_.back())) == 1 &&
           std::abs(whole_.stride(address, parallel_.back())) > 1;
  }

  /// Its lines start in different banks.
  int64_t add_tile(DType dtype) {
    const int64_t pitch = chunk_ + std::max<int64_t>(elements_in(dtype, bank_bytes), 1);
    return kernel_.add_buffer({dtype, lines_of_block * pitch, Space::local});
  }

  Stage start() const {
    Line stage(*this);
    std::vector<Store> stores;
    for (std::size_t n = 0; n < states_.size(); ++n)
      stores.push_back({states_[n], stage.line, stage.copy(whole_.initial[n])});
    return stage.builder.finish(Stage::Kind::map, stores);
  }

  Stage fetch() const {
    Step stage(*this, Kind::parallel);
    std::vector<Store> stores;
    for (std::size_t n = 0; n < loaded_.size(); ++n)
      stores.push_back({loaded_[n], stage.place_in(loaded_[n]), stage.copy(staged_loads_[n])});
    return stage.builder.finish(Stage::Kind::map, stores);
  }

  Stage walk() const {
    Step step(*this, Kind::reduced);
    for (std::size_t n = 0; n < loaded_.size(); ++n) step.replace(staged_loads_[n], step.from(loaded_[n]));
    std::vector<Store> stores;
    std::vector<Ref> initial;
    for (std::size_t n = 0; n < states_.size(); ++n) {
      initial.push_back(step.held(n));
      const Ref state = step.builder.state(static_cast<int64_t>(n), kernel_.buffers[states_[n]].dtype);
      stores.push_back({states_[n], step.line, state});
    }
    for (std::size_t n = 0; whole_.kind == Stage::Kind::scan && n < whole_.stores.size(); ++n) {
      const Store& store = whole_.stores[n];
      if (stages_stores_) stores.push_back({stored_[n], step.place_in(stored_[n]), step.copy(store.value)});
      else stores.push_back({store.buffer, step.copy(store.address), step.copy(store.value)});
    }
    const std::vector<Ref> next = mapped(whole_.next, [&](Ref ref) { return step.copy(ref); });
    Stage stage = step.builder.finish(whole_.kind, stores);
    stage.initial = initial;
    stage.next = next;
    return stage;
  }

  Stage put() const {
    Step stage(*this, Kind::parallel);
    std::vector<Store> stores;
    for (std::size_t n = 0; n < stored_.size(); ++n)
      stores.push_back({whole_.stores[n].buffer, stage.copy(whole_.stores[n].address), stage.from(stored_[n])});
    return stage.builder.finish(Stage::Kind::map, stores);
  }

  /// As `Accumulation` does after each run, by Knuth's two-sum.
  Stage move_recent_part() const {
    Line stage(*this);
    ExprBuilder& builder = stage.builder;
    const auto minus = [&](Ref a, Ref b) { return builder.apply(Fn::subtract, {a, b}); };
    const Ref recent = stage.held(0);
    const Ref earlier = stage.held(1);
    const Ref total = builder.apply(Fn::add, {earlier, recent});
    const Ref moved = minus(total, earlier);
    const Ref left = builder.apply(Fn::add, {minus(earlier, minus(total, moved)), minus(recent, moved)});
    const Ref kept = builder.where(builder.apply(Fn::eq, {minus(left, left), builder.constant(f32, 0)}), left);
    return stage.builder.finish(Stage::Kind::map, {{states_[0], stage.line, kept}, {states_[1], stage.line, total}});
  }

  Stage finish() const {
    Line stage(*this);
    for (Ref ref = 0; ref < std::ssize(whole_.exprs); ++ref) {
      if (whole_.exprs[ref].kind == Expr::Kind::state) stage.replace(ref, stage.held(whole_.exprs[ref].number));
    }
    const auto copied = [&](const Store& any) {
      return Store{any.buffer, stage.copy(any.address), stage.copy(any.value)};
    };
    return stage.builder.finish(Stage::Kind::map, mapped(whole_.stores, copied));
  }

  Kernel& kernel_;
  Stage whole_;
  Dims parallel_;
  Dims reduced_;
  int64_t lines_;
  int64_t steps_;
  int64_t blocks_;
  int64_t chunk_;
  int64_t chunks_ = 1;
  bool is_staged_ = false;
  bool stages_stores_ = false;
  std::vector<Ref> staged_loads_;
  Dims loaded_;  ///< The tile of each of those.
  Dims stored_;  ///< And of each store.
  Dims states_;
};

}  // namespace

BoundKernel make_line_kernel(const Stage& whole, const std::vector<Buffer>& buffers, const ProcessorTraits& traits) {
  BoundKernel bound = with_own_buffers({.body = {whole}}, buffers);
  LineKernel(bound.kernel, traits).build();
  return bound;
}

}  // namespace tessera::detail
