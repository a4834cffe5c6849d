#include <set>

#include "kernel/kernel.hpp"

namespace tessera::detail {
namespace {

struct BrokenRule {
  std::string_view rule;
};

void expect(bool holds, std::string_view rule) {
  if (!holds) throw BrokenRule{rule};
}

bool is_index(int64_t number, const auto& list) { return number >= 0 && number < std::ssize(list); }

/// What a stage may refer to outside itself.
struct Surroundings {
  const std::vector<KernelBuffer>& buffers;
  Dims grid;
  Dims trips;                  ///< The extents of the loops around it.
  bool runs_all_trips = true;  ///< None of them has bounds of its own.
};

class StageVerifier {
public:
  StageVerifier(const Stage& stage, const Surroundings& around) : stage_(stage), around_(around) {}

  void run() {
    for (; known_ < std::ssize(stage_.exprs); ++known_) check(stage_.exprs[known_]);
    for (const StageLoop& loop : stage_.loops) {
      expect(loop.extent >= 0, "a loop has a negative extent");
      if (loop.limit) check(*loop.limit);
    }
    for (const Store& store : stage_.stores) check(store);
    check_accumulators();
    check_mapping();
  }

  void check(const Affine& affine) const {
    for (Ref last = always; const auto& [atom, scale] : affine.terms) {
      expect(expr_at(atom).is_atom(), "an address has a term that is no index");
      expect(std::exchange(last, atom) < atom && scale != 0, "the terms of an address are not in their normal form");
    }
  }

private:
  const Expr& expr_at(Ref ref) const {
    expect(ref >= 0 && ref < known_, "an expression is used before it is defined");
    return stage_.exprs[ref];
  }

  DType type_of(Ref ref) const {
    expect(!expr_at(ref).is_atom(), "an index is used as an element");
    return expr_at(ref).dtype;
  }

  void check_guard(Ref guard) const { expect(guard == always || type_of(guard) == i1, "a guard is not an i1"); }

  void check(const Expr& expr) const {
    check(expr.affine);
    const auto counts = [&](const Dims& extents) {
      return is_index(expr.number, extents) && expr.least == 0 && expr.most + 1 == extents[expr.number];
    };
    switch (expr.kind) {
      case Expr::Kind::loop:
        return expect(counts(mapped(stage_.loops, &StageLoop::extent)), "an index does not fit its loop");
      case Expr::Kind::tile: return expect(counts(around_.grid), "a task's place does not fit the grid");
      case Expr::Kind::trip: return expect(counts(around_.trips), "a trip does not fit a loop around it");
      case Expr::Kind::quotient:
        return expect(expr.number > 0 && range_of(expr.affine, stage_.exprs).begin >= 0, "a quotient may be negative");
      case Expr::Kind::data:
        return expect(expr.arguments.size() == 1 && is_integer(type_of(expr.arguments[0])),
                      "an index is not an integer");
      case Expr::Kind::state: return expect(is_index(expr.number, stage_.initial), "there is no such accumulator");
      case Expr::Kind::load: return check_access(expr.number, expr.dtype, expr.affine, expr.guard());
      case Expr::Kind::apply: return check_function(expr);
      default: return;
    }
  }

  void check_function(const Expr& expr) const {
    const Signature signature{mapped(expr.arguments, [&](Ref argument) { return TensorType(type_of(argument)); })};
    try {
      const DType result = Elementwise{expr.fn(), expr.dtype}.infer(signature)[0].dtype();
      expect(result == expr.dtype, "a function's result has another type than it says");
    } catch (const ProgramError&) {
      expect(false, "a function does not take such arguments");
    }
  }

  void check(const Store& store) const {
    check(store.address);
    check_access(store.buffer, type_of(store.value), store.address, store.guard, /*is_load=*/false);
    const KernelBuffer& buffer = around_.buffers[store.buffer];
    expect(buffer.space != Space::registers || (store.guard == always && !has_limits()),
           "only some threads write registers");
  }

