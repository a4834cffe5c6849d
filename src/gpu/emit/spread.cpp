#include "gpu/emit/spread.hpp"

#include "codegen/functions.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t loads_in_flight = 8;  ///< Of a pack, before the first is stored.
constexpr std::size_t chains_of_row = 2;    ///< Of a reduction, so that its steps do not all wait for each other.

/// Calls `body` for each of the thread's places or vectors that is before the loops' limits.
void for_each_own(Scope scope, const Spread& spread, std::span<const int64_t> loops,
                  const std::function<void(const Scope&)>& body) {
  if (loops.empty()) return body(scope);
  const Stage& stage = scope.stage();
  const int64_t loop = loops.front();
  const int64_t lanes = loop == stage.mapping.vector ? stage.mapping.lanes : 1;
  Reg left = stage.loops[loop].limit ? scope.end_of(loop) : Reg{};
  if (left && spread.first(loop)) left = left - spread.first(loop);
  for (const int64_t offset : spread.offsets(loop, lanes)) {
    only_if(left ? left > offset : Reg{},
            [&] { for_each_own(spread.at(scope, loop, offset, lanes), spread, loops.subspan(1), body); });
  }
}

void start_copy(Scope word, GpuCode& code) {
  const Stage& pack = word.stage();
  const PlainCopy copy = as_plain_copy(pack).value();
  const DType dtype = copy.load->dtype;
  Reg is_wanted;
  for (const Ref condition : copy.conditions) is_wanted = both(is_wanted, word.value(condition));
  code.copy_async(word.address(pack.stores[0].buffer, dtype, pack.stores[0].address),
                  word.address(copy.load->number, dtype, copy.load->affine), bytes_of(dtype, word.lanes()), is_wanted);
}

/// What a pack has loaded at once, it may have to store in pieces.
void emit_pack(const Scope& scope, const Spread& spread) {
  const Stage& pack = scope.stage();
  const Mapping& mapping = pack.mapping;
  const MemoryAccess target = accesses(pack).back();
  const int64_t piece = std::gcd(std::gcd(mapping.lanes, elements_in(target.dtype, word_bytes)),
                                 access_lanes(pack, mapping.vector, target));
  std::vector<std::function<void()>> stores;
  const auto flush = [&] {
    for (const std::function<void()>& store : std::exchange(stores, {})) store();
  };
  const auto take_line = [&](const Scope& line) {
    for (const int64_t offset : spread.offsets(mapping.vector, mapping.lanes)) {
      Code& code = line.code();
      const Reg word =
          code.splat(spread.at(line, mapping.vector, offset, mapping.lanes).value(pack.stores[0].value), mapping.lanes);
      stores.emplace_back([&, line, offset, word] {
        for (int64_t lane = 0; lane < word.lanes; lane += piece) {
          const Reg part = piece == 1 ? code.lane(word, lane) : code.shuffle(word, word, sequence(piece, lane));
          spread.at(line, mapping.vector, offset + lane, piece).store(pack.stores[0], part);
        }
      });
      if (stores.size() == loads_in_flight) flush();
    }
  };
  for_each_own(scope, spread, std::span(mapping.order).first(mapping.order.size() - 1), take_line);
  flush();
}

/// Those from shared memory would otherwise be read again after each store.
void read_fixed_indices(Scope& scope) {
  const Exprs& exprs = scope.stage().exprs;
  for (Ref ref = 0; ref < std::ssize(exprs); ++ref) {
    if (exprs[ref].kind == Expr::Kind::data && scope.is_fixed(ref)) scope.value(ref);
  }
}

/// All threads that have a part of a row get its total.
void reduce_rows(const Scope& scope, const Spread& spread, GpuCode& code) {
  const Stage& stage = scope.stage();
  for (const int64_t offset : spread.offsets(row_loop)) {
    Scope row = spread.at(scope, row_loop, offset);
    const auto combine = [&](Reg a, Reg b) {
      return emit_function(combiner(stage.reduction.value()), {a, b}, a.dtype);
    };
    const Dims columns = spread.offsets(column_loop);
    Regs chains(std::min(columns.size(), chains_of_row), row.value(stage.initial[0]));
    for (std::size_t n = 0; n < columns.size(); ++n) {
      Scope place = spread.at(row, column_loop, columns[n]);
      place.set_state({chains[n % chains.size()]});
      chains[n % chains.size()] = place.value(stage.next[0]);
    }
    Reg total = std::accumulate(chains.begin() + 1, chains.end(), chains[0], combine);
    for (const int64_t distance : spread.distances(column_loop))
      total = combine(total, code.exchange_in_warp(total, distance));
    row.set_state({total});
    store_all(row);
  }
}

}  // namespace

