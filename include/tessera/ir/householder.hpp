#pragma once

// The QR decomposition by Householder's reflectors `1 - scale v v*`, in blocks, with LAPACK's conventions.

#include <tessera/ir/gradient.hpp>
#include <tessera/ir/matrices.hpp>

namespace tessera::detail {

/// The reflector that clears column `j` of a panel below the diagonal. Where a choice hides a quotient or a root, that
/// gets a harmless argument, so that gradients stay finite.
struct Reflector {
  Reflector(const Value& panel, const Value& j) {
    const DType dtype = panel.dtype();
    const Value column = line_at(panel, column_dim, j);
    const Value rows = indices_along(column, row_dim);
    const Value head = line_at(column, row_dim, j);
    const Value rest = select(rows >= j, column, 0);
    const Value stays = equal(max(abs(select(rows > j, column, 0)), {row_dim}, keep_dims), 0) & equal(imag(head), 0);

    // Squares of the elements themselves could overflow.
    const Value unit = stop_gradient(select(stays, 1, max(abs(rest), {row_dim}, keep_dims)));
    const Value squares = sum(square(real(rest) / unit) + square(imag(rest) / unit), {row_dim}, keep_dims);
    const Value length = unit * sqrt(select(stays, 1, squares));
    const Value moved = convert(select(total_order_key(real(head)) < 0, length, -length), dtype);

    diagonal = select(stays, head, moved);
    scale = select(stays, 0, (moved - head) / moved);
    vector = select(rows > j, column / (head - moved), convert(equal(rows, j), dtype));
  }

  Value vector;
  Value scale;
  Value diagonal;  ///< What it leaves of the column.
};

/// Column by column. The scales are a row.
inline Values reflect_panel(const Value& panel) {
  const Value no_scales = panel.builder().full(up_to(panel, row_dim, 1).type(), 0);
  return for_loop(panel.extent(column_dim), {panel, no_scales}, [](const Value& j, const Values& state) {
    const Value& now = state[0];
    const Reflector reflector(now, j);
    const Value along = conj(reflector.scale) * sum(conj(reflector.vector) * now, {row_dim}, keep_dims);
    const Value rows = indices_along(now, row_dim);
    const Value columns = indices_along(now, column_dim);
    const Value own = select(rows > j, reflector.vector, select(equal(rows, j), reflector.diagonal, now));
    return Values{select(columns > j, now - reflector.vector * along, select(equal(columns, j), own, now)),
                  select(equal(indices_along(state[1], column_dim), j), reflector.scale, state[1])};
  });
}

/// The product of a panel's reflectors, as `1 - vectors mix vectors*`.
struct BlockReflector {
  BlockReflector(const Value& panel, const Value& scales)
      : vectors(select(below_diagonal(panel) > 0, panel, convert(equal(below_diagonal(panel), 0), panel.dtype()))) {
    const Value coupling = transpose(scales) * matmul(adjoint(vectors), vectors);
    const Value diagonal = select(equal(below_diagonal(coupling), 0), scales, 0);
    mix = triangular_solve(coupling, diagonal, {.lower = false, .unit_diagonal = true});
  }

  Value times(const Value& x) const { return with(mix, x); }
  Value adjoint_times(const Value& x) const { return with(adjoint(mix), x); }

private:
  Value with(const Value& middle, const Value& x) const {
    return x - matmul(vectors, matmul(middle, matmul(adjoint(vectors), x)));
  }

  Value vectors;
  Value mix;
};

/// What the op Reflectors makes. Requires: `a` has elements.
inline Values find_reflectors(const Value& a) {
  const int64_t count = std::min(a.extent(row_dim), a.extent(column_dim));
  Values bands;  // Of rows of R.
  Values panels;
  Values scales;
  Value rest = widened(a);
  for (int64_t first = 0, width = 0; first < count; first += width) {
    width = std::min(block_lines(count), count - first);
    const Values panel = reflect_panel(up_to(rest, column_dim, width));
    const Value others = BlockReflector(panel[0], panel[1]).adjoint_times(from_on(rest, column_dim, width));
    // A band that was cut out only at the end would keep all of `others` alive.
    const Values cut = optimization_barrier({up_to(others, row_dim, width), from_on(others, row_dim, width)});
    const Value band = concatenate({up_to(panel[0], row_dim, width), cut[0]}, column_dim);
    bands.push_back(after_zeros(band, column_dim, a.extent(column_dim)));
    panels.push_back(after_zeros(panel[0], row_dim, a.extent(row_dim)));
    scales.push_back(panel[1]);
    rest = cut[1];
  }
  const Value upper = concatenate(bands, row_dim);
  const Value lower = concatenate(panels, column_dim);
  const Value both = count == a.extent(column_dim)
                         ? concatenate({select(below_diagonal(upper) > 0, up_to(lower, row_dim, count), upper),
                                        from_on(lower, row_dim, count)},
                                       row_dim)
                         : concatenate({select(below_diagonal(lower) > 0, lower, up_to(upper, column_dim, count)),
                                        from_on(upper, column_dim, count)},
                                       column_dim);
  return {convert(both, a.dtype()), convert(slab_at(concatenate(scales, column_dim), a.rank() - 2, 0), a.dtype())};
}

/// What the op ReflectorProduct makes. It grows from the last corner.
inline Value multiply_reflectors(const Value& a, const Value& scales) {
  const Value wide = widened(a);
  const int64_t count = scales.extent(-1);
  const int64_t block = block_lines(std::max<int64_t>(count, 1));
  Value product = convert(equal(below_diagonal(corner_from(wide, count)), 0), wide.dtype());
  for (int64_t first = round_up(count, block) - block; first >= 0; first -= block) {
    const int64_t width = std::min(block, count - first);
    const Value corner = corner_from(wide, first);
    const Value grown =
        after_zeros(after_zeros(product, row_dim, corner.extent(row_dim)), column_dim, corner.extent(column_dim));
    const Value is_new_one = equal(below_diagonal(corner), 0) & (indices_along(corner, row_dim) < width);
    const Value own_scales = expand_dims(widened(slice_in_dim(scales, -1, first, first + width)), row_dim);
    product = BlockReflector(up_to(corner, column_dim, width), own_scales).times(select(is_new_one, 1, grown));
  }
  return convert(product, a.dtype());
}

}  // namespace tessera::detail