  bool has_limits() const {
    return std::ranges::any_of(stage_.loops, [](const StageLoop& loop) { return loop.limit.has_value(); });
  }

  void check_access(int64_t number, DType dtype, const Affine& address, Ref guard, bool is_load = true) const {
    check_guard(guard);
    expect(is_index(number, around_.buffers), "there is no such buffer");
    const KernelBuffer& buffer = around_.buffers[number];
    expect(buffer.dtype == dtype || element_bytes(buffer.dtype) != element_bytes(dtype),
           "an access has another type than its buffer");
    expect(buffer.line == 0 || guard == always || !is_load, "a swizzled matrix is read under a guard");

    bool takes_all_values = guard == always && around_.runs_all_trips && !has_limits();
    for (const Affine::Term term : address.terms) {
      const Expr& atom = stage_.exprs[term.atom];
      const bool may_spread = stage_.mapping.order.empty() || !stage_.mapping.spread.empty();
      const bool is_spread = atom.kind == Expr::Kind::loop && may_spread;
      expect(buffer.space != Space::registers || is_spread, "a loop that is not spread addresses registers");
      takes_all_values = takes_all_values && atom.kind != Expr::Kind::quotient && atom.kind != Expr::Kind::data;
    }
    const Interval range = range_of(address, stage_.exprs);
    expect(!takes_all_values || (range.begin >= 0 && range.end <= elements_in(dtype, buffer.bytes())),
           "an access is outside its buffer");
  }

  void check_accumulators() const {
    const std::vector<DType> initial = mapped(stage_.initial, [&](Ref ref) { return type_of(ref); });
    const std::vector<DType> next = mapped(stage_.next, [&](Ref ref) { return type_of(ref); });
    if (stage_.resumes) check_guard(*stage_.resumes);
    expect(!stage_.resumes || stage_.kind == Stage::Kind::product, "a stage resumes, and is no product");
    switch (stage_.kind) {
      case Stage::Kind::product:
        expect(initial.size() == 1 || initial.size() == 2, "a product needs one sum, or one more for its groups");
        return expect(next == joined(std::vector(2, initial.back()), std::vector(initial.size() - 1, initial[0])),
                      "a product needs two operands of its sum's type");
      case Stage::Kind::sort:
        return expect(initial.size() == 1 && next == std::vector{i1} && stage_.loops.size() >= 2,
                      "a sort needs a comparison of two loops");
      case Stage::Kind::reduce:
      case Stage::Kind::scan:
        return expect(!initial.empty() && next == initial, "an accumulator changes its type, or is missing");
      default:
        return expect(initial.empty() && next.empty() && stage_.loops_of(StageLoop::Kind::reduced).empty(),
                      "a map accumulates");
    }
  }

  void check_mapping() const {
    const Mapping& mapping = stage_.mapping;
    const int64_t loops = std::ssize(stage_.loops);
    const bool orders_all = std::ssize(mapping.order) == loops && are_distinct_dims(mapping.order, loops);
    expect(mapping.order.empty() || orders_all, "the order does not have each loop once");
    for (const int64_t loop : joined({mapping.vector, mapping.across, mapping.rows, mapping.beside},
                                     mapped(mapping.spread, &ThreadDigit::loop)))
      expect(loop == no_loop || is_index(loop, stage_.loops), "a mapping names a loop that is not there");
    expect(mapping.vector == no_loop || stage_.loops[mapping.vector].kind != StageLoop::Kind::serial,
           "a serial loop runs in lanes");
    for (const Prefetch& ahead : mapping.prefetches) {
      check(ahead.address);
      expect(is_index(ahead.buffer, around_.buffers), "there is no such buffer");
    }
  }

  const Stage& stage_;
  const Surroundings& around_;
  Ref known_ = 0;  ///< The expressions before it have been checked.
};

/// Follows what the buffers of a task hold through its statements.
class KernelVerifier {
public:
  explicit KernelVerifier(const Kernel& kernel) : kernel_(kernel) {}

