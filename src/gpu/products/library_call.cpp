#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"
#include "gpu/products/library_epilogue.hpp"

namespace tessera::detail {
namespace {

/// A library takes one batch dimension, so any others are calls of their own.
constexpr int64_t most_calls = 32;
constexpr int64_t least_volume_of_further_call = int64_t{1} << 28;

/// The load that an operand is, with at most the one conversion that a library does itself.
const Expr* library_operand(const Stage& stage, Ref operand) {
  const Expr& expr = stage.exprs[operand];
  const Expr* load = plain_load(stage, operand);
  if (load == nullptr || load == &expr) return load != nullptr && is_float(load->dtype) ? load : nullptr;
  const bool widens = (is_narrow_float(load->dtype) && expr.dtype == f32) || (load->dtype == i8 && expr.dtype == i32);
  return widens && load == &stage.exprs[expr.arguments[0]] ? load : nullptr;
}

/// Finds the matrices of a product with one summed loop.
class MatrixFinder {
public:
  MatrixFinder(const Stage& stage, const std::map<int64_t, std::vector<Bits>>& scalars_by_trip)
      : stage_(stage), scalars_by_trip_(scalars_by_trip), dependencies_(stage.dependencies()) {
    ProductLoops loops = product_loops(stage);
    const auto take_longest = [&](Dims& some) {
      if (some.empty()) return no_loop;
      const int64_t loop = sorted_by(some, [&](int64_t any) { return stage.loops[any].extent; }).back();
      std::erase(some, loop);
      return loop;
    };
    summed_ = loops.summed.size() == 1 ? loops.summed[0] : no_loop;
    rows_ = take_longest(loops.rows);
    if (!loops.columns.empty()) columns_ = loops.columns.back();
    repeats_ = joined(joined(loops.batch, loops.rows), without(loops.columns, {columns_}));
    batch_ = take_longest(repeats_);
  }

  std::optional<MatrixProduct> find() const {
    const int64_t calls = stage_.steps(repeats_);
    const Expr* first = library_operand(stage_, stage_.next[0]);
    const Expr* second = library_operand(stage_, stage_.next[1]);
    if (contains(Dims{summed_, rows_, columns_}, no_loop) || first == nullptr || second == nullptr ||
        first->dtype != second->dtype)
      return std::nullopt;
    if (calls > most_calls || (calls > 1 && stage_.volume() / calls < least_volume_of_further_call))
      return std::nullopt;

    const Store& store = stage_.stores[0];
    const DType result = stage_.exprs[store.value].dtype;
    const auto a = matrix(first->number, first->dtype, first->affine, rows_, summed_);
    const auto b = matrix(second->number, second->dtype, second->affine, summed_, columns_);
    const auto c = matrix(store.buffer, result, store.address, rows_, columns_);
    const bool has_usual_type =
        result == stage_.exprs[stage_.next[0]].dtype || (result == first->dtype && result != i8);
    if (!a || !b || !c || c->column_stride != 1 || !c->trip_starts.empty() || !has_usual_type) return std::nullopt;
    MatrixProduct product{extent(batch_), extent(rows_), extent(columns_), extent(summed_), *a, *b, *c};
    product.is_tf32 = stage_.is_rough && first->dtype == f32;
    return add_epilogue(product) ? std::optional(product) : std::nullopt;
  }

private:
  int64_t extent(int64_t loop) const { return loop == no_loop ? 1 : stage_.loops[loop].extent; }

