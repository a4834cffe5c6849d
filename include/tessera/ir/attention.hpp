#pragma once

// The parts of a transformer.

#include <tessera/ir/reductions.hpp>

namespace tessera {

/// Where the scores of `attention` stand, as i32 arrays that broadcast against them.
struct ScorePositions {
  Value head;
  Value query;
  Value key;
};

/// Changes the scaled scores, an array of [batch, heads, queries, keys] in f32 or f64, element by element.
using ScoreFunction = std::function<Value(const Value& scores, const ScorePositions& at)>;

/// Key `k` has position `k`. The queries have the last positions of their sequence.
struct AttentionOptions {
  bool causal = false;  ///< A query sees no key after its own position.
  /// A query sees only the keys that are fewer than this many positions from its own.
  std::optional<std::int64_t> window{};
  /// Integers, a scalar or one for each sequence: how many of its keys are in use. The others may hold anything.
  std::optional<Value> lengths{};
  /// Integers of [batch, pages]: the page that holds each run of a sequence's keys. Keys and values are then pools of
  /// [page, position in it, key heads, features].
  std::optional<Value> pages{};
  std::optional<double> scale{};  ///< By default, one over the square root of the queries' features.
  ScoreFunction score{};          ///< Comes before the masks.
};

/// For each query, the values weighted by the softmax of its products with the keys that it sees; zeros if it sees
/// none. `queries` are [batch, queries, heads, features]. `keys` and `values` are [batch, keys, key heads, features],
/// and each of their heads serves an equal run of the queries'. The result has the queries' type and the values'
/// features.
TESSERA_DEFERRED Value attention(const Value& queries, const Value& keys, const Value& values,
                                 const AttentionOptions& options = {}, Caller caller = {});

/// `cache` of [batch, positions, ...] with each sequence's `rows` of [batch, tokens, ...] from its start on. `starts`
/// are integers of [batch], or a scalar. With `pages`, the cache is a pool as for `attention`. Floats are converted to
/// the cache's type. A row whose position or page does not exist is dropped, so a sequence can sit out a call.
TESSERA_DEFERRED Value write_cache(const Value& cache, const Value& rows, const Value& starts,
                                   const std::optional<Value>& pages = {}, Caller caller = {});

/// To a mean square of 1 along the last dimension, times `gain`, which broadcasts. It is rounded once.
TESSERA_DEFERRED Value rms_norm(const Value& x, const Value& gain, double epsilon = 1e-5, Caller caller = {});
TESSERA_DEFERRED Value rms_norm(const Value& x, double epsilon = 1e-5, Caller caller = {});

struct RopeOptions {
  double base = 10000;  ///< Pair `n` of `N` turns by `base` to the power of `-n / N` for each position.
  /// Floats: the angles for each position instead, one for each pair. Features beyond those pairs stay as they are.
  std::optional<Value> frequencies{};
  bool interleaved = false;  ///< A pair is two neighbours. Otherwise it has one feature from each half.
};

/// Rotary positions for `x` of [batch, tokens, heads, features]. `positions` are [batch, tokens] or [tokens], or a
/// scalar. With one token, they may also be [batch].
TESSERA_DEFERRED Value rope(const Value& x, const Value& positions, const RopeOptions& options = {},
                            Caller caller = {});

}  // namespace tessera
