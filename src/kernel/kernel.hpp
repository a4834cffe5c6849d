#pragma once

// The kernel IR: what one task does to its tile. docs/architecture.md shows it printed.

#include "kernel/stage.hpp"

namespace tessera::detail {

enum class Space : std::uint8_t {
  global,     ///< An argument, which all tasks see.
  local,      ///< The task's own: in a core's cache, or in a block's shared memory.
  registers,  ///< Each thread's own. Only loops that are unrolled may address it.
};

struct KernelBuffer {
  DType dtype = f32;
  int64_t elements = 0;
  Space space = Space::global;
  std::optional<int64_t> alias;  ///< The earlier buffer whose memory it reads as another type.

  int64_t bytes() const { return bytes_of(dtype, elements); }
  bool is_argument() const { return space == Space::global && !alias; }
};

/// All threads of the task meet here, and then see each other's stores.
struct Sync {};

struct TileLoop;
using Statement = std::variant<Stage, TileLoop, Sync>;
using Statements = std::vector<Statement>;

/// Runs its body for each trip from `first` up to `limit`, as far as those lie from 0 up to `extent`. The bounds may
/// depend on the task, on outer trips and on data, but not on the thread.
struct TileLoop {
  int64_t extent = 1;
  Exprs exprs;  ///< Of the bounds.
  Affine first;
  std::optional<Affine> limit;
  Dims carried;  ///< The buffers, other than global ones, that it leaves to the next trip and to what comes after it.
  Statements body;
};

/// Runs its body once for each place in its grid. Those tasks are independent.
struct Kernel {
  Dims grid;
  std::vector<KernelBuffer> buffers;  ///< The arguments come first.
  Statements body;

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

/// What a statement and all inside it do with buffers. The use of an alias counts as one of the buffer behind it.
BufferUses uses_of(const Statement& statement, const Kernel& kernel);

/// The text of a kernel. Kernels with the same text do the same.
std::string to_text(const Kernel& kernel);
/// The lines of one stage, each after `indent`.
std::string to_text(const Stage& stage, const std::string& indent);

/// Throws InternalError, with the rule and the text, unless the kernel is well formed.
void verify(const Kernel& kernel);
/// Likewise for a stage on whole arrays, which are the `buffers` that it numbers.
void verify(const Stage& stage, const std::vector<KernelBuffer>& buffers);

}  // namespace tessera::detail
