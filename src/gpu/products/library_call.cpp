#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "kernel/rewrite.hpp"

namespace tessera::detail {
namespace {

/// The load that an operand is, with at most the one conversion that a library does itself: from 16 bits to f32.
const Expr* library_operand(const Stage& stage, Ref operand) {
  const Expr& expr = stage.exprs[operand];
  const Expr* load = plain_load(stage, operand);
  if (load == nullptr || load == &expr) return load;
  const bool is_widened = load == &stage.exprs[expr.arguments[0]] && is_narrow_float(load->dtype) && expr.dtype == f32;
  return is_widened ? load : nullptr;
}

/// Finds the matrices of a product that has one loop of each kind.
class MatrixFinder {
public:
  MatrixFinder(const Stage& stage, int64_t batch) : stage_(stage), batch_(batch) {}

  /// Nothing unless it starts at its buffer, and its rows or its columns are contiguous and do not overlap.
  std::optional<MatrixProduct::Matrix> find(const MemoryAccess& access, int64_t down, int64_t across) const {
    const Affine& address = *access.address;
    const MatrixProduct::Matrix matrix{.buffer = access.buffer,
                                       .dtype = access.dtype,
                                       .batch_stride = stage_.stride(address, batch_),
                                       .row_stride = stage_.stride(address, down),
                                       .column_stride = stage_.stride(address, across)};
    const bool is_batched = batch_ != no_loop;
    const bool has_own_loops_alone = address.constant == 0 && address.terms.size() == (is_batched ? 3 : 2);
    const bool is_by_rows = matrix.column_stride == 1 && matrix.row_stride >= stage_.loops[across].extent;
    const bool is_by_columns = matrix.row_stride == 1 && matrix.column_stride >= stage_.loops[down].extent;
    if (!has_own_loops_alone || (is_batched && matrix.batch_stride <= 0) || !(is_by_rows || is_by_columns))
      return std::nullopt;
    return matrix;
  }

private:
  const Stage& stage_;
  int64_t batch_;
};

std::optional<MatrixProduct> as_matrices(const Stage& stage) {
  const ProductLoops loops = product_loops(stage);
  if (loops.batch.size() > 1 || loops.rows.size() != 1 || loops.columns.size() != 1 || loops.summed.size() != 1)
    return std::nullopt;
  const Expr* first = library_operand(stage, stage.next[0]);
  const Expr* second = library_operand(stage, stage.next[1]);
  if (first == nullptr || second == nullptr || first->dtype != second->dtype || !is_float(first->dtype))
    return std::nullopt;

  const MatrixFinder finder(stage, loops.batch.empty() ? no_loop : loops.batch[0]);
  const auto access_of = [](const Expr* load) { return MemoryAccess{load->number, load->dtype, &load->affine, false}; };
  const auto a = finder.find(access_of(first), loops.rows[0], loops.summed[0]);
  const auto b = finder.find(access_of(second), loops.summed[0], loops.columns[0]);
  const auto c = finder.find(accesses(stage).back(), loops.rows[0], loops.columns[0]);
  if (!a || !b || !c || c->column_stride != 1) return std::nullopt;
  return MatrixProduct{stage.steps(loops.batch),
                       stage.steps(loops.rows),
                       stage.steps(loops.columns),
                       stage.steps(loops.summed),
                       *a,
                       *b,
                       *c};
}

/// It holds the partial results of a sum that is cut into parts.
int64_t workspace_bytes(const MatrixProduct& product) {
  constexpr int64_t most = int64_t{32} << 20;   // What NVIDIA recommends for Hopper.
  constexpr int64_t least = int64_t{64} << 10;  // For what an algorithm keeps beside them.
  constexpr int64_t shortest_part = 256;        // A guess at the finest cut that pays.
  const int64_t result_bytes = bytes_of(product.c.dtype, product.batch * product.rows * product.columns);
  const int64_t parts = product.depth / shortest_part;
  return std::clamp(std::min(result_bytes, most) * std::min(parts, most), least, most) + workspace_alignment;
}

}  // namespace

std::optional<LibraryCall> as_library_call(const Stage& whole, std::vector<Buffer>& buffers) {
  const std::optional<MatrixProduct> product = as_matrices(merge_loops(whole));
  if (!product) return std::nullopt;
  buffers.push_back({.bytes = workspace_bytes(*product)});
  return LibraryCall{*product, std::ssize(buffers) - 1};
}

}  // namespace tessera::detail
