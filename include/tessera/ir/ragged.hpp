#pragma once

// For mixtures of experts: products and exchanges of groups of rows whose sizes are data.

#include <tessera/ir/builder.hpp>

namespace tessera {

/// Multiplies the first `group_sizes[0]` rows of `[m, k]` by the first matrix of `[groups, k, n]`, the next rows by the
/// next, and so on. Rows after the last group give zeros. It costs the rows that are in groups.
TESSERA_DEFERRED Value ragged_dot(const Value& rows, const Value& matrices, const Value& group_sizes,
                                  std::optional<DType> dtype = {}, Caller caller = {});

/// Lists of integers, with the same number of entries for each device in turn. An entry is a run of rows.
struct RaggedRuns {
  Value input_offsets;  ///< Where it starts in the sender's `input`.
  Value send_sizes;
  Value output_offsets;  ///< Where the sender wants it in the receiver's `output`.
  Value receive_sizes;   ///< The receiver's own list of what the others send.
};

/// In a manual region: `output`, with the rows that the devices along `axes` send. What travels is in proportion to the
/// longest run.
TESSERA_DEFERRED Value ragged_all_to_all(const Value& input, const Value& output, const RaggedRuns& runs,
                                         const Split& axes, Caller caller = {});

namespace detail {

/// The first row and the end of each group along the last dimension of `sizes`, in i64 and within so many `rows`.
TESSERA_DEFERRED Values group_bounds(const Value& sizes, std::int64_t rows);
/// The same within `groups` of devices.
TESSERA_DEFERRED Value ragged_exchange(const Value& input, const Value& output, const RaggedRuns& runs,
                                       const std::vector<Dims>& groups);

}  // namespace detail
}  // namespace tessera