  /// Nothing unless its rows or its columns are contiguous and do not overlap, and the host can know where it starts.
  std::optional<MatrixProduct::Matrix> matrix(int64_t buffer, DType dtype, const Affine& address, int64_t down,
                                              int64_t across) const {
    MatrixProduct::Matrix found{.buffer = buffer,
                                .dtype = dtype,
                                .batch_stride = stage_.stride(address, batch_),
                                .row_stride = stage_.stride(address, down),
                                .column_stride = stage_.stride(address, across),
                                .starts = {}};
    const bool is_by_rows = found.column_stride == 1 && found.row_stride >= extent(across);
    const bool is_by_columns = found.row_stride == 1 && found.column_stride >= extent(down);
    if (found.batch_stride < 0 || !(is_by_rows || is_by_columns)) return std::nullopt;
    const Dims strides = mapped(repeats_, [&](int64_t loop) { return stage_.stride(address, loop); });
    for_each_index(mapped(repeats_, [&](int64_t loop) { return extent(loop); }), [&](const Dims& index) {
      found.starts.push_back(address.constant + inner_product(index, strides));
    });

    Affine offset{0, address.terms};
    std::erase_if(offset.terms, [&](Affine::Term term) { return stage_.exprs[term.atom].kind == Expr::Kind::loop; });
    if (offset.terms.empty()) return found;
    found.trip_starts = values_by_trip(offset);
    return found.trip_starts.empty() ? std::nullopt : std::optional(found);
  }

  /// None unless all are known.
  Dims values_by_trip(const Affine& offset) const {
    const auto is_scalar = [&](Affine::Term term) { return dependencies_[term.atom] == LoopSet(); };
    if (scalars_by_trip_.empty() || !std::ranges::all_of(offset.terms, is_scalar)) return {};
    Dims values;
    for (std::size_t trip = 0; trip < scalars_by_trip_.begin()->second.size(); ++trip) {
      std::map<int64_t, Bits> known;
      for (const auto& [buffer, all] : scalars_by_trip_) known[buffer] = all[trip];
      ExprBuilder builder;
      const Affine value = with_scalars(stage_, known, builder).copy(offset);
      if (!value.terms.empty()) return {};
      values.push_back(value.constant);
    }
    return values;
  }

  bool add_epilogue(MatrixProduct& product) const {
    const Store& store = stage_.stores[0];
    const std::optional<LibraryEpilogue> epilogue = as_library_epilogue(stage_, store.value);
    if (!epilogue) return false;
    product.activation = epilogue->activation;
    for (const Expr* term : epilogue->terms) {
      const bool is_bias = term->affine == Affine{0, {{stage_.atom_of(columns_), 1}}};
      std::optional<int64_t>& role = is_bias ? product.bias : product.addend;
      if (role || (!is_bias && term->affine != store.address)) return false;
      role = term->number;
    }
    const bool is_plain = !product.bias && product.activation == MatrixProduct::Activation::none;
    return is_plain || (is_float(product.c.dtype) && product.c.dtype != f64);
  }

  const Stage& stage_;
  const std::map<int64_t, std::vector<Bits>>& scalars_by_trip_;
  std::vector<LoopSet> dependencies_;
  int64_t summed_ = no_loop;
  int64_t rows_ = no_loop;
  int64_t columns_ = no_loop;
  int64_t batch_ = no_loop;
  Dims repeats_;
};

/// It holds the partial results of a sum that is cut into parts.
int64_t workspace_bytes(const MatrixProduct& product) {
  constexpr int64_t most = int64_t{32} << 20;   // What NVIDIA recommends for Hopper.
  constexpr int64_t least = int64_t{64} << 10;  // For what an algorithm keeps beside them.
  constexpr int64_t shortest_part = 256;        // A guess at the finest cut that pays.
  const int64_t result_bytes =
      bytes_of(traits_of(product.c.dtype).computed_in, product.batch * product.rows * product.columns);
  const int64_t parts = product.depth / shortest_part;
  return std::clamp(std::min(result_bytes, most) * std::min(parts, most), least, most) + workspace_alignment;
}

}  // namespace

std::optional<LibraryCall> as_library_call(const Stage& whole, const StagedStep& step, std::vector<Buffer>& buffers) {
  if (whole.stores.size() != 1) return std::nullopt;
  const Stage merged = merge_loops(whole);
  const std::optional<MatrixProduct> product = MatrixFinder(merged, step.scalars_by_trip).find();
  if (!product) return std::nullopt;
  buffers.push_back({.bytes = workspace_bytes(*product)});
  return LibraryCall{*product, std::ssize(buffers) - 1};
}

}  // namespace tessera::detail
