#include "cpu/passes.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t most_lines_at_step = 16;  ///< More than a core can have under way.

/// A load of a pack that copies some runs of a far buffer, and others at the next trip.
struct Source {
  Stage pack;
  Ref load;
};

class TripPrefetcher {
public:
  TripPrefetcher(const Kernel& kernel, const ProcessorTraits& traits) : kernel_(kernel), traits_(traits) {}

  void visit(Statements& statements, int64_t depth) const {
    for (Statement& statement : statements) {
      auto* loop = std::get_if<TileLoop>(&statement);
      if (loop == nullptr) continue;
      const std::map<int64_t, Source> sources = sources_in(loop->body, depth);
      Stage* host = sources.empty() ? nullptr : busiest_stage(loop->body);
      if (host != nullptr) add_prefetches(*host, sources, depth);
      visit(loop->body, depth + 1);
    }
  }

private:
  static Ref trip_in(const Stage& stage, int64_t depth) {
    const auto found = std::ranges::find_if(
        stage.exprs, [&](const Expr& expr) { return expr.kind == Expr::Kind::trip && expr.number == depth; });
    return found == stage.exprs.end() ? always : static_cast<Ref>(found - stage.exprs.begin());
  }

  /// By buffer. Of two packs of one, the later has the guards that keep a lookup inside its table.
  std::map<int64_t, Source> sources_in(const Statements& body, int64_t depth) const {
    std::map<int64_t, Source> found;
    for_each_stage(body, [&](const Stage& pack) {
      if (pack.kind != Stage::Kind::pack || pack.loops.size() < 2 || trip_in(pack, depth) == always) return;
      const auto is_deeper = [&](const Expr& expr) { return expr.kind == Expr::Kind::trip && expr.number > depth; };
      for (Ref ref = 0; std::ranges::none_of(pack.exprs, is_deeper) && ref < std::ssize(pack.exprs); ++ref) {
        const Expr& load = pack.exprs[ref];
        if (load.kind == Expr::Kind::load && pack.stride(load.affine, std::ssize(pack.loops) - 1) == 1 &&
            is_far(kernel_.buffers[load.number], traits_))
          found.insert_or_assign(load.number, Source{pack, ref});
      }
    });
    return found;
  }

  /// Among those that each trip runs at most once.
  static Stage* busiest_stage(Statements& body) {
    Stage* best = nullptr;
    const auto work = [](const Stage* stage) { return stage == nullptr ? 0 : stage->volume() * stage->cost(); };
    for (Statement& statement : body) {
      auto* loop = std::get_if<TileLoop>(&statement);
      Stage* own = loop != nullptr && loop->extent == 1 ? busiest_stage(loop->body) : std::get_if<Stage>(&statement);
      const bool computes = own != nullptr && (own->kind == Stage::Kind::map || own->kind == Stage::Kind::reduce);
      // Of two versions, the first is the usual one.
      const bool is_other_version =
          loop != nullptr && best != nullptr && own != nullptr && own->volume() == best->volume();
      if (computes && !is_other_version && own->mapping.across == no_loop && work(own) > work(best)) best = own;
    }
    return best;
  }

  /// Each step of the host takes its share of the cache lines.
  static void add_prefetches(Stage& host, const std::map<int64_t, Source>& sources, int64_t depth) {
    StageRewriter rewriter(host);
    rewriter.keep_loops();
    ExprBuilder& builder = rewriter.builder;
    Mapping mapping = host.mapping;
    Affine step;
    int64_t steps = 1;
    for (const int64_t loop : mapping.order) {
      if (host.loops[loop].kind != StageLoop::Kind::parallel) continue;
      const int64_t lanes = loop == mapping.vector ? mapping.lanes : 1;
      const int64_t count = ceil_div(host.loops[loop].extent, lanes);
      step = step * count + builder.quotient(rewriter.indices[loop], lanes);
      steps *= count;
    }

    for (const auto& [buffer, source] : sources) {
      const Expr& load = source.pack.exprs[source.load];
      const int64_t line = elements_in(load.dtype, buffer_alignment);
      Dims lines = mapped(source.pack.loops, &StageLoop::extent);
      lines.back() = ceil_div(lines.back(), line);
      const int64_t share = ceil_div(product(lines), steps);
      const bool looks_up = contains(mapped(source.pack.exprs, &Expr::kind), Expr::Kind::data);
      if (share > most_lines_at_step || (looks_up && share * steps != product(lines))) continue;
      for (int64_t n = 0; n < share; ++n) {
        ExprCopier copier(source.pack, builder);
        copier.indices = digits_of(step * share + n, lines, builder);
        copier.indices.back() = copier.indices.back() * line;
        const Ref trip = trip_in(source.pack, depth);
        copier.replace_atom(trip, next_trip(builder, source.pack.exprs[trip]));
        mapping.prefetches.push_back({buffer, load.dtype, copier.copy(load.affine)});
      }
    }
    host = rewriter.finish();
    host.mapping = std::move(mapping);
  }

  /// Or the last once more.
  static Affine next_trip(ExprBuilder& builder, const Expr& trip) {
    const Ref next = builder.index(builder.trip(trip.number, trip.most + 1) + 1, i64);
    return builder.data(builder.apply(Fn::minimum, {next, builder.constant(i64, trip.most)}), {0, trip.most + 1});
  }

  const Kernel& kernel_;
  const ProcessorTraits& traits_;
};

}  // namespace

void prefetch_next_trip(Kernel& kernel, const ProcessorTraits& traits) {
  TripPrefetcher(kernel, traits).visit(kernel.body, 0);
}

}  // namespace tessera::detail
