#include <tessera/ir/householder.hpp>

#include "graph/expand_fourier.hpp"
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"

namespace tessera::detail {
namespace {

/// The first columns of a Cholesky factor, one by one. Above the diagonal it leaves zeros.
Value factor_panel(const Value& panel) {
  const int64_t width = panel.extent(column_dim);
  return for_loop(width, {panel}, [&](const Value& j, const Values& state) {
    const Value& now = state[0];
    const Value column = line_at(now, column_dim, j);
    const Value pivot = real(line_at(column, row_dim, j));
    const Value root = sqrt(select(pivot > 0, pivot, not_a_number));
    const Value rows = indices_along(column, row_dim);
    const Value scaled =
        is_complex(now.dtype()) ? make_complex(real(column) / root, imag(column) / root) : column / root;
    const Value own = select(rows > j, scaled, select(equal(rows, j), convert(root, now.dtype()), 0));
    const Value columns = indices_along(now, column_dim);
    const Value updated = now - own * adjoint(up_to(own, row_dim, width));
    return Values{select(columns > j, updated, select(equal(columns, j), own, now))};
  })[0];
}

/// Where to cut more than one block of lines. Halves give large products, and few of them are alive at once.
int64_t middle_of(int64_t lines, int64_t block) { return round_up(lines / 2, block); }

/// Each panel starts at the diagonal.
Value side_by_side(const Values& panels) {
  const int64_t rows = panels[0].extent(row_dim);
  return concatenate(mapped(panels, [&](const Value& panel) { return after_zeros(panel, row_dim, rows); }), column_dim);
}

/// The first columns of a Cholesky factor, in halves down to panels of one block.
Values factor_panels(const Value& a, int64_t block) {
  const int64_t width = a.extent(column_dim);
  if (width <= block) return {factor_panel(a)};
  const int64_t middle = middle_of(width, block);
  Values panels = factor_panels(up_to(a, column_dim, middle), block);
  const Value below = from_on(side_by_side(panels), row_dim, middle);
  const Value rest = corner_from(a, middle) - matmul(below, adjoint(up_to(below, row_dim, width - middle)));
  std::ranges::copy(factor_panels(rest, block), std::back_inserter(panels));
  return panels;
}

Value factor_in_blocks(const Value& a) {
  const int64_t size = a.extent(row_dim);
  const Value factor = side_by_side(factor_panels(a, block_lines(size)));
  // A pivot that fails makes all later ones NaN.
  const Value last = corner_from(factor, size - 1);
  return select(below_diagonal(factor) < 0, 0, select(is_nan(last), last, factor));
}

/// Row by row.
Value substitute(const Value& a, const Value& b, const TriangularSolve& op) {
  return for_loop(a.extent(row_dim), {b}, [&](const Value& j, const Values& state) {
    const Value& now = state[0];
    const Value column = line_at(a, column_dim, j);
    const Value row = line_at(now, row_dim, j);
    const Value solved = op.unit_diagonal ? row : row / line_at(column, row_dim, j);
    const Value rows = indices_along(now, row_dim);
    return Values{select(rows > j, now - column * solved, select(equal(rows, j), solved, now))};
  })[0];
}

Value solve_in_blocks(const Value& a, const Value& b, const TriangularSolve& op, int64_t block) {
  const int64_t size = a.extent(row_dim);
  if (size <= block) return substitute(a, b, op);
  const int64_t middle = middle_of(size, block);
  const Value left = up_to(a, column_dim, middle);
  const Value top = solve_in_blocks(up_to(left, row_dim, middle), up_to(b, row_dim, middle), op, block);
  const Value rest = from_on(b, row_dim, middle) - matmul(from_on(left, row_dim, middle), top);
  return concatenate({top, solve_in_blocks(corner_from(a, middle), rest, op, block)}, row_dim);
}

bool is_algorithm(const Node& node) {
  return node.is<Fft, Cholesky, TriangularSolve, Reflectors, ReflectorProduct, RaggedDot>();
}

class AlgorithmExpander final : public Rewriter {
public:
  AlgorithmExpander(const Graph& graph, Mesh mesh) : Rewriter(graph), mesh_(std::move(mesh)) {}

private:
  Values rewrite(const Node& node, const Values& operands) override {
    const Restored around(mesh_);
    if (const auto* manual = node.as<Manual>()) mesh_ = manual->mesh;
    if (!is_algorithm(node)) return copy(node, operands);

    const Types types = source().types_of(node.results);
    const auto is_empty = [](const Value& x) { return x.type().elements() == 0; };
    if (types[0].elements() == 0 || (node.is<RaggedDot>() && std::ranges::any_of(operands, is_empty)))
      return mapped(types, [&](const TensorType& type) { return builder().full(type, 0); });
    if (node.is<RaggedDot>()) return copy(node, operands);
    if (const auto* op = node.as<Fft>()) return {expand_fourier(*op, operands[0], mesh_.size())};

    Values results = on_whole_matrices(node, mapped(operands, widened));
    for (std::size_t n = 0; n < results.size(); ++n) results[n] = convert(results[n], types[n].dtype());
    return results;
  }

  /// A step of their loops is too short to communicate. So a device has whole matrices, and whole columns to solve for.
  Values on_whole_matrices(const Node& node, const Values& operands) const {
    const Dims both{row_dim, column_dim};
    const Value a = whole_along(operands[0], both);
    if (node.is<Cholesky>()) return {whole_along(factor_in_blocks(a), both)};
    if (node.is<ReflectorProduct>()) return {whole_along(multiply_reflectors(a, whole_along(operands[1], {-1})), both)};
    if (const auto* op = node.as<TriangularSolve>()) {
      const Value b = whole_along(operands[1], {row_dim});
      return {whole_along(solve_in_blocks(a, b, *op, block_lines(a.extent(row_dim))), {row_dim})};
    }
    const Values found = find_reflectors(a);
    return {whole_along(found[0], both), whole_along(found[1], {-1})};
  }

  Value whole_along(const Value& x, const Dims& dims) const {
    if (mesh_.size() == 1) return x;
    std::vector<DimFreedom> freedom(x.rank(), {.open = true});
    for (const int64_t dim : wrapped(dims, x)) freedom[dim].open = false;
    return constrain(x, {Sharding::replicated(mesh_, x.rank()), freedom});
  }

  Mesh mesh_;
};

}  // namespace

std::optional<Graph> expand_algorithms(const Graph& graph, const Mesh& mesh) {
  if (!has_node(graph, is_algorithm)) return std::nullopt;
  Graph expanded = AlgorithmExpander(graph, mesh).run();
  // Blocks of reflectors bring solves of their own.
  const bool has_solves = has_node(expanded, [](const Node& node) { return node.is<TriangularSolve>(); });
  return has_solves ? AlgorithmExpander(expanded, mesh).run() : std::move(expanded);
}

}  // namespace tessera::detail
