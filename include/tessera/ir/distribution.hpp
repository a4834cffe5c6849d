#pragma once

// Saying where values live, and communicating by hand.

#include <tessera/ir/indexing.hpp>

namespace tessera {

/// `x`, sharded as asked. The sharding spreads to the values around it.
TESSERA_DEFERRED Value constrain(const Value& x, const ShardingConstraint& sharding, Caller caller = {});

/// `x`, sharded as `other` turns out to be. Both have one shape.
TESSERA_DEFERRED Value shard_like(const Value& x, const Value& other, Caller caller = {});

/// `x`, in another kind of memory.
TESSERA_DEFERRED Value place(const Value& x, MemoryKind kind, Caller caller = {});

struct ManualOptions {
  std::vector<ShardingConstraint> in{};   ///< One for each operand.
  std::vector<ShardingConstraint> out{};  ///< One for each result.
  std::optional<Split> axes{};  ///< The manual ones; all if not given. The compiler partitions over the others.
  /// A result is refused if it may differ along a manual axis that its sharding does not use. With `false` you vouch
  /// that none does.
  bool check_replication = true;
};

/// Runs `body` on each device's tiles of `operands`. Inside, the collectives below communicate along the manual axes.
TESSERA_DEFERRED Values manual(const Builder& builder, const Mesh& mesh, const Values& operands,
                               const ManualOptions& options, const Body& body, Caller caller = {});

/// This device's coordinate along manual `axes`, as an i32 scalar.
TESSERA_DEFERRED Value axis_index(const Builder& builder, const Split& axes, Caller caller = {});

/// Every device gets the reduction of the devices' arrays along `axes`. The sum of masks is their i32 count.
TESSERA_DEFERRED Value all_reduce(const Value& x, const Split& axes, Reduction kind = Reduction::sum,
                                  Caller caller = {});

/// Concatenates the devices' arrays along `dim`.
TESSERA_DEFERRED Value all_gather(const Value& x, const Split& axes, std::int64_t dim, Caller caller = {});

/// Reduces the devices' arrays, and leaves each device its part along `dim`.
TESSERA_DEFERRED Value reduce_scatter(const Value& x, const Split& axes, std::int64_t dim,
                                      Reduction kind = Reduction::sum, Caller caller = {});

/// Sends a part along `split_dim` to each device, and concatenates what arrives along `concat_dim`.
TESSERA_DEFERRED Value all_to_all(const Value& x, const Split& axes, std::int64_t split_dim, std::int64_t concat_dim,
                                  Caller caller = {});

/// Every device gets the array of the one at coordinate 0 along `axes`.
TESSERA_DEFERRED Value collective_broadcast(const Value& x, const Split& axes, Caller caller = {});

/// Sends `x` from the first coordinate of each pair to the second. A device that is sent nothing gets zeros.
TESSERA_DEFERRED Value collective_permute(const Value& x, const Split& axes,
                                          const std::vector<std::pair<std::int64_t, std::int64_t>>& pairs,
                                          Caller caller = {});

}  // namespace tessera
