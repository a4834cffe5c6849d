// In the text, `b0` is a buffer, `t0` the task's place in the grid, `k0` the trip of a loop around stages, `i0` the
// index of a stage's own loop, `s0` an accumulator, and `%7` the value of a function.

#include "kernel/kernel.hpp"

namespace tessera::detail {
namespace {

template <class Enum>
std::string_view name_of(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

std::string numbered(char letter, const Dims& numbers) {
  return separated(mapped(numbers, [&](int64_t number) { return formatted("{}{}", letter, number); }), " ");
}

std::string constant_text(DType dtype, Bits bits) {
  const double value = to_double(dtype, bits);
  if (std::isnan(value)) return formatted("{}(nan {:#x})", dtype, bits);
  if (is_float(dtype))
    return dtype == f64 ? formatted("f64({})", value) : formatted("{}({})", dtype, static_cast<float>(value));
  return is_signed(dtype) ? formatted("{}({})", dtype, sign_extended(dtype, bits)) : formatted("{}({})", dtype, bits);
}

/// Texts that were repeated at each use would double with each level of an address.
constexpr std::size_t longest_repeated_text = 60;

/// Each function has a line of its own, and so has whatever is long. All else stands where it is used.
class ExprPrinter {
public:
  explicit ExprPrinter(const Exprs& exprs) {
    for (const Expr& expr : exprs) {
      std::string own = text_of(expr);
      if (expr.kind == Expr::Kind::apply || own.size() > longest_repeated_text) {
        const std::string name = formatted("%{}", lines.size());
        lines.push_back(name + " = " + std::exchange(own, name));
      }
      texts_.push_back(std::move(own));
    }
  }

  /// It has to print what the verifier refuses, too.
  std::string text(Ref ref) const { return ref >= 0 && ref < std::ssize(texts_) ? texts_[ref] : "?"; }
  std::string guard(Ref ref) const { return ref == always ? "" : " if " + text(ref); }
  std::string element(int64_t buffer, const Affine& address) const {
    return formatted("b{}[{}]", buffer, text(address));
  }

  std::string text(const Affine& affine) const {
    std::string sum;
    const auto add = [&](int64_t number, const std::string& term) {
      if (!sum.empty()) sum += number < 0 ? " - " : " + ";
      else if (number < 0) sum = "-";
      sum += term;
    };
    for (const auto& [atom, scale] : affine.terms)
      add(scale, std::abs(scale) == 1 ? text(atom) : formatted("{} {}", std::abs(scale), text(atom)));
    if (affine.constant != 0 || sum.empty()) add(affine.constant, formatted("{}", std::abs(affine.constant)));
    return sum;
  }

  std::vector<std::string> lines;

private:
  std::string text_of(const Expr& expr) const {
    const std::string arguments = separated(mapped(expr.arguments, [&](Ref ref) { return text(ref); }), ", ");
    switch (expr.kind) {
      case Expr::Kind::loop: return formatted("i{}", expr.number);
      case Expr::Kind::tile: return formatted("t{}", expr.number);
      case Expr::Kind::trip: return formatted("k{}", expr.number);
      case Expr::Kind::quotient: return formatted("floor({}, {})", text(expr.affine), expr.number);
      case Expr::Kind::data: return formatted("index({}, {} to {})", arguments, expr.least, expr.most);
      case Expr::Kind::constant: return constant_text(expr.dtype, expr.bits);
      case Expr::Kind::index: return formatted("{}({})", expr.dtype, text(expr.affine));
      case Expr::Kind::non_negative: return formatted("({} >= 0)", text(expr.affine));
      case Expr::Kind::load: return element(expr.number, expr.affine) + guard(expr.guard());
      case Expr::Kind::partition: return "partition";
      case Expr::Kind::state: return formatted("s{}", expr.number);
      default:
        const bool names_type = expr.fn() == Fn::convert || expr.fn() == Fn::bitcast;
        return formatted("{}({}){}", short_name(expr.fn()), arguments,
                         names_type ? formatted(" to {}", expr.dtype) : "");
    }
  }

  std::vector<std::string> texts_;
};

std::string heading_of(const Stage& stage, const ExprPrinter& printer) {
  std::string text(name_of(stage.kind, {"map", "reduce", "scan", "product", "sort", "pack"}));
  if (stage.reduction) text += formatted(" by {}", *stage.reduction);
  text += name_of(stage.packing, {"", " of pairs", " of bytes", " of nibbles"});
  if (stage.has_two_parts) text += " in two parts";
  if (stage.is_rough) text += " roughly";
  for (int64_t number = 0; const StageLoop& loop : stage.loops) {
    const std::string end =
        loop.limit ? formatted("min({}, {})", loop.extent, printer.text(*loop.limit)) : formatted("{}", loop.extent);
    text += formatted("{} {}i{} < {}", number == 0 ? " over" : ",", name_of(loop.kind, {"", "serial ", "reduced "}),
                      number, end);
    text += name_of(loop.form, {"", " written out", " in lanes"});
    ++number;
  }
  return text;
}

std::string digit_text(const ThreadDigit& digit) {
  if (digit.loop == no_loop) return formatted("{} alike", digit.extent);
  return formatted("{} along i{}{}", digit.extent, digit.loop,
                   digit.stride > 1 ? formatted(" by {}", digit.stride) : "");
}

std::string buffer_text(const KernelBuffer& buffer) {
  std::string text =
      formatted("{}[{}] {}", buffer.dtype, buffer.elements, name_of(buffer.space, {"global", "local", "registers"}));
  if (buffer.line > 0) text += formatted(", in lines of {}", buffer.line);
  if (buffer.offset) text += formatted(", at {}", *buffer.offset);
  return text;
}

std::string mapping_text(const Mapping& mapping) {
  std::vector<std::string> parts;
  if (mapping.order.size() > 1) parts.push_back("order " + numbered('i', mapping.order));
  if (mapping.vector != no_loop) parts.push_back(formatted("i{} in {} lanes", mapping.vector, mapping.lanes));
  if (mapping.across != no_loop) parts.push_back(formatted("transposing along i{}", mapping.across));
  if (mapping.rows != no_loop) parts.push_back(formatted("i{} in {} rows", mapping.rows, mapping.height));
  if (mapping.beside != no_loop) parts.push_back(formatted("i{} in {} side by side", mapping.beside, mapping.width));
  if (mapping.sum_steps > 1) parts.push_back(formatted("{} steps at a time", mapping.sum_steps));
  if (mapping.has_padded_rows) parts.emplace_back("padded rows");
  if (!mapping.spread.empty()) parts.push_back("threads " + separated(mapped(mapping.spread, digit_text), ", "));
  if (mapping.unit != MatrixUnit::none) parts.emplace_back(name_of(mapping.unit, {"", "mma", "wgmma", "mfma"}));
  if (mapping.is_ahead) parts.emplace_back("ahead");
  if (mapping.is_async) parts.emplace_back("async");
  if (mapping.team > 1) parts.push_back(formatted("teams of {}", mapping.team));
  if (mapping.renewed_along) parts.push_back(formatted("renewed along [{}]", numbered('t', *mapping.renewed_along)));
  return parts.empty() ? "" : formatted("  ({})", separated(parts, "; "));
}

std::string statements_text(const Statements& statements, int64_t depth);

std::string loop_text(const TileLoop& loop, int64_t depth, const std::string& indent) {
  const ExprPrinter printer(loop.exprs);
  std::string text;
  for (const std::string& line : printer.lines) text += indent + line + '\n';
  text += formatted("{}for k{}", indent, depth);
  if (loop.first != Affine{}) text += " from " + printer.text(loop.first);
  text += loop.limit ? formatted(" < min({}, {})", loop.extent, printer.text(*loop.limit))
                     : formatted(" < {}", loop.extent);
  if (loop.condition != always) text += " while " + printer.text(loop.condition);
  if (!loop.carried.empty()) text += " carrying " + numbered('b', loop.carried);
  if (loop.slots > 1) text += formatted(", fetching in {} statements for {} slots", loop.fetches, loop.slots);
  return text + '\n' + statements_text(loop.body, depth + 1);
}

std::string await_text(const Await& await) {
  const std::string sums = await.sums.empty() ? "" : " for " + numbered('b', await.sums);
  return formatted("await all {} but {}{}\n", await.kind == Await::Kind::copies ? "copies" : "products", await.pending,
                   sums);
}

std::string cue_text(Cue cue) {
  constexpr std::array names{"release the next kernel", "await earlier kernels", "the first group meets",
                             "the second group meets"};
  return formatted("{}\n", names.at(static_cast<std::size_t>(cue)));
}

std::string statements_text(const Statements& statements, int64_t depth) {
  const std::string indent(2 * depth + 2, ' ');
  std::string text;
  for (const Statement& statement : statements) {
    if (const auto* stage = std::get_if<Stage>(&statement)) text += to_text(*stage, indent);
    else if (const auto* loop = std::get_if<TileLoop>(&statement)) text += loop_text(*loop, depth, indent);
    else if (const auto* await = std::get_if<Await>(&statement)) text += indent + await_text(*await);
    else if (const auto* cue = std::get_if<Cue>(&statement)) text += indent + cue_text(*cue);
    else text += indent + "sync\n";
  }
  return text;
}

}  // namespace

std::string to_text(const Stage& stage, const std::string& indent) {
  const ExprPrinter printer(stage.exprs);
  std::string text = indent + heading_of(stage, printer) + mapping_text(stage.mapping) + '\n';
  const auto line = [&](const std::string& words) { text += indent + "  " + words + '\n'; };
  const auto next = [&](std::size_t n) { return printer.text(n < stage.next.size() ? stage.next[n] : always); };

  for (const Prefetch& ahead : stage.mapping.prefetches)
    line("prefetch " + printer.element(ahead.buffer, ahead.address));
  for (const std::string& function : printer.lines) line(function);
  for (std::size_t n = 0; n < stage.initial.size(); ++n) {
    const std::string first = printer.text(stage.initial[n]);
    if (stage.kind == Stage::Kind::sort) line(formatted("s0 = the first {} in the order of {}", first, next(0)));
    else if (stage.has_groups() && n == 0) line(formatted("s0 = {}, then {}", first, next(2)));
    else if (stage.kind == Stage::Kind::product) line(formatted("s{} = sum of {} * {}", n, next(0), next(1)));
    else line(formatted("s{} = {}, then {}", n, first, next(n)));
  }
  if (stage.resumes) line("s0 += what is stored" + printer.guard(*stage.resumes));
  for (const Store& store : stage.stores)
    line(printer.element(store.buffer, store.address) +
         (store.atomic ? formatted(" = atomic {} with ", *store.atomic) : " = ") + printer.text(store.value) +
         (store.guard == always ? "" : ", only" + printer.guard(store.guard)));
  return text;
}

std::string to_text(const Kernel& kernel) {
  std::string text = formatted("grid {}", list(kernel.grid));
  text += kernel.threads > 0 ? formatted(" of {} threads\n", kernel.threads) : "\n";
  for (int64_t number = 0; const KernelBuffer& buffer : kernel.buffers)
    text += formatted("  b{}: {}\n", number++, buffer_text(buffer));
  return text + statements_text(kernel.body, 0);
}

}  // namespace tessera::detail
