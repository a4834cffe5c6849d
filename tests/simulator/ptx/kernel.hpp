#pragma once

// A kernel that is ready to run: its calls are inlined, and every operand is a register.

#include "simulator/gpu/memory.hpp"

namespace simulator::ptx {

class Warp;

/// A bit for each lane of a warp.
using Mask = std::uint64_t;
inline constexpr int most_lanes = 64;
inline constexpr int group_warps = 4;

enum class Reg : std::uint32_t {};

/// The first registers of every kernel. Each of the first four kinds has an x, a y and a z.
namespace special {

inline constexpr Reg tid{0};
inline constexpr Reg ntid{3};
inline constexpr Reg ctaid{6};
inline constexpr Reg nctaid{9};
inline constexpr Reg laneid{12};
inline constexpr Reg warpid{13};
inline constexpr Reg dynamic_shared{14};  ///< Where that memory starts.
inline constexpr Reg earlier_lanes{15};
inline constexpr Reg carry{16};
inline constexpr Reg sink{17};  ///< The first that instructions may write.
inline constexpr std::uint32_t count = 18;

constexpr Reg along(Reg x, int axis) { return Reg{static_cast<std::uint32_t>(x) + axis}; }

}  // namespace special

/// Where the state spaces lie among generic addresses. Only a shared address has another form, its offset there.
namespace window {

inline constexpr int shift = 49;
inline constexpr Address shared = Address{1} << shift;
inline constexpr Address local = Address{2} << shift;
inline constexpr Address parameters = Address{3} << shift;
inline constexpr Address constants = Address{4} << shift;
/// The bits from here on number the argument from which a global address stems.
inline constexpr int origin_shift = 52;

constexpr Address of(Address address) { return address & Address{7} << shift; }

}  // namespace window

using Action = std::function<void(Warp&, Mask)>;

struct Instruction {
  enum class Flow : std::uint8_t {
    plain,
    branch,
    exit,
    together,  ///< Lanes wait for the others of `members` before it runs.
    barrier    ///< Likewise for the whole warp, which may then have to wait for other warps.
  };

  Action run;
  Flow flow = Flow::plain;
  std::optional<Reg> members;  ///< If it is not given, all lanes.
  int flops = 0;               ///< For each lane.
  std::size_t target = 0;
  std::optional<Reg> guard;
  bool is_guard_negated = false;
  bool is_counted = true;  ///< Unless only the simulator needs it.
  int line = 0;
  std::vector<Reg> operands;  ///< Those that no `wgmma` may be writing meanwhile.
};

struct Variable {
  std::string name;
  Interval bytes;
};

struct Kernel {
  std::string name;
  int lanes = 32;
  std::vector<Instruction> code;
  std::uint32_t registers = special::count;
  std::map<Bits, Reg> literals;  ///< The registers that hold them.
  /// By register and offset: whether an `atom.cas` uses the address. Compilers seed that with a plain load.
  std::map<std::pair<Reg, int64_t>, std::shared_ptr<bool>> is_swapped;

  std::vector<Variable> parameters;
  std::vector<Variable> shared;  ///< The last is empty, and is where the dynamic shared memory starts.
  int64_t local_bytes = 0;
  std::shared_ptr<std::vector<std::byte>> constants;  ///< The module's variables, which kernels only read.

  int64_t most_threads = 1024;
  std::optional<int64_t> required_threads;

  int64_t static_shared_bytes() const {
    int64_t bytes = 0;
    for (const Variable& variable : shared) bytes += variable.bytes.size();
    return bytes;
  }

  Reg new_register() { return Reg{registers++}; }
  Reg literal(Bits bits) {
    const auto [known, added] = literals.try_emplace(bits);
    if (added) known->second = new_register();
    return known->second;
  }
};

/// Puts the code in an order in which lanes that have parted meet as early as they can, if those that are at the
/// earliest instruction always go first.
void order_for_convergence(std::vector<Instruction>& code);

}  // namespace simulator::ptx
