#include "codegen/scope.hpp"

#include "codegen/functions.hpp"
#include "codegen/swizzle.hpp"

namespace tessera::detail {

using Kind = Expr::Kind;

namespace {

bool is_exp(const Expr& expr) { return expr.kind == Kind::apply && expr.fn() == Fn::exp && expr.dtype == f32; }

/// The `x` of an `exp(minimum(x, 0))` of f32.
std::optional<Ref> capped_exponent(const Stage& stage, const Expr& expr) {
  if (!is_exp(expr)) return std::nullopt;
  const Expr& exponent = stage.exprs[expr.arguments[0]];
  if (exponent.kind != Kind::apply || exponent.fn() != Fn::minimum) return std::nullopt;
  const Expr& cap = stage.exprs[exponent.arguments[1]];
  return cap.kind == Kind::constant && cap.bits == 0 ? std::optional(exponent.arguments[0]) : std::nullopt;
}

/// The product that `expr` adds to a product's sum after a group, if it does.
const Expr* scaled_group(const Stage& stage, const Expr& expr, LoopSet dependencies) {
  if (!stage.has_groups() || expr.fn() != Fn::add || !dependencies.has(LoopSet::accumulation)) return nullptr;
  const Expr& term = stage.exprs[expr.arguments[1]];
  return term.kind == Kind::apply && term.fn() == Fn::multiply ? &term : nullptr;
}

}  // namespace

Scope::Scope(KernelValues& kernel, const Stage& stage)
    : kernel_(&kernel),
      stage_(&stage),
      dependencies_(std::make_shared<const std::vector<LoopSet>>(stage.dependencies())),
      values_(stage.exprs.size()),
      indices_(stage.loops.size()),
      offsets_(stage.loops.size()) {}

void Scope::forget(int64_t loop) {
  for (std::size_t ref = 0; ref < values_.size(); ++ref) {
    if (changes(static_cast<Ref>(ref), loop)) values_[ref] = {};
  }
}

Scope Scope::at(int64_t loop, Reg index, int64_t offset) const {
  Scope inner = *this;
  inner.indices_[loop] = index;
  inner.offsets_[loop] = offset;
  inner.entered_.add(loop);
  inner.forget(loop);
  if (loop == vector_) {
    inner.vector_ = no_loop;
    inner.lanes_ = 1;
    inner.mask_ = {};
  }
  return inner;
}

Scope Scope::vector_at(int64_t loop, Reg index, int64_t offset, int64_t lanes, Reg end) const {
  Scope inner = at(loop, index, offset);
  inner.vector_ = loop;
  inner.lanes_ = lanes;
  if (!end) return inner;
  const Reg steps_left = (index ? end - index : end) - offset;
  inner.mask_ = code().steps(i32, lanes, 1) < code().cast(lesser(steps_left, lanes), i32);
  return inner;
}

Reg Scope::end_of(int64_t loop) {
  const StageLoop& own = stage_->loops[loop];
  return own.limit ? lesser(first_lane(split(*own.limit)), own.extent) : code().index(own.extent);
}

void Scope::set_state(Regs state) {
  state_ = std::move(state);
  forget(LoopSet::accumulation);
}

void Scope::hoist(const std::vector<Ref>& roots) {
  std::vector<bool> needed(values_.size());
  for (const Ref root : roots) {
    if (root != always) needed[root] = true;
  }
  for (auto ref = static_cast<Ref>(values_.size()) - 1; ref >= 0; --ref) {
    const Expr& expr = stage_->exprs[ref];
    if (!needed[ref] || values_[ref] || expr.kind <= Kind::trip) continue;
    if (dependencies()[ref].is_within(entered_)) {
      value(ref);
      continue;
    }
    for (const Ref argument : expr.arguments) needed[argument] = true;
    for (const Affine::Term term : expr.affine.terms) needed[term.atom] = true;
  }
}

Scope::Linear Scope::split(const Affine& affine) {
  Linear linear{.constant = affine.constant};
  const auto add = [](Reg& sum, Reg value, int64_t scale) {
    if (scale != 1) value = value * scale;
    sum = sum ? sum + value : value;
  };
  const DType scalar_type = scalar_index_type(affine);
  // Outer loops first, so that their part of the sum can leave the inner ones.
  std::vector<Affine::Term> terms = affine.terms;
  const auto depth = [&](Affine::Term term) {
    return stage_->exprs[term.atom].kind == Kind::loop
               ? detail::index_of(stage_->mapping.order, stage_->exprs[term.atom].number)
               : -1;
  };
  std::stable_sort(terms.begin(), terms.end(), [&](Affine::Term a, Affine::Term b) { return depth(a) < depth(b); });
  for (const auto& [atom, scale] : terms) {
    const Expr& expr = stage_->exprs[atom];
    if (expr.kind == Kind::loop) {
      linear.constant += scale * offsets_[expr.number];
      if (expr.number == vector_) linear.step = scale;
      if (indices_[expr.number]) add(linear.base, code().cast(indices_[expr.number], scalar_type), scale);
    } else if (const Reg index = value(atom); index.lanes == 1) {
      add(linear.base, code().cast(index, scalar_type), scale);
    } else {
      add(linear.spread, code().cast(index, index_type(affine)), scale);
    }
  }
  if (linear.base) linear.base = code().cast(linear.base, i64);
  return linear;
}

Reg Scope::first_lane(const Linear& linear) const {
  return !linear.base           ? code().index(linear.constant)
         : linear.constant == 0 ? linear.base
                                : linear.base + linear.constant;
}

/// i32 where no part of the sum can overflow it.
DType Scope::index_type(const Affine& affine) const {
  double bound = std::abs(static_cast<double>(affine.constant));
  for (const auto& [atom, scale] : affine.terms)
    bound += std::abs(static_cast<double>(scale)) *
             static_cast<double>(std::max(-stage_->exprs[atom].least, stage_->exprs[atom].most) + lanes_);
  return bound < INT32_MAX ? i32 : i64;
}

/// Only sums of digits that differ from thread to thread gain by i32. In i64, LLVM finds the addresses that step by a
/// constant, and ptxas the numbers that a whole warp shares.
DType Scope::scalar_index_type(const Affine& affine) const {
  const auto is_digit = [&](Affine::Term term) {
    return stage_->exprs[term.atom].kind == Kind::quotient && !is_fixed(term.atom);
  };
  return code().has_narrow_indices() && std::ranges::any_of(affine.terms, is_digit) ? index_type(affine) : i64;
}

Reg Scope::index_value(const Affine& affine) {
  const Linear linear = split(affine);
  if (linear.step == 0 && !linear.spread) return first_lane(linear);
  const DType dtype = index_type(affine);
  const Reg lanes = linear.step == 0 ? linear.spread
                    : linear.spread  ? linear.spread + code().steps(dtype, lanes_, linear.step)
                                     : code().steps(dtype, lanes_, linear.step);
  return lanes + code().cast(first_lane(linear), dtype);
}

/// What moves all elements alike stays outside the swizzle, so that loops and instructions can add it.
Pointer Scope::swizzled_address(int64_t buffer, const Affine& index) {
  const KernelBuffer& matrix = kernel_->kernel.buffers[buffer];
  const Swizzle swizzle(matrix);
  const auto is_slot = [&](Affine::Term term) {
    return stage_->exprs[term.atom].kind != Kind::loop && term.scale % (Swizzle::period * swizzle.line) == 0;
  };
  Affine within = index;
  std::erase_if(within.terms, is_slot);
  Affine slot = index - within;
  for (Affine::Term& term : slot.terms) term.scale = term.scale / swizzle.line * swizzle.span;

  Linear linear = split(within);
  const int64_t constant = swizzle.linear_part(linear.constant);
  linear.constant -= constant;
  const Reg place = swizzle.place(code().cast(first_lane(linear), u32)) + code().cast(first_lane(split(slot)), u32);
  const Pointer base = code().offset(kernel_->buffers[buffer], matrix.dtype, code().cast(place, i64));
  return code().offset(base, matrix.dtype, code().index(swizzle.in_panels(constant)));
}

Pointer Scope::address(int64_t buffer, DType dtype, const Affine& index) {
  if (kernel_->kernel.buffers[buffer].line > 0) return swizzled_address(buffer, index);
  Pointer base = kernel_->buffers[buffer];
  Affine own = index;
  if (code().has_narrow_indices()) {
    // What the block shares comes first, and is computed once for all its accesses.
    std::erase_if(own.terms, [&](Affine::Term term) { return is_fixed(term.atom); });
    if (const Reg shared = split(index - own).base) base = code().offset(base, dtype, shared);
  }
  const Linear linear = split(own);
  if (linear.base) base = code().offset(base, dtype, linear.base);
  return linear.constant == 0 ? base : code().offset(base, dtype, code().index(linear.constant));
}

/// The length of the runs of lanes in which an expression is known not to change.
int64_t Scope::equal_lanes(Ref ref) const {
  if (vector_ == no_loop || mask_) return 1;
  return std::gcd(std::gcd(constant_run(*stage_, dependencies(), ref, vector_), lanes_), offsets_[vector_]);
}

/// The terms that differ from lane to lane, apart from the vector loop's own.
std::vector<Affine::Term> Scope::spreading_terms(const Affine& index) {
  std::vector<Affine::Term> terms = index.terms;
  std::erase_if(terms, [&](Affine::Term term) {
    return stage_->exprs[term.atom].kind == Kind::loop || value(term.atom).lanes == 1;
  });
  return terms;
}

/// One element for all lanes.
Reg Scope::load_one(int64_t buffer, DType dtype, const Affine& index, Reg guard) {
  if (!guard) return code().load(address(buffer, dtype, index), dtype);
  const Reg at = index_value(index);
  const int64_t elements = elements_in(dtype, kernel_->kernel.buffers[buffer].bytes());
  const Reg wanted = guard.lanes == 1 ? guard : code().bitcast(at, u64) < elements;
  const auto fetch = [&](Reg place) {
    return code().load(code().offset(kernel_->buffers[buffer], dtype, place), dtype);
  };
  // Any place inside the buffer will do if no lane wants the element, and costs less than a branch.
  if (!contains(kernel_->contested, buffer)) return fetch(choose(wanted, at, code().index(0)));
  return code().branch(wanted, {code().constant(dtype, 0)}, [&] { return Regs{fetch(at)}; })[0];
}

int64_t Scope::register_of(const Affine& index, int64_t lane) const {
  int64_t number = index.constant;
  for (const auto& [atom, scale] : index.terms) {
    const int64_t loop = stage_->exprs[atom].number;
    number += scale * (offsets_[loop] + (loop == vector_ ? lane : 0));
  }
  return number;
}

std::vector<Pointer> Scope::addresses_of_lanes(int64_t buffer, DType dtype, const Affine& index) {
  const Linear linear = split(index);
  const Pointer first = code().offset(kernel_->buffers[buffer], dtype, first_lane(linear));
  return mapped(sequence(lanes_), [&](int64_t lane) {
    const Pointer stepped = code().offset(first, dtype, code().index(lane * linear.step));
    return linear.spread ? code().offset(stepped, dtype, code().cast(code().lane(linear.spread, lane), i64)) : stepped;
  });
}

/// From whole vectors, of which the last ends at the last element that is wanted.
Reg Scope::load_every(int64_t step, int64_t buffer, DType dtype, const Affine& index) {
  Reg all;
  for (int64_t part = 0; part < step; ++part) {
    const int64_t first = std::min(part * lanes_, (lanes_ - 1) * (step - 1));
    const Reg loaded = code().load(address(buffer, dtype, index + first), dtype, lanes_);
    const auto source = [&](int64_t lane) {
      const int64_t place = lane * step - first;
      const bool is_here = place >= 0 && place < lanes_;
      return is_here ? lanes_ + place : lane;
    };
    all = code().shuffle(all ? all : loaded, loaded, mapped(sequence(lanes_), source));
  }
  return all;
}

/// Whether data decides a guard for all lanes. To load from some other place then costs less than a wrong guess.
bool Scope::is_unforeseeable(Reg guard, const Affine& index) const {
  const auto is_data = [&](Affine::Term term) {
    return stage_->exprs[term.atom].kind == Kind::data && !is_fixed(term.atom);
  };
  return code().guesses_branches() && guard && guard.lanes == 1 && std::ranges::any_of(index.terms, is_data);
}

Reg Scope::load(int64_t buffer, DType dtype, const Affine& index, Reg guard) {
  if (kernel_->kernel.buffers[buffer].space == Space::registers) {
    const auto held = [&](int64_t lane) { return kernel_->registers.at(buffer).at(register_of(index, lane)); };
    return code().vector_of(mapped(sequence(stage_->stride(index, vector_) == 0 ? 1 : lanes_), held));
  }
  const std::vector<Affine::Term> spreading = spreading_terms(index);
  const bool spreads = !spreading.empty();
  const int64_t step = stage_->stride(index, vector_);
  if (step == 0 && !spreads) return load_one(buffer, dtype, index, guard);
  const Reg mask = both(mask_, guard);
  if (!spreads && step == 1 && is_unforeseeable(guard, index) && !mask_ &&
      elements_in(dtype, kernel_->kernel.buffers[buffer].bytes()) >= lanes_) {
    const Reg first = choose(guard, first_lane(split(index)), code().index(0));
    return code().load(code().offset(kernel_->buffers[buffer], dtype, first), dtype, lanes_);
  }
  if (!spreads && step == 1) return code().load(address(buffer, dtype, index), dtype, lanes_, mask);
  if (!spreads && step == -1 && !mask) {
    const Reg backwards = code().load(address(buffer, dtype, index + (1 - lanes_)), dtype, lanes_);
    return code().shuffle(backwards, backwards,
                          mapped(sequence(lanes_), [&](int64_t lane) { return lanes_ - 1 - lane; }));
  }
  if (!spreads && step > 1 && step <= longest_shuffled_step && step <= lanes_ && !mask)
    return load_every(step, buffer, dtype, index);
  const Expr& divided = stage_->exprs[spreads ? spreading[0].atom : 0];
  const bool counts_up = spreading.size() == 1 && spreading[0].scale == 1 &&
                         linear_stride(*stage_, dependencies(), divided.affine, vector_) == 1;
  const int64_t run = counts_up ? equal_lanes(spreading[0].atom) : 1;
  if (run > 1 && run == divided.number && step == 0 && mask.lanes == 1) {
    const Reg few = code().load(at_first_lane().address(buffer, dtype, index), dtype, lanes_ / run, mask);
    return code().shuffle(few, few, mapped(sequence(lanes_), [&](int64_t lane) { return lane / run; }));
  }
  if (!mask && !code().has_quick_gathers())
    return code().vector_of(
        mapped(addresses_of_lanes(buffer, dtype, index), [&](Pointer at) { return code().load(at, dtype); }));
  return code().gather(code().offset(kernel_->buffers[buffer], dtype, index_value(index)), dtype, lanes_, mask);
}

void Scope::store(const Store& store, Reg value) {
  if (known(store.guard) == false) return;
  const Reg mask = both(mask_, guard_value(store.guard));
  const Affine& index = store.address;
  value = code().splat(value, lanes_);
  if (kernel_->kernel.buffers[store.buffer].space == Space::registers) {
    for (int64_t lane = 0; lane < lanes_; ++lane)
      kernel_->registers[store.buffer][register_of(index, lane)] = code().lane(value, lane);
  } else if (store.atomic) {
    only_if(mask, [&] { code().combine_atomically(address(store.buffer, value.dtype, index), *store.atomic, value); });
  } else if (lanes_ == 1 || (spreading_terms(index).empty() && stage_->stride(index, vector_) == 1))
    code().store(address(store.buffer, value.dtype, index), value, mask);
  else if (!mask && !code().has_quick_gathers()) {
    for (int64_t lane = 0; const Pointer at : addresses_of_lanes(store.buffer, value.dtype, index))
      code().store(at, code().lane(value, lane++));
  } else
    code().scatter(code().offset(kernel_->buffers[store.buffer], value.dtype, code().splat(index_value(index), lanes_)),
                   value, mask);
}

bool Scope::store_pair(std::size_t n, const Regs& values) {
  if (lanes_ == 1 || mask_ || !stage_->mapping.spread.empty() || !is_first_of_pair(*stage_, dependencies(), n, vector_))
    return false;
  const Dims order = mapped(sequence(2 * lanes_), [&](int64_t lane) { return lane / 2 + lane % 2 * lanes_; });
  const Reg both = code().shuffle(code().splat(values[n], lanes_), code().splat(values[n + 1], lanes_), order);
  code().store(address(stage_->stores[n].buffer, both.dtype, stage_->stores[n].address), both);
  return true;
}

void Scope::prefetch(const Prefetch& ahead) {
  for (int64_t lane = 0; lane < ahead.elements; lane += elements_in(ahead.dtype, buffer_alignment))
    code().prefetch(address(ahead.buffer, ahead.dtype, ahead.address + lane));
}

/// What a guard is in the middle of the loops, if it changes along them only linearly.
std::optional<bool> Scope::usual_value(Ref ref) const {
  const Expr& expr = stage_->exprs[ref];
  if (expr.kind != Kind::non_negative || stage_->mapping.vector == no_loop) return std::nullopt;
  for (const Affine::Term term : expr.affine.terms) {
    const Kind kind = stage_->exprs[term.atom].kind;
    if (kind == Kind::quotient || (kind == Kind::data && changes(term.atom, stage_->mapping.vector)))
      return std::nullopt;
  }
  const Interval range = range_of(expr.affine, stage_->exprs);
  return range.begin + range.end > 0;
}

std::optional<bool> Scope::known(Ref ref) const {
  if (ref == always) return true;
  const Expr& expr = stage_->exprs[ref];
  if (expr.kind == Kind::constant) return expr.bits != 0;
  if (!assuming_ || expr.kind != Kind::apply) return assuming_ ? usual_value(ref) : std::nullopt;
  // Guards are built of these two alone.
  if (expr.fn() != Fn::bit_not && expr.fn() != Fn::bit_and) return std::nullopt;
  const std::optional<bool> last = known(expr.arguments.back());
  if (expr.fn() == Fn::bit_not) return last ? std::optional(!*last) : std::nullopt;
  if (expr.arguments.front() == expr.arguments.back()) return last;
  const std::optional<bool> first = known(expr.arguments.front());
  if (first == false || last == false) return false;
  return first && last ? std::optional(true) : std::nullopt;
}

Reg Scope::guards_are_usual() {
  Reg all;
  for (Ref ref = 0; ref < std::ssize(values_); ++ref) {
    const std::optional<bool> usual = usual_value(ref);
    if (!usual) continue;
    Linear linear = split(stage_->exprs[ref].affine);
    if ((linear.step < 0) == *usual) linear.constant += linear.step * (lanes_ - 1);
    all = both(all, *usual ? first_lane(linear) >= 0 : first_lane(linear) < 0);
  }
  return all;
}

/// Whether it comes of an exponential, or of the sums of a matrix unit.
bool Scope::is_inexact(Ref ref) const {
  std::vector<bool> found;
  for (const Expr& expr : std::span(stage_->exprs).first(ref + 1)) {
    const bool is_sum = expr.kind == Kind::load && kernel_->kernel.buffers[expr.number].space == Space::registers;
    const auto is_found = [&](Ref argument) { return found[argument]; };
    found.push_back(is_sum || is_exp(expr) ||
                    (expr.kind == Kind::apply && std::ranges::any_of(expr.arguments, is_found)));
  }
  return found.back();
}

Reg Scope::compute(Ref ref) {
  const Expr& expr = stage_->exprs[ref];
  const std::optional<bool> settled = expr.dtype == i1 ? known(ref) : std::nullopt;
  if (settled) return code().constant(i1, *settled ? 1 : 0);
  switch (expr.kind) {
    case Kind::tile: return kernel_->tile[expr.number];
    case Kind::trip: return kernel_->trips[expr.number];
    case Kind::quotient: {
      if (lanes_ > 1 && changes(ref, vector_) && equal_lanes(ref) == lanes_) return at_first_lane().value(ref);
      const Reg numerator = index_value(expr.affine);
      const Reg narrow = code().has_narrow_indices() ? code().cast(numerator, index_type(expr.affine)) : numerator;
      const Reg quotient = code().bitcast(narrow, unsigned_of_width(bit_width(narrow.dtype))) / expr.number;
      return code().cast(code().bitcast(quotient, narrow.dtype), numerator.dtype);
    }
    case Kind::data: {
      const Reg index = value(expr.arguments[0]);
      return index.lanes == 1 ? code().cast(index, i64) : index;
    }
    case Kind::constant: return code().constant(expr.dtype, expr.bits);
    case Kind::index: return code().cast(index_value(expr.affine), expr.dtype);
    case Kind::non_negative:
      if (lanes_ > 1 && changes(ref, vector_) && equal_lanes(ref) == lanes_) return at_first_lane().value(ref);
      return index_value(expr.affine) >= 0;
    case Kind::partition: return code().cast(kernel_->partition, u32);
    case Kind::state: return state_[expr.number];
    case Kind::load: {
      const Ref guard = expr.guard();
      return known(guard) == false ? code().constant(expr.dtype, 0)
                                   : load(expr.number, expr.dtype, expr.affine, guard_value(guard));
    }
    default:
      const std::optional<bool> side = expr.fn() == Fn::select ? known(expr.arguments[0]) : std::nullopt;
      if (side) return value(expr.arguments[*side ? 1 : 2]);
      if (stage_->is_rough && is_exp(expr)) return code().rough_exp(value(expr.arguments[0]));
      // Other quotients may be exact, and a mask may rely on that.
      if (stage_->is_rough && expr.fn() == Fn::divide && expr.dtype == f32 && is_inexact(expr.arguments[0]))
        return code().rough_quotient(value(expr.arguments[0]), value(expr.arguments[1]));
      if (const Expr* term = scaled_group(*stage_, expr, dependencies()[ref]))
        return code().multiply_add(value(term->arguments[0]), value(term->arguments[1]), value(expr.arguments[0]));
      if (const std::optional<Ref> exponent = capped_exponent(*stage_, expr))
        return emit_exp_up_to_one(value(*exponent));
      return emit_function(expr.fn(), values(expr.arguments), expr.dtype);
  }
}

Reg Scope::value(Ref ref) {
  if (!values_[ref]) values_[ref] = compute(ref);
  return values_[ref];
}

}  // namespace tessera::detail
