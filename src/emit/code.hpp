#pragma once

#include <memory>

#include <tessera/compiler/target.hpp>
#include <tessera/ir/ops/functions.hpp>

namespace llvm {
class LLVMContext;
}

namespace tessera::detail {

class Code;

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

/// Writes kernels in MLIR's arith, math, scf, vector and gpu dialects. It is the only part that includes them.
/// Where operands differ in their lanes, the scalars are broadcast.
class Code {
public:
  explicit Code(const ProcessorTraits& traits);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();

  const ProcessorTraits& traits() const { return traits_; }

  /// The parameters of a KernelFunction.
  struct Entry {
    Pointer table;
    Pointer buffers;
    Reg partition;
    Reg task;
    Reg previous;
    Pointer scratch;
  };
  void kernel(const std::string& name, const std::function<void(const Entry&)>& body);

  /// What a thread of a GPU kernel starts with. The numbers are i32.
  struct GpuEntry {
    std::vector<Pointer> buffers;
    Reg partition;
    Reg block;  ///< In its row of the grid.
    Reg row;    ///< Empty if there is only one.
    Reg thread;
  };
  void gpu_kernel(const std::string& name, int64_t buffers, int64_t threads, int64_t grid_rows,
                  const std::function<void(const GpuEntry&)>& body);
  /// Memory that the threads of a block share.
  Pointer shared(DType dtype, int64_t count);
  /// All threads of a block must reach it. They then see each other's stores.
  void barrier();
  /// The scalar `x` of the thread whose number differs in the bits of `distance`. The whole warp must reach it.
  Reg exchange_in_warp(Reg x, int64_t distance);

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
  /// Adds to `c` the products of the two halves of each lane of `a` with those of `b`: bf16 in f32, or i16 in i32.
  Reg multiply_add_pairs(Reg a, Reg b, Reg c);
  /// Between numbers other than bf16. A float must fit the integer type that it becomes.
  Reg cast(Reg x, DType to);
  Reg bitcast(Reg x, DType to);
  /// Calls a function of the C library, whose arguments and result have one type, on each lane.
  Reg call(const std::string& name, Regs arguments);

  Reg shuffle(Reg a, Reg b, const Dims& lanes);
  Reg lane(Reg x, int64_t number);

  /// `index` may be a vector, which makes a vector of pointers.
  Pointer offset(Pointer base, DType dtype, Reg index);
  Pointer load_pointer(Pointer from, Reg index);
  /// Masks may be empty. On a GPU, vectors must be aligned.
  Reg load(Pointer from, DType dtype, int64_t lanes = 1, Reg mask = {});
  void store(Pointer to, Reg value, Reg mask = {});
  Reg gather(Pointer from, DType dtype, int64_t lanes, Reg mask);
  void scatter(Pointer to, Reg value, Reg mask);
  void prefetch(Pointer address);

  Regs loop(Reg first, Reg end, int64_t step, const Regs& state, const std::function<Regs(Reg, const Regs&)>& body);
  Regs loop_while(const Regs& state, const std::function<Reg(const Regs&)>& condition,
                  const std::function<Regs(const Regs&)>& body);
  /// Both sides return values like `otherwise`, which is the result if there is no second side.
  Regs branch(Reg condition, const Regs& otherwise, const std::function<Regs()>& if_true,
              const std::function<Regs()>& if_false = {});

private:
  struct State;
  void load_gpu_dialect();
  std::uint32_t alignment_of(DType dtype, int64_t lanes) const;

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

/// Both conditions, of which either may be empty.
inline Reg both(Reg a, Reg b) { return !a ? b : !b ? a : a & b; }

}  // namespace tessera::detail
