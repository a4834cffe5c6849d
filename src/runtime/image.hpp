#pragma once

// What an executable holds. These structs are saved member by member, so a change to them is a new file format.

#include <variant>

#include <tessera/reshard/schedule.hpp>
#include <tessera/runtime/executable.hpp>

namespace tessera::detail {

/// A block of memory that every device has.
struct Buffer {
  enum class Kind : std::uint8_t { argument, result, constant, temporary };
  Kind kind = Kind::temporary;
  int64_t index = 0;  ///< Its number among its kind; for a temporary, its offset in the arena of its memory kind.
  int64_t bytes = 0;
  MemoryKind memory = MemoryKind::device;
};

/// An array that fills a buffer.
struct Stored {
  int64_t buffer = 0;
  TensorType type;
  Dims strides;
};

/// `c[n][i][j]` is the sum over `k` of `a[n][i][k] * b[n][k][j]`.
struct MatrixProduct {
  struct Matrix {
    int64_t argument = 0;  ///< Its place among the buffers of the launch.
    DType dtype = f32;
    int64_t batch_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  Matrix a;
  Matrix b;
  Matrix c;
};

struct Launch {
  int64_t kernel = 0;
  Dims buffers;
  /// All that the kernel does, if a vendor's library may do it instead. A buffer beyond the kernel's arguments is the
  /// library's workspace.
  std::optional<MatrixProduct> product;
};

struct Copy {
  int64_t from = 0;
  int64_t to = 0;
};

struct Communication {
  std::shared_ptr<const Schedule> schedule;
  std::vector<Stored> sources;
  Stored target;
  Dims scratch;
};

struct Call {
  std::string target;
  std::map<std::string, std::string> attributes;
  std::vector<Stored> operands;
  std::vector<Stored> results;
  int64_t scratch = 0;
  std::vector<ArraySpec> whole_arrays;  ///< What the operands and results are tiles of.
};

/// Runs the block `condition`, and then `body` and itself again if the buffer `predicate` holds true.
struct Loop {
  int64_t condition = 0;
  int64_t predicate = 0;
  int64_t body = 0;
};

/// Runs the block that the buffer `index` numbers.
struct Choice {
  int64_t index = 0;
  Dims blocks;
};

struct Step {
  std::string label;
  std::variant<Launch, Copy, Communication, Call, Loop, Choice> action;
};

/// What every device does. All devices finish a step before any starts the next.
struct Script {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Step>> blocks;  ///< A call runs the first.
  std::vector<std::shared_ptr<const std::string>> constants;
  Dims arena_bytes = Dims(3);  ///< By memory kind.
  std::vector<KernelInfo> kernels;
  std::string code;  ///< Exports the kernels: a shared object, a cubin, PTX, a code object or SPIR-V.
};

/// Who runs the script. Each replica is a set of `partitions`, the device numbers that steps and kernels use.
struct Crew {
  Dims partitions;
  int64_t replicas = 1;
  Dims devices;  ///< For each replica and partition, the client's device.
};

struct Image {
  std::string name;
  std::string fingerprint;
  Topology topology;
  std::vector<std::string> options;
  std::vector<NamedSpec> parameters;
  std::vector<NamedSpec> results;
  Crew crew;
  std::optional<Script> script;  ///< Missing if the compiler stopped early.
  Figures figures;
  std::vector<Replication> replications;
};

/// Throws ProgramError unless the numbers by which its parts refer to each other are in range.
void validate(const Image& image);

/// Runs one task of a kernel on the host. Its buffer `n` is `table[buffers[n]]`. `previous` is the task of the same
/// launch and device that last used `scratch`, or -1.
using KernelFunction = void (*)(std::byte* const* table, const int64_t* buffers, int64_t partition, int64_t task,
                                int64_t previous, std::byte* scratch);

// A GPU kernel takes its buffers and then the partition as an i32. Its tasks are blocks, of the `threads` that its
// properties give. If they also give `grid_rows`, the blocks lie in so many rows, with spare ones at the end.

inline constexpr int64_t buffer_alignment = 64;
/// What cuBLASLt asks of its workspace, which therefore starts up to so far into its buffer.
inline constexpr int64_t workspace_alignment = 256;
/// HIP counts the threads along each side of a grid in 32 bits.
inline constexpr int64_t most_threads_in_row = int64_t{1} << 31;

/// Visits each buffer number of a step, without those of its blocks, and says whether the step writes it.
template <class AnyStep, class Visit>
void for_each_buffer(AnyStep& step, const Visit& visit) {
  const auto all = [&](auto& buffers, bool written) {
    for (auto& buffer : buffers) visit(buffer, written);
  };
  const auto arrays = [&](auto& stored, bool written) {
    for (auto& array : stored) visit(array.buffer, written);
  };
  if (auto* launch = std::get_if<Launch>(&step.action)) {
    all(launch->buffers, true);
  } else if (auto* copy = std::get_if<Copy>(&step.action)) {
    visit(copy->from, false);
    visit(copy->to, true);
  } else if (auto* communication = std::get_if<Communication>(&step.action)) {
    arrays(communication->sources, false);
    visit(communication->target.buffer, true);
    all(communication->scratch, true);
  } else if (auto* call = std::get_if<Call>(&step.action)) {
    arrays(call->operands, false);
    arrays(call->results, true);
    visit(call->scratch, true);
  } else if (auto* loop = std::get_if<Loop>(&step.action)) {
    visit(loop->predicate, false);
  } else {
    visit(std::get<Choice>(step.action).index, false);
  }
}

inline Dims blocks_of(const Step& step) {
  if (const auto* loop = std::get_if<Loop>(&step.action)) return {loop->condition, loop->body};
  const auto* choice = std::get_if<Choice>(&step.action);
  return choice != nullptr ? choice->blocks : Dims{};
}

}  // namespace tessera::detail