  void run() {
    for (int64_t number = 0; const KernelBuffer& buffer : kernel_.buffers) {
      expect(buffer.is_argument() == (number < kernel_.arguments()), "the arguments do not come first");
      ++number;
    }
    check(kernel_.body, {kernel_.buffers, kernel_.grid});
  }

private:
  using Buffers = std::set<int64_t>;

  bool is_own(int64_t buffer) const { return kernel_.buffers[buffer].space != Space::global; }

  void check(const Statements& statements, const Surroundings& around) {
    for (const Statement& statement : statements) {
      if (const auto* stage = std::get_if<Stage>(&statement)) check(*stage, around);
      if (const auto* loop = std::get_if<TileLoop>(&statement)) check(*loop, around);
    }
  }

  void check(const Stage& stage, const Surroundings& around) {
    StageVerifier(stage, around).run();
    for (const MemoryAccess& access : accesses(stage)) {
      const int64_t buffer = access.buffer;
      const bool reads = !access.writes || stage.resumes == always;
      expect(!reads || !is_own(buffer) || written_.contains(buffer), "a tile is read before it is written");
      if (reads && !fresh_.contains(buffer)) inherited_.insert(buffer);
      if (access.writes) written_.insert(buffer);
      if (access.writes && !stage.resumes) fresh_.insert(buffer);
    }
  }

  void check(const TileLoop& loop, Surroundings around) {
    const Stage bounds{.exprs = loop.exprs};
    check(bounds, around);
    StageVerifier verifier(bounds, around);
    verifier.run();
    verifier.check(loop.first);
    verifier.check(loop.limit.value_or(Affine{}));
    for (const int64_t buffer : loop.carried)
      expect(is_index(buffer, kernel_.buffers) && is_own(buffer), "a loop carries what is no tile");

    around.trips.push_back(loop.extent);
    around.runs_all_trips = around.runs_all_trips && !loop.limit && loop.first == Affine{};
    const Buffers before = written_;
    const Buffers outer_fresh = std::exchange(fresh_, {});
    const Buffers outer_inherited = std::exchange(inherited_, {});
    check(loop.body, around);

    for (const auto& [buffer, access] : uses_of(loop)) {
      if (!is_own(buffer) || !writes(access) || contains(loop.carried, buffer)) continue;
      expect(loop.extent == 1 || !inherited_.contains(buffer),
             "a trip reads a tile of the one before it, which the loop does not carry");
      written_.erase(buffer);
    }
    for (const int64_t buffer : loop.carried) {
      const KernelBuffer& tile = kernel_.buffers[buffer];
      const bool awaits_mapping = tile.line > 0;
      expect(tile.space == Space::local || awaits_mapping || before.contains(buffer),
             "a loop carries registers that hold nothing");
    }
    std::erase_if(inherited_, [&](int64_t buffer) { return outer_fresh.contains(buffer); });
    inherited_.insert(outer_inherited.begin(), outer_inherited.end());
    fresh_ = outer_fresh;
  }

  const Kernel& kernel_;
  Buffers written_;    ///< That hold something.
  Buffers fresh_;      ///< That this trip of the innermost loop has written.
  Buffers inherited_;  ///< That it has read before it wrote them.
};

}  // namespace

void verify(const Kernel& kernel) try { KernelVerifier(kernel).run(); } catch (const BrokenRule& broken) {
  throw InternalError("a kernel is not valid: {}\n{}", broken.rule, to_text(kernel));
}

void verify(const Stage& stage, const std::vector<KernelBuffer>& buffers) try {
  const Surroundings around{buffers};
  StageVerifier(stage, around).run();
} catch (const BrokenRule& broken) {
  throw InternalError("a stage is not valid: {}\n{}", broken.rule, to_text(stage, ""));
}

}  // namespace tessera::detail
