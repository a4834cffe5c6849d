#pragma once

#include <memory>

#include <tessera/compiler/target.hpp>
#include <tessera/ir/ops/functions.hpp>

namespace llvm {
class LLVMContext;
}

namespace tessera::detail {

class Code;
struct Kernel;

/// A scalar or a vector in the code that is being written. f16 and bf16 are held as their bits.
struct Reg {
  Code* code = nullptr;
  void* value = nullptr;
  DType dtype = i64;
  int64_t lanes = 1;

  explicit operator bool() const { return value != nullptr; }
};
using Regs = std::vector<Reg>;

struct Pointer {
  void* value = nullptr;
};

/// Writes a module of kernels in MLIR's arith, math, scf and vector dialects, and keeps their headers from all its
/// users. Where operands differ in their lanes, the scalars are broadcast. Each backend derives its own.
class Code {
public:
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  virtual ~Code();

  const ProcessorTraits& traits() const { return traits_; }
  /// Whether functions are worth computing in f64, those of f32 too.
  virtual bool has_quick_f64() const { return false; }

  /// Requires: the kernel has been mapped by the same backend.
  virtual void add_kernel(const std::string& name, const Kernel& kernel) = 0;

  std::string text() const;
  /// Lowers all kernels to LLVM IR. With `verify`, it checks the MLIR first.
  std::unique_ptr<llvm::Module> finish(llvm::LLVMContext& context, bool verify);

  Reg constant(DType dtype, Bits bits, int64_t lanes = 1);
  Reg number(DType dtype, double value, int64_t lanes = 1) { return constant(dtype, from_double(dtype, value), lanes); }
  Reg index(int64_t value) { return constant(i64, static_cast<Bits>(value)); }
  /// 0, `step`, 2 `step`, ...
  Reg steps(DType dtype, int64_t lanes, int64_t step);
  Reg splat(Reg x, int64_t lanes);

  /// One instruction. Unlike the ops of a program, division by zero and wide shifts are undefined here.
  Reg primitive(Fn fn, Reg a);
  Reg primitive(Fn fn, Reg a, Reg b);
  Reg select(Reg condition, Reg if_true, Reg if_false);
  /// `a * b + c`, fused where the processor can.
  Reg multiply_add(Reg a, Reg b, Reg c);
  /// `maximum` or `minimum` of floats, which keeps a NaN.
  virtual Reg extremum(Fn fn, Reg a, Reg b) { return primitive(fn, a, b); }
  /// Whether that is one instruction.
  virtual bool has_quick_extrema(DType /*dtype*/) const { return false; }
  /// Whether arithmetic on scalar indices is quicker in i32 than in i64.
  virtual bool has_narrow_indices() const { return false; }
  /// Of f32, with an error of a few units in the last place for each unit of `x`, and 0 for a subnormal result.
  virtual Reg rough_exp(Reg x);
  /// Of f32, within three units in the last place unless `1 / b` is no normal number.
  virtual Reg rough_quotient(Reg a, Reg b) { return primitive(Fn::divide, a, b); }
  /// If not, what is done at most once is still written as a loop.
  virtual bool can_sync_in_branches() const { return true; }
  /// Whether a branch that goes either way at random is dear.
  virtual bool guesses_branches() const { return false; }
  /// If not, each lane is loaded or stored by itself, unless there is a mask.
  virtual bool has_quick_gathers() const { return true; }
  /// If not, LLVM is kept from making them of a choice between a new value and what is there.
  virtual bool has_quick_masked_stores() const { return true; }
  /// Whether `cast` can make bf16 of f32.
  virtual bool rounds_to_bf16() const { return false; }
  /// Between numbers other than bf16. A float must fit the integer type that it becomes.
  Reg cast(Reg x, DType to);
  Reg bitcast(Reg x, DType to);
  /// Calls a function of the C library, whose arguments and result have one type, on each lane.
  Reg call(const std::string& name, Regs arguments);

  Reg shuffle(Reg a, Reg b, const Dims& lanes);
  Reg lane(Reg x, int64_t number);
  /// Of one scalar, that scalar.
  Reg vector_of(const Regs& scalars);

