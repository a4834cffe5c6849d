#pragma once

// One instruction as it is written. Its decoder takes the modifiers that it knows, and any that are left are an error.

#include "simulator/ptx/module.hpp"
#include "simulator/ptx/tokens.hpp"
#include "simulator/ptx/type.hpp"

namespace simulator::ptx {

struct Literal {
  Bits bits = 0;
  std::optional<Type> float_type;

  Bits as(Type type) const {
    return float_type && type.is_float() && type != *float_type ? type.from_double(float_type->to_double(bits)) : bits;
  }
};
Literal read_literal(Cursor& cursor);

struct Operand {
  std::optional<Reg> reg;  ///< If there is none, it is the literal.
  Literal literal;
  bool is_predicate = false;
  bool is_negated = false;
  bool is_address = false;
  int64_t offset = 0;
  std::vector<Operand> items;  ///< Of `{a, b}`.
  std::optional<Reg> second;   ///< Of `a|b`.
};

using Regs = std::vector<Reg>;

struct Predicate {
  Reg reg;
  bool is_negated = false;

  bool holds(Bits value) const { return ((value & 1) != 0) != is_negated; }
};

/// An address in brackets.
struct Pointer {
  Reg base;
  int64_t offset = 0;
  bool is_shared = false;  ///< Else it is generic.

  Address generic(Bits value) const {
    return is_shared ? window::shared + static_cast<std::uint32_t>(value + offset) : value + offset;
  }
};

class Line {
public:
  Line(std::string_view opcode, std::vector<Operand> operands, Cursor place, const Module& module, Kernel& kernel);

  std::string_view name() const { return name_; }
  const Module& module() const { return module_; }
  Kernel& kernel() const { return kernel_; }

  bool has(std::string_view modifier) const { return contains(modifiers_, modifier); }
  bool take(std::string_view modifier);
  /// The first of `choices` that it has, or nothing.
  std::string_view take_one_of(std::initializer_list<std::string_view> choices);
  /// The next modifier, whatever it is.
  std::string_view take_next();
  Type take_type();
  bool has_float_type() const;
  /// Takes the state space, and says whether that is shared memory.
  bool take_shared_space();

  std::size_t size() const { return operands_.size(); }
  const Operand& operand(std::size_t n) const;
  Reg reg(std::size_t n, Type type = b32) const;
  Predicate predicate(std::size_t n) const { return {reg_of(operand(n), pred), operand(n).is_negated}; }
  /// One in braces or without, or several.
  Regs regs(std::size_t n, Type type = b32) const;
  Pointer pointer(std::size_t n, bool is_shared) const;
  int64_t integer(std::size_t n) const;

  /// All that its operands name.
  Regs named_registers() const;

  /// Refuses the instruction unless `holds`.
  void need(bool holds) const;
  /// Refuses it if a modifier or an operand has not been used, or if it writes to what is no register of its own.
  void finish() const;

private:
  Reg reg_of(const Operand& operand, Type type) const;

  std::string_view opcode_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::vector<Operand> operands_;
  mutable std::size_t operands_used_ = 0;
  Cursor place_;
  const Module& module_;
  Kernel& kernel_;
};

using Decode = Instruction (*)(Line&);
using Decoders = std::map<std::string_view, Decode>;

// The files of ops/. An instruction that has a type of float is first sought among `float_ops`.
Decoders integer_ops();
Decoders float_ops();
Decoders conversion_ops();
Decoders memory_ops();
Decoders atomic_ops();
Decoders copy_ops();
Decoders warp_ops();
Decoders matrix_ops();
Decoders warpgroup_ops();
Decoders amd_ops();
/// By the word after `amdgcn`.
Decoders amd_wave_intrinsics();

Instruction decode(Line& line);

}  // namespace simulator::ptx
