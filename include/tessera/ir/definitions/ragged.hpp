#pragma once

#include <tessera/ir/definitions/distribution.hpp>
#include <tessera/ir/gradient.hpp>
#include <tessera/ir/ragged.hpp>

namespace tessera {
namespace detail {

inline Value to_each(const Value& parts, const std::vector<Dims>& groups) {
  return emit(Collective{Collective::Kind::all_to_all, groups, 0, 0}, {parts});
}

/// The sizes of messages are fixed. So each round takes one chunk of every run, until the longest has ended.
inline Value exchange_in_rounds(const Value& input, const Value& output, const RaggedRuns& runs,
                                const std::vector<Dims>& groups, std::optional<Reduction> kind = {}) {
  constexpr int64_t rounds_if_even = 2;
  const int64_t longest = std::min(input.extent(0), output.extent(0));
  const int64_t count = runs.send_sizes.extent(0);
  if (longest == 0 || count == 0) return output;
  const int64_t chunk = ceil_div(longest, rounds_if_even * count);
  const auto column = [](const Value& list) { return expand_dims(as_index(list), 1); };
  const Value own_longest = minimum(max(as_index(runs.send_sizes), {0}), longest);
  const Value end = emit(
      Collective{.kind = Collective::Kind::all_reduce, .groups = groups, .reduction = Reduction::max}, {own_longest});
  const Value targets = column(to_each(runs.output_offsets, groups));
  const IndexingDims by_row{
      .window_dims = sequence(input.rank() - 1, 2), .collapsed_dims = {0}, .indexed_dims = {0}, .index_vector_dim = 2};
  const auto round = [&](const Values& state) {
    const Value steps = state[0] + input.builder().iota({i64, {count, chunk}}, 1);
    const Value received = to_each(take(input, column(runs.input_offsets) + steps), groups);
    const Value places = select(steps < column(runs.receive_sizes), targets + steps, -1);
    return Values{state[0] + chunk, scatter(state[1], places, received, by_row, kind)};
  };
  return while_loop(
      {input.builder().full(i64, 0), output}, [&](const Values& state) { return state[0] < end; }, round)[1];
}

template <int>
Values group_bounds(const Value& sizes, int64_t rows) {
  require(is_integer(sizes.dtype()) && sizes.rank() > 0, "ragged_dot needs a list of integers as its sizes, not {}",
          sizes.type());
  const Value counts = clamp(as_index(sizes), 0, rows);
  const Value ends = cumulative(counts, Reduction::sum, -1);
  return {minimum(ends - counts, rows), minimum(ends, rows)};
}

template <int>
Value ragged_exchange(const Value& input, const Value& output, const RaggedRuns& runs,
                      const std::vector<Dims>& groups) {
  const auto row_of = [](const Value& x) { return x.type().with_shape(pick(x.shape(), other_dims(x.rank(), {0}))); };
  require(input.rank() > 0 && output.rank() > 0 && row_of(input) == row_of(output),
          "ragged_all_to_all of {} into {}: their rows differ", input.type(), output.type());
  require(!groups.empty() && !groups[0].empty(), "ragged_all_to_all lists no device");
  for (const Value& list : {runs.input_offsets, runs.send_sizes, runs.output_offsets, runs.receive_sizes}) {
    require(is_integer(list.dtype()) && list.rank() == 1 && list.shape() == runs.send_sizes.shape() &&
                list.extent(0) % std::ssize(groups[0]) == 0,
            "ragged_all_to_all needs four lists of integers with as many entries for each of {} devices, not {}",
            groups[0].size(), list.type());
  }
  const Value result = exchange_in_rounds(input, output, runs, groups);
  if (!is_inexact(result.dtype())) return result;
  // The cotangents of the rows go back, and those that were overwritten have none.
  return with_gradient({result}, {input, output}, [&](const Values& /*results*/, const Values& cotangents) {
    const Builder builder = input.builder();
    const RaggedRuns back{to_each(runs.output_offsets, groups), runs.receive_sizes, to_each(runs.input_offsets, groups),
                          runs.send_sizes};
    const Value place = builder.iota({i64, {output.extent(0), 1}}) - as_index(back.input_offsets);
    const Value overwritten = max((place >= 0) & (place < as_index(runs.receive_sizes)), {1});
    return Values{exchange_in_rounds(cotangents[0], builder.full(input.type(), 0), back, groups, Reduction::sum),
                  select(broadcast_in_dim(overwritten, output.shape(), {0}), 0, cotangents[0])};
  })[0];
}

}  // namespace detail

template <int>
Value ragged_dot(const Value& rows, const Value& matrices, const Value& group_sizes, std::optional<DType> dtype,
                 Caller caller) {
  return detail::for_caller(caller, rows, [&] {
    detail::require(dtype || rows.dtype() == matrices.dtype(),
                    "ragged_dot of {} and {}: the element types differ; convert one", rows.type(), matrices.type());
    const Values bounds = detail::group_bounds(group_sizes, rows.extent(0));
    return detail::emit(detail::RaggedDot{.dtype = dtype.value_or(rows.dtype())},
                        {rows, matrices, bounds[0], bounds[1]});
  });
}

template <int>
Value ragged_all_to_all(const Value& input, const Value& output, const RaggedRuns& runs, const Split& axes,
                        Caller caller) {
  return detail::for_caller(caller, input, [&] {
    const auto [mesh, chosen] = detail::manual_axes("ragged_all_to_all", input.draft(), axes);
    return detail::ragged_exchange(input, output, runs, detail::groups_along(mesh, chosen));
  });
}

}  // namespace tessera