  /// `index` may be a vector, which makes a vector of pointers.
  Pointer offset(Pointer base, DType dtype, Reg index);
  Pointer load_pointer(Pointer from, Reg index);
  /// Masks may be empty. Addresses are aligned as `alignment_of` says.
  Reg load(Pointer from, DType dtype, int64_t lanes = 1, Reg mask = {});
  void store(Pointer to, Reg value, Reg mask = {});
  /// Of a scalar: a sum, or the maximum or minimum of integers. It orders nothing else.
  void combine_atomically(Pointer with, Reduction kind, Reg value);
  Reg gather(Pointer from, DType dtype, int64_t lanes, Reg mask);
  void scatter(Pointer to, Reg value, Reg mask);
  void prefetch(Pointer address);

  Regs loop(Reg first, Reg end, int64_t step, const Regs& state, const std::function<Regs(Reg, const Regs&)>& body);
  Regs loop_while(const Regs& state, const std::function<Reg(const Regs&)>& condition,
                  const std::function<Regs(const Regs&)>& body);
  /// Both sides return values like `otherwise`, which is the result if there is no second side.
  Regs branch(Reg condition, const Regs& otherwise, const std::function<Regs()>& if_true,
              const std::function<Regs()>& if_false = {});

protected:
  explicit Code(const ProcessorTraits& traits);

  /// In bytes: what the backend's mappings promise of the address of so many lanes.
  virtual int64_t alignment_of(DType dtype, int64_t lanes) const = 0;
  /// Replaces the ops of the backend's own dialects by those of LLVM's. Returns whether it could.
  virtual bool lower_own_ops() { return true; }

  struct State;
  State& state() const { return *state_; }

private:
  ProcessorTraits traits_;
  std::unique_ptr<State> state_;
};

/// A Reg, or a number of the type of the Reg beside it.
class RegOrNumber {
public:
  RegOrNumber(Reg reg) : reg_(reg) {}
  template <Element T>
  RegOrNumber(T number)
      : real_(static_cast<double>(number)), integer_(std::integral<T> ? static_cast<Bits>(number) : 0) {}

  Reg beside(Reg peer) const {
    return reg_ ? reg_
                : peer.code->constant(
                      peer.dtype,
                      is_float(peer.dtype) ? from_double(peer.dtype, real_) : integer_ & all_ones(peer.dtype),
                      peer.lanes);
  }

private:
  Reg reg_;
  double real_ = 0;
  Bits integer_ = 0;
};

// clang-format off
#define TESSERA_PRIMITIVE(name, fn) inline Reg name(Reg a, RegOrNumber b) { return a.code->primitive(Fn::fn, a, b.beside(a)); }
TESSERA_PRIMITIVE(operator+, add)     TESSERA_PRIMITIVE(operator-, subtract)  TESSERA_PRIMITIVE(operator*, multiply)
TESSERA_PRIMITIVE(operator/, divide)  TESSERA_PRIMITIVE(operator%, remainder) TESSERA_PRIMITIVE(operator<<, shift_left)
TESSERA_PRIMITIVE(operator&, bit_and) TESSERA_PRIMITIVE(operator|, bit_or)    TESSERA_PRIMITIVE(operator^, bit_xor)
TESSERA_PRIMITIVE(operator<, lt)      TESSERA_PRIMITIVE(operator<=, le)       TESSERA_PRIMITIVE(operator>, gt)
TESSERA_PRIMITIVE(operator>=, ge)     TESSERA_PRIMITIVE(same, eq)             TESSERA_PRIMITIVE(differ, ne)
TESSERA_PRIMITIVE(lesser, minimum)    TESSERA_PRIMITIVE(greater, maximum)     TESSERA_PRIMITIVE(operator>>, shift_right_logical)
#undef TESSERA_PRIMITIVE

/// The type is that of `if_false`.
inline Reg choose(Reg condition, RegOrNumber if_true, Reg if_false) {
  return condition.code->select(condition, if_true.beside(if_false), if_false);
}
// clang-format on

/// Runs `body` if `condition` holds or is empty.
inline void only_if(Reg condition, const std::function<void()>& body) {
  const auto then = [&] {
    body();
    return Regs{};
  };
  if (condition) condition.code->branch(condition, {}, then);
  else body();
}

/// A loop that carries nothing.
inline void for_range(Reg first, Reg end, int64_t step, const std::function<void(Reg)>& body) {
  first.code->loop(first, end, step, {}, [&](Reg index, const Regs& none) {
    body(index);
    return none;
  });
}

/// Both conditions, of which either may be empty.
inline Reg both(Reg a, Reg b) { return !a ? b : !b ? a : a & b; }

}  // namespace tessera::detail
