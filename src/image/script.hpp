#pragma once

// What each device does in a call: steps on numbered buffers. executable.fbs says how they are saved.

#include <variant>

#include <tessera/reshard/schedule.hpp>
#include <tessera/runtime/executable.hpp>

namespace tessera::detail {

inline constexpr int64_t buffer_alignment = 64;

/// A block of memory that every device has.
struct Buffer {
  enum class Kind : std::uint8_t { argument, result, constant, temporary };
  Kind kind = Kind::temporary;
  int64_t index = 0;  ///< Its number among its kind; for a temporary, its offset in the arena of its memory kind.
  int64_t bytes = 0;
  MemoryKind memory = MemoryKind::device;
};

/// An array that fills a buffer.
struct StoredArray {
  int64_t buffer = 0;
  TensorType type;
  Dims strides;
};

/// What a step does with a buffer. To write may be to write only a part.
enum class Access : std::uint8_t { none = 0, read = 1, write = 2, update = 3 };

constexpr Access& operator|=(Access& a, Access b) {
  return a = static_cast<Access>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr bool writes(Access access) { return access == Access::write || access == Access::update; }
constexpr bool reads(Access access) { return access == Access::read || access == Access::update; }

/// A kernel with its arguments.
struct KernelCall {
  int64_t kernel = 0;
  Dims buffers;
  std::vector<Access> accesses;  ///< To each of them.
};

/// `c[n][i][j]` is the activation of a sum: of `a[n][i][k] * b[n][k][j]` over `k`, `addend[n][i][j]` and `bias[j]`.
struct MatrixProduct {
  enum class Activation : std::uint8_t { none, relu, gelu };  ///< GELU is the one by `tanh`.

  /// Its strides and starts are in elements.
  struct Matrix {
    int64_t buffer = 0;
    DType dtype = f32;
    int64_t batch_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
    Dims starts{0};      ///< The product is done once for each.
    Dims trip_starts{};  ///< If there are any, that of the trip of the innermost counted loop is added.
  };

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  Matrix a;
  Matrix b;
  Matrix c;
  std::optional<int64_t> addend{};  ///< A buffer like that of `c`, or that one.
  std::optional<int64_t> bias{};    ///< A buffer of the type of `c`.
  Activation activation = Activation::none;
  bool is_tf32 = false;

  int64_t trips() const { return std::max(std::ssize(a.trip_starts), std::ssize(b.trip_starts)); }
};

/// A product for a vendor's library, and the kernel that then finishes the job.
struct LibraryCall {
  MatrixProduct product;
  std::optional<int64_t> workspace;
  std::optional<KernelCall> epilogue;
};

struct Launch {
  KernelCall call;
  std::optional<LibraryCall> library;  ///< Does the same, and runs instead if the library is there and accepts it.
};

struct Copy {
  int64_t from = 0;
  int64_t to = 0;
};

struct Communication {
  std::shared_ptr<const Schedule> schedule;
  std::vector<StoredArray> sources;
  StoredArray target;
  Dims scratch;
};

/// Of a kernel of the user's.
struct Call {
  std::string target;
  std::map<std::string, std::string> attributes;
  std::vector<StoredArray> operands;
  std::vector<StoredArray> results;
  int64_t scratch = 0;
  std::vector<ArraySpec> whole_arrays;  ///< What the operands and results are tiles of.
};

/// Runs the block `condition`, and then `body` and itself again if the buffer `predicate` holds true.
struct WhileLoop {
  int64_t condition = 0;
  int64_t predicate = 0;
  int64_t body = 0;
};

/// Runs the block `body` so many times. The host needs nothing from the devices for that.
struct CountedLoop {
  int64_t trips = 0;
  int64_t body = 0;
};

/// Runs the block that the buffer `index` numbers.
struct Choice {
  int64_t index = 0;
  Dims blocks;
  Dims by_trip{};  ///< If there are any, what `index` holds in each trip of the innermost counted loop.
};

/// The steps of one stream run in order. Those of different streams may run at once, unless one waits for the other.
enum class StepStream : std::uint8_t { compute, transfer };

struct Step {
  std::string label;
  std::variant<Launch, Copy, Communication, Call, WhileLoop, CountedLoop, Choice> action;
  std::vector<std::string> locations;  ///< Of the ops that it carries out, as the user wrote them.
  StepStream stream = StepStream::compute;
  Dims waits;  ///< For these earlier steps of its block, which are on another stream. So does the block's end, for all.
};

/// Bytes that something else keeps: a string, or a mapped file.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

/// What every device does. To run the steps one after another, in the order of their lists, is always right.
struct Script {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Step>> blocks;  ///< A call runs the first.
  std::vector<SharedBytes> constants;
  Dims arena_bytes = Dims(memory_kind_names.size());  ///< By memory kind.
  std::vector<KernelInfo> kernels;
  std::string code;  ///< Exports the kernels: a shared object, a cubin, PTX, a code object or SPIR-V.
};

/// Calls `visit(number, access)` for each buffer of a step, without those of its blocks. One may come several times.
template <class AnyStep, class Visit>
void for_each_buffer(AnyStep& step, const Visit& visit) {
  const auto arguments = [&](auto& call) {
    for (std::size_t n = 0; n < call.buffers.size(); ++n) visit(call.buffers[n], call.accesses[n]);
  };
  const auto arrays = [&](auto& stored, Access access) {
    for (auto& array : stored) visit(array.buffer, access);
  };
  if (auto* launch = std::get_if<Launch>(&step.action)) {
    arguments(launch->call);
    if (!launch->library) return;
    auto& [product, workspace, epilogue] = *launch->library;
    visit(product.a.buffer, Access::read);
    visit(product.b.buffer, Access::read);
    visit(product.c.buffer, Access::write);
    if (product.addend) visit(*product.addend, Access::read);
    if (product.bias) visit(*product.bias, Access::read);
    if (workspace) visit(*workspace, Access::write);
    if (epilogue) arguments(*epilogue);
  } else if (auto* copy = std::get_if<Copy>(&step.action)) {
    visit(copy->from, Access::read);
    visit(copy->to, Access::write);
  } else if (auto* communication = std::get_if<Communication>(&step.action)) {
    arrays(communication->sources, Access::read);
    visit(communication->target.buffer, Access::write);
    for (auto& buffer : communication->scratch) visit(buffer, Access::write);
  } else if (auto* call = std::get_if<Call>(&step.action)) {
    arrays(call->operands, Access::read);
    arrays(call->results, Access::write);
    visit(call->scratch, Access::write);
  } else if (auto* loop = std::get_if<WhileLoop>(&step.action)) {
    visit(loop->predicate, Access::read);
  } else if (auto* choice = std::get_if<Choice>(&step.action)) {
    visit(choice->index, Access::read);
  }
}

/// What is done with each of some buffers.
using BufferUses = std::map<int64_t, Access>;

inline BufferUses& operator|=(BufferUses& all, const BufferUses& more) {
  for (const auto& [buffer, access] : more) all[buffer] |= access;
  return all;
}

inline BufferUses uses_of(const Step& step) {
  BufferUses uses;
  for_each_buffer(step, [&](int64_t buffer, Access access) { uses[buffer] |= access; });
  return uses;
}

/// The buffers that make the order of two steps matter.
inline Dims conflicts(const BufferUses& a, const BufferUses& b) {
  Dims found;
  for (const auto& [buffer, access] : a) {
    const auto other = b.find(buffer);
    if (other != b.end() && (writes(access) || writes(other->second))) found.push_back(buffer);
  }
  return found;
}

inline Dims blocks_of(const Step& step) {
  if (const auto* loop = std::get_if<WhileLoop>(&step.action)) return {loop->condition, loop->body};
  if (const auto* loop = std::get_if<CountedLoop>(&step.action)) return {loop->body};
  if (const auto* choice = std::get_if<Choice>(&step.action)) return choice->blocks;
  return {};
}

}  // namespace tessera::detail
