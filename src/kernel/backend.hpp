#pragma once

// What differs between kinds of processor. src/cpu/ and src/gpu/ each implement it, and no pass knows which it serves.

#include <tessera/compiler/target.hpp>
#include <tessera/ir/graph.hpp>

#include "graph/passes.hpp"
#include "kernel/kernel_table.hpp"

namespace tessera::detail {

class Code;
struct RootOp;
struct Sources;

using MakeBuffer = std::function<StoredArray(const TensorType&)>;

/// One launch, as a stage on whole arrays or as a kernel that is already tiled.
using OwnLaunch = std::variant<Stage, UnboundKernel>;

inline int64_t count_tiles(const Dims& extents, const Dims& sizes) {
  int64_t count = 1;
  for (std::size_t dim = 0; dim < extents.size(); ++dim) count *= ceil_div(extents[dim], sizes[dim]);
  return count;
}

/// What decides the tiles of one group of stages. Lists have an entry for each dimension of its grid.
class TileModel {
public:
  TileModel() = default;
  TileModel(const TileModel&) = delete;
  TileModel& operator=(const TileModel&) = delete;
  virtual ~TileModel() = default;

  /// Whether the stages can share tiles at all.
  virtual bool fits() const = 0;
  /// With the smallest tiles.
  virtual int64_t most_tasks() const = 0;
  /// How many the work is worth.
  virtual int64_t wanted_tasks() const = 0;
  virtual Dims tile_sizes() const = 0;
  /// The dimensions from the outside in, as tasks are numbered.
  virtual Dims task_order() const = 0;
};

/// What decides the tiles of a sweep.
struct SweepSizes {
  DType dtype = f32;
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  Dims widths;            ///< The features of each sum over the columns.
  Dims crosswise_widths;  ///< And of each over the rows.
  int64_t planes = 0;     ///< How many arrays have an element for each place in a tile.
  bool is_running = false;
  std::optional<DType> matrix_type;  ///< The type of 16 bits in which a matrix unit could take all its products.
  Dims row_vectors;                  ///< The lengths of those of each matrix of the rows.
  Dims column_vectors;
  int64_t row_bytes = 0;  ///< Of the other operands, for each row.
  int64_t column_bytes = 0;
};

/// A step of the pipeline that changes an `Ir` in place.
template <class Ir>
struct Pass {
  const char* name;
  std::function<void(Ir&)> run;
};

class Backend {
public:
  explicit Backend(const ProcessorTraits& traits) : traits_(traits) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  const ProcessorTraits& traits() const { return traits_; }

  /// Its own rewrites of the per-device program, and then of the grouped stages.
  virtual std::vector<Pass<Graph>> graph_passes() const = 0;
  virtual std::vector<Pass<StagedScript>> script_passes() const { return {}; }

  /// How many buffers one fused expression may read, if that has a limit.
  virtual std::optional<int64_t> most_fused_buffers() const { return std::nullopt; }
  /// How many results of a product share one evaluation of an element of an operand.
  virtual int64_t results_sharing_element() const { return 2; }

  /// Whether its products decode weights for themselves, however often they use them.
  virtual bool decodes_in_products() const { return false; }

  /// Into how many parts to cut the sum of a product, if it has a rule of its own for that.
  virtual std::optional<int64_t> product_parts(const ProductSizes& /*sizes*/) const { return std::nullopt; }

  /// Whether a product of f32 with that precision may be in TF32.
  virtual bool allows_tf32(Precision /*precision*/) const { return false; }

  /// Whether a product does better with blocks of results in registers than as a plain reduction.
  virtual bool suits_registers(const Stage& product) const = 0;
  /// The stages that do the work of a product, unless the usual one suits it.
  virtual std::vector<Stage> product_stages(const Stage& /*product*/, const Sources& /*sources*/,
                                            const MakeBuffer& /*temporary*/) const {
    return {};
  }
  /// The launches of a sort, unless the usual two stages suit it.
  virtual std::vector<OwnLaunch> sort_launches(const RootOp& /*root*/, const MakeBuffer& /*temporary*/) const {
    return {};
  }

  /// How many indices a sort stage writes for a line of `length`, of which the first `kept` are wanted.
  virtual int64_t sorted_indices(int64_t length, int64_t kept) const = 0;

  /// Nothing if its sums should be shared among several kernels.
  virtual std::optional<SweepTiles> tile_sweep(const SweepSizes& sizes) const = 0;
  /// Of a sweep that is done in chunks: enough to repay adding each chunk's results to the others.
  virtual int64_t least_columns_of_chunk() const = 0;

  virtual std::unique_ptr<TileModel> tile_model(const StagedStep& group, const std::vector<Buffer>& buffers) const = 0;
  /// Maps the stages of a kernel that have no mapping yet, and puts it in `table`. It does the work of the whole-array
  /// `stages`, if there are any.
  virtual KernelCall add_kernel(BoundKernel bound, std::span<const Stage> stages, KernelTable& table) const = 0;
  /// Tiles a group, and adds its kernels. No other step uses the temporaries in `unshared`. It may add temporaries to
  /// `buffers`.
  virtual Launch make_launch(const StagedStep& group, const BufferSet& unshared, std::vector<Buffer>& buffers,
                             KernelTable& table) const = 0;

  /// Whether independent kernels that it has mapped should share a launch, in which each has some of the tasks.
  virtual bool can_share_launch(std::span<const Kernel* const> /*kernels*/) const { return false; }

  /// What only it knows about a kernel that it has mapped.
  virtual KernelInfo describe(const Kernel& /*kernel*/) const { return {}; }

  /// Whether a launch takes as long as a small kernel, so that it pays to reshape loops for one fewer.
  virtual bool has_dear_launches() const { return false; }

  /// Whether transfers within a host can run beside kernels, and so are worth memory.
  virtual bool overlaps_local_transfers() const { return false; }

  /// An empty module for its kernels. Several threads may call this at once.
  virtual std::unique_ptr<Code> make_code() const = 0;

private:
  ProcessorTraits traits_;
};

}  // namespace tessera::detail
