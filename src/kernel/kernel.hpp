#pragma once

// The kernel IR: what one task does to its tile. docs/architecture.md shows it printed.

#include "kernel/stage.hpp"

namespace tessera::detail {

enum class Space : std::uint8_t {
  global,     ///< An argument, which all tasks see.
  local,      ///< The task's own: in a core's cache, or in a block's shared memory.
  registers,  ///< Each element is in a thread that has its place, so only stages with a `spread` may use it.
};

/// An access may have another width than the elements, and then counts in units of its own.
struct KernelBuffer {
  DType dtype = f32;
  int64_t elements = 0;
  Space space = Space::global;
  /// Of a matrix for a matrix unit: the elements in each of its lines. In shared memory it is then swizzled. In
  /// registers it has no line any more once its stages are mapped.
  int64_t line = 0;
  std::optional<int64_t> offset;  ///< In bytes, if it is in the memory that the task's buffers take turns at.

  int64_t bytes() const { return bytes_of(dtype, elements); }
  bool is_argument() const { return space == Space::global; }
};

/// All threads of the task meet here, and then see each other's stores.
struct Sync {};

/// Each thread waits until at most so many batches of its asynchronous stages of one kind are unfinished.
struct Await {
  enum class Kind : std::uint8_t {
    copies,    ///< It first ends a batch of them.
    products,  ///< Each is a batch.
  };
  Kind kind = Kind::copies;
  int64_t pending = 0;
  Dims sums;  ///< The registers that are then ready.
};

/// A point at which a task's work is ordered with that of others.
enum class Cue : std::uint8_t {
  release_next_kernel,    ///< Once all tasks have come here, the next kernel may start.
  await_earlier_kernels,  ///< Before it, the task may touch no global memory.
  first_group_meets,      ///< The first half of the threads meets the second, which is at the other cue.
  second_group_meets,
};

struct TileLoop;
using Statement = std::variant<Stage, TileLoop, Sync, Await, Cue>;
using Statements = std::vector<Statement>;

/// Runs its body for each trip from `first` up to `limit`, as far as those lie from 0 up to `extent`. The bounds may
/// depend on the task, on outer trips and on data, but not on the thread.
struct TileLoop {
  int64_t extent = 1;
  Exprs exprs;  ///< Of the bounds.
  Affine first;
  std::optional<Affine> limit;
  Ref condition = always;  ///< It also stops before a trip at which this does not hold. Only CPUs have that.
  Dims carried;  ///< The buffers, other than global ones, that it leaves to the next trip and to what comes after it.
  Statements body;
  /// So many statements at the start of the body only fill tiles, from what the loop does not write. A backend may keep
  /// those tiles in several `slots`, and fill them that many trips ahead, less one.
  int64_t fetches = 0;
  int64_t slots = 1;
  bool is_staggered = false;  ///< Its threads meet at cues, and it has all the syncs that it needs.
};

/// Runs its body once for each place in its grid. Those tasks are independent.
struct Kernel {
  Dims grid;
  std::vector<KernelBuffer> buffers;  ///< The arguments come first.
  Statements body;
  int64_t threads = 0;  ///< Of each task, if that matters to its stages.

  int64_t arguments() const { return std::ranges::count_if(buffers, &KernelBuffer::is_argument); }
  /// Returns its number.
  int64_t add_buffer(const KernelBuffer& buffer) {
    buffers.push_back(buffer);
    return std::ssize(buffers) - 1;
  }
};

/// Visits the stages in the order of the text, those in loops too.
template <class AnyStatements, class Visit>
void for_each_stage(AnyStatements& statements, const Visit& visit) {
  for (auto& statement : statements) {
    if (auto* stage = std::get_if<Stage>(&statement)) visit(*stage);
    if (auto* loop = std::get_if<TileLoop>(&statement)) for_each_stage(loop->body, visit);
  }
}

template <class AnyStatements, class Test>
bool any_stage(const AnyStatements& statements, const Test& test) {
  bool found = false;
  for_each_stage(statements, [&](const Stage& stage) { found = found || test(stage); });
  return found;
}

/// What a statement and all inside it do with buffers.
BufferUses uses_of(const Statement& statement);

/// The text of a kernel. Kernels with the same text do the same.
std::string to_text(const Kernel& kernel);
/// The lines of one stage, each after `indent`.
std::string to_text(const Stage& stage, const std::string& indent);

/// Throws InternalError, with the rule and the text, unless the kernel is well formed.
void verify(const Kernel& kernel);
/// Likewise for a stage on whole arrays, which are the `buffers` that it numbers.
void verify(const Stage& stage, const std::vector<KernelBuffer>& buffers);

}  // namespace tessera::detail