Spread::Spread(const Scope& scope, const Block& block)
    : stage_(scope.stage()), thread_(block.code.bitcast(block.thread, u32)) {
  if (product(mapped(stage_.mapping.spread, &ThreadDigit::extent)) != block.threads)
    throw InternalError("the spread of a stage does not have the threads of its block");
  firsts_ = mapped(sequence(std::ssize(stage_.loops)), [&](int64_t loop) { return first(loop); });
}

void Spread::for_each_digit(const std::function<void(const ThreadDigit&, int64_t)>& visit) const {
  int64_t below = 1;
  for (const ThreadDigit& digit : stage_.mapping.spread) {
    visit(digit, below);
    below *= digit.extent;
  }
}

Dims Spread::offsets(int64_t loop, int64_t lanes) const {
  Dims found;
  for (int64_t offset = 0; offset < stage_.loops[loop].extent; offset += lanes) {
    const auto is_anothers = [&](const ThreadDigit& digit) {
      return digit.loop == loop && offset / digit.stride % digit.extent != 0;
    };
    if (std::ranges::none_of(stage_.mapping.spread, is_anothers)) found.push_back(offset);
  }
  return found;
}

int64_t Spread::run(int64_t loop) const {
  int64_t length = stage_.loops[loop].extent;
  for (const ThreadDigit& digit : stage_.mapping.spread) {
    if (digit.loop == loop) length = std::min(length, digit.stride);
  }
  return length;
}

Reg Spread::first_among(int64_t loop, int64_t neighbours) const {
  return first_of(loop, thread_ / neighbours * neighbours);
}

Reg Spread::first_of(int64_t loop, Reg thread) const {
  Reg place;
  for_each_digit([&](const ThreadDigit& digit, int64_t below) {
    if (digit.loop != loop) return;
    const Reg own = thread / below % digit.extent * digit.stride;
    place = place ? place + own : own;
  });
  return place ? thread.code->cast(place, i64) : place;
}

Reg Spread::is_original() const {
  Reg is_first;
  for_each_digit([&](const ThreadDigit& digit, int64_t below) {
    if (digit.loop == no_loop) is_first = both(is_first, same(thread_ / below % digit.extent, 0));
  });
  return is_first;
}

Dims Spread::distances(int64_t loop) const {
  Dims bits;
  for_each_digit([&](const ThreadDigit& digit, int64_t below) {
    for (int64_t bit = 1; digit.loop == loop && bit < digit.extent; bit *= 2) bits.push_back(below * bit);
  });
  return bits;
}

void emit_spread(Scope scope, const Block& block) {
  const Stage& stage = scope.stage();
  if (stage.kind == Stage::Kind::pack) read_fixed_indices(scope);
  const Spread spread(scope, block);
  if (stage.kind == Stage::Kind::reduce) return reduce_rows(scope, spread, block.code);
  const bool stores_registers = scope.kernel().kernel.buffers[stage.stores[0].buffer].space == Space::registers;
  only_if(stores_registers ? Reg{} : spread.is_original(), [&] {
    if (stage.mapping.is_async)
      for_each_own(scope, spread, stage.mapping.order, [&](const Scope& word) { start_copy(word, block.code); });
    else if (stage.kind == Stage::Kind::pack) emit_pack(scope, spread);
    else for_each_own(scope, spread, stage.mapping.order, store_all);
  });
}

Reg ThreadSums::start(int64_t row, int64_t column, int64_t lanes, bool may_be_empty) const {
  const Stage& product = scope_.stage();
  const Store& store = product.stores[0];
  const DType dtype = product.exprs[store.value].dtype;
  if (product.resumes.value_or(always) != always)
    throw InternalError("a product in registers cannot resume by a guard");
  if (product.resumes) return place(row, column, lanes).load(store.buffer, dtype, store.address);
  return may_be_empty ? Reg{&scope_.code(), nullptr, dtype, lanes} : scope_.code().constant(dtype, 0, lanes);
}

void ThreadSums::store(int64_t row, int64_t column, Reg sums) const {
  place(row, column, sums.lanes).store(scope_.stage().stores[0], sums);
}

Ref matrix_operand(const Stage& product, int64_t side) {
  const Expr& wide = product.exprs[product.next[side]];
  return wide.kind == Expr::Kind::load ? product.next[side] : wide.arguments[0];
}

}  // namespace tessera::detail
