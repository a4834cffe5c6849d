#include "simulator/ptx/line.hpp"

namespace simulator::ptx {

Literal read_literal(Cursor& cursor) {
  const int signs = cursor.peek() == "-" ? 1 : 0;
  const std::string text(cursor.peek(signs));
  const bool is_single = text.starts_with("0f") || text.starts_with("0F");
  const bool is_in_bits = is_single || text.starts_with("0d") || text.starts_with("0D");
  const bool is_decimal =
      !text.starts_with("0x") && !text.starts_with("0X") && text.find_first_of(".eE") != std::string::npos;
  if (!is_in_bits && !is_decimal) return {static_cast<Bits>(cursor.integer())};
  const Type type = is_single ? f32 : f64;
  const Bits sign = Bits{cursor.take("-")} << (type.bits - 1);
  cursor.next();
  return {sign ^ (is_in_bits ? std::strtoull(&text[2], nullptr, 16) : bits_of(std::atof(text.c_str()))), type};
}

Line::Line(std::string_view opcode, std::vector<Operand> operands, Cursor place, const Module& module, Kernel& kernel)
    : opcode_(opcode), operands_(std::move(operands)), place_(place), module_(module), kernel_(kernel) {
  for (std::size_t start = 0; start <= opcode.size();) {
    const std::size_t end = std::min(opcode.find('.', start), opcode.size());
    modifiers_.push_back(opcode.substr(start, end - start));
    start = end + 1;
  }
  name_ = take_next();
}

bool Line::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::string_view Line::take_one_of(std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (take(choice)) return choice;
  }
  return {};
}

std::string_view Line::take_next() {
  need(!modifiers_.empty());
  const std::string_view next = modifiers_.front();
  take(next);
  return next;
}

Type Line::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = Type::named(modifier)) {
      take(modifier);
      return *type;
    }
  }
  need(false);
  return {};
}

bool Line::has_float_type() const {
  return std::any_of(modifiers_.begin(), modifiers_.end(),
                     [](std::string_view modifier) { return Type::named(modifier).value_or(b32).is_float(); });
}

bool Line::take_shared_space() {
  return take_one_of({"shared", "shared::cta", "global", "local", "const", "param", "param::func", "param::entry"})
      .starts_with("shared");
}

const Operand& Line::operand(std::size_t n) const {
  need(n < operands_.size());
  operands_used_ = std::max(operands_used_, n + 1);
  return operands_[n];
}

Reg Line::reg_of(const Operand& operand, Type type) const {
  if (operand.items.size() == 1) return reg_of(operand.items[0], type);
  need(operand.items.empty());
  return operand.reg ? *operand.reg : kernel_.literal(operand.literal.as(type));
}

Reg Line::reg(std::size_t n, Type type) const {
  need(!operand(n).is_address && !operand(n).is_negated);
  return reg_of(operand(n), type);
}

Regs Line::regs(std::size_t n, Type type) const {
  if (operand(n).items.empty()) return {reg(n, type)};
  return tessera::detail::mapped(operand(n).items, [&](const Operand& item) { return reg_of(item, type); });
}

Pointer Line::pointer(std::size_t n, bool is_shared) const {
  need(operand(n).is_address);
  return {reg_of(operand(n), b32), operand(n).offset, is_shared};
}

int64_t Line::integer(std::size_t n) const {
  need(!operand(n).reg && operand(n).items.empty());
  return static_cast<int64_t>(operand(n).literal.bits);
}

Regs Line::named_registers() const {
  Regs named;
  for (const Operand& operand : operands_) {
    if (operand.reg) named.push_back(*operand.reg);
    for (const Operand& item : operand.items) {
      if (item.reg) named.push_back(*item.reg);
    }
  }
  return named;
}

void Line::need(bool holds) const {
  if (!holds) place_.refuse("unknown instruction '{}' with {} operands", opcode_, operands_.size());
}

void Line::finish() const {
  need(modifiers_.empty() && operands_used_ == operands_.size());
  const bool may_have_no_result = contains(std::array{"amdgcn", "bar", "barrier", "cp", "nanosleep", "wgmma"}, name_);
  if (operands_.empty() || operands_[0].is_address || may_have_no_result) return;
  const auto is_writable = [](const Operand& operand) { return operand.reg >= special::sink; };
  const std::vector<Operand>& items = operands_[0].items;
  need(items.empty() ? is_writable(operands_[0]) : std::all_of(items.begin(), items.end(), is_writable));
}

Instruction decode(Line& line) {
  static const Decoders for_floats = float_ops();
  static const Decoders others = [] {
    Decoders all;
    for (const auto table :
         {integer_ops, conversion_ops, memory_ops, atomic_ops, copy_ops, warp_ops, matrix_ops, warpgroup_ops, amd_ops})
      all.merge(table());
    return all;
  }();
  const Decoders& table = for_floats.contains(line.name()) && line.has_float_type() ? for_floats : others;
  line.need(table.contains(line.name()));
  Instruction instruction = table.at(line.name())(line);
  line.finish();
  return instruction;
}

}  // namespace simulator::ptx
