#pragma once

#include <tessera/ir/attention.hpp>
#include <tessera/ir/primitives.hpp>
#include <tessera/ir/products.hpp>

namespace tessera {
namespace detail {

/// The keys or the values of each sequence, from a pool of pages.
inline Value in_sequence(const Value& pool, const Value& pages) {
  return reshape(take(pool, pages),
                 {pages.extent(0), pages.extent(1) * pool.extent(1), pool.extent(2), pool.extent(3)});
}

inline void check_attention(const Value& queries, const Value& keys, const Value& values,
                            const AttentionOptions& options) {
  const std::string all =
      formatted("attention of {} over keys {} and values {}", queries.type(), keys.type(), values.type());
  require(queries.rank() == 4 && keys.rank() == 4 && values.rank() == 4,
          "{}: each needs [batch, tokens, heads, features]", all);
  require(is_float(queries.dtype()) && is_float(keys.dtype()) && is_float(values.dtype()),
          "{}: each must be of floats; convert it first", all);
  require(pick(keys.shape(), {0, 1, 2}) == pick(values.shape(), {0, 1, 2}),
          "{}: keys and values may differ only in their features", all);
  require(queries.extent(3) == keys.extent(3), "{}: queries and keys differ in their features", all);
  require(keys.extent(2) > 0 && queries.extent(2) % keys.extent(2) == 0,
          "{}: the heads must be a multiple of the key heads", all);
  require(options.window.value_or(1) > 0, "{}: the window must be positive, not {}", all, options.window.value_or(1));
  const int64_t batch = queries.extent(0);
  if (const std::optional<Value>& pages = options.pages) {
    require(is_integer(pages->dtype()) && pages->rank() == 2 && pages->extent(0) == batch,
            "{}: pages must be integers of [{}, pages], not {}", all, batch, pages->type());
  } else {
    require(keys.extent(0) == batch, "{}: the batches differ; a pool of pages needs the option pages", all);
  }
  if (const std::optional<Value>& lengths = options.lengths) {
    require(is_integer(lengths->dtype()) && (lengths->rank() == 0 || lengths->shape() == Dims{batch}),
            "{}: lengths must be an integer scalar or integers of [{}], not {}", all, batch, lengths->type());
  }
}

inline void check_cache_rows(const Value& cache, const Value& rows, const Value& starts,
                             const std::optional<Value>& pages) {
  const std::string all = formatted("write_cache of {} into {}", rows.type(), cache.type());
  const Dims features = sequence(std::max<int64_t>(cache.rank() - 2, 0), 2);
  require(
      cache.rank() >= 2 && rows.rank() == cache.rank() && pick(rows.shape(), features) == pick(cache.shape(), features),
      "{}: both need [batch, tokens] and then the same dimensions", all);
  require(rows.dtype() == cache.dtype() || (is_float(rows.dtype()) && is_float(cache.dtype())),
          "{}: the element types differ; convert the rows", all);
  const int64_t batch = rows.extent(0);
  require(is_integer(starts.dtype()) && (starts.rank() == 0 || starts.shape() == Dims{batch}),
          "{}: the starts must be an integer scalar or integers of [{}], not {}", all, batch, starts.type());
  if (pages) {
    require(is_integer(pages->dtype()) && pages->rank() == 2 && pages->extent(0) == batch,
            "{}: pages must be integers of [{}, pages], not {}", all, batch, pages->type());
  } else {
    require(cache.extent(0) == batch, "{}: the batches differ; a pool needs its pages", all);
  }
}

/// Which keys each query sees, for scores of [batch, heads, queries, keys].
class AttentionMask {
public:
  AttentionMask(const Value& queries, int64_t keys, const AttentionOptions& options) : options_(options) {
    const Builder builder = queries.builder();
    const auto along = [&](int64_t dim, int64_t extent) {
      Dims shape(4, 1);
      shape[dim] = extent;
      return builder.iota({i32, shape}, dim);
    };
    require(std::max(keys, queries.extent(1)) <= most_positions, "attention takes at most {} tokens", most_positions);
    const Value lengths = options.lengths ? clamp(as_index(*options.lengths), 0, keys) : builder.full(i64, keys);
    length_ = reshape(convert(lengths, i32), {lengths.type().elements(), 1, 1, 1});
    at = {along(1, queries.extent(2)), length_ - queries.extent(1) + along(2, queries.extent(1)), along(3, keys)};
  }

  /// Nothing if each sees all.
  std::optional<Value> visible() const {
    std::optional<Value> all;
    const auto add = [&](const Value& condition) { all = all ? *all & condition : condition; };
    if (options_.causal) add(at.key <= at.query);
    else if (options_.lengths) add(at.key < length_);
    if (options_.window) add(at.key > at.query - window());
    if (options_.window && !options_.causal) add(at.key < at.query + window());
    return all;
  }

  /// For [batch, queries, heads, features].
  Value sees_any() const {
    const Value last_key = options_.causal ? at.query : options_.window ? at.query + (window() - 1) : length_;
    return transpose((last_key >= 0) & (length_ > 0), {0, 2, 1, 3});
  }

  /// `x` of [batch, keys, key heads, features] with zeros for the keys that are not in use.
  Value cleared(const Value& x) const {
    return options_.lengths ? select(transpose(at.key < length_, {0, 3, 1, 2}), x, 0) : x;
  }

  ScorePositions at;

private:
  static constexpr int64_t most_positions = INT32_MAX / 2;
  int64_t window() const { return std::min(options_.window.value(), most_positions); }

  const AttentionOptions& options_;
  Value length_;
};

/// Attention over keys and values that are in their order.
inline Value attend(const Value& queries, const Value& k, const Value& v, const std::optional<Value>& visible,
                    const ScorePositions& at, const AttentionOptions& options) {
  const DType wide = queries.dtype() == f64 ? f64 : f32;
  const int64_t batch = queries.extent(0);
  const int64_t tokens = queries.extent(1);
  const int64_t heads = queries.extent(2);
  const int64_t groups = k.extent(2);

  const Value q = reshape(queries, {batch, tokens, groups, heads / groups, queries.extent(3)});
  const DotDims over_features{.lhs_contracting = {4}, .rhs_contracting = {3}, .lhs_batch = {0, 2}, .rhs_batch = {0, 2}};
  const Value products = transpose(dot_general(convert(q, wide), convert(k, wide), over_features), {0, 1, 3, 2, 4});
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(queries.extent(3), 1)));
  Value scores = reshape(products, {batch, heads, tokens, k.extent(1)}) * scale;
  if (options.score) {
    const Value changed = options.score(scores, at);
    require(changed.type() == scores.type(), "the score function of attention must return {}, not {}", scores.type(),
            changed.type());
    scores = changed;
  }
  const Value weights = reshape(softmax(visible ? select(*visible, scores, -HUGE_VAL) : scores), products.shape());

  const DotDims over_keys{.lhs_contracting = {4}, .rhs_contracting = {1}, .lhs_batch = {0, 1}, .rhs_batch = {0, 2}};
  const Value sums = transpose(dot_general(weights, convert(v, wide), over_keys), {0, 3, 1, 2, 4});
  return reshape(convert(sums, queries.dtype()), {batch, tokens, heads, v.extent(3)});
}

inline Value rotation_frequencies(const Value& x, const RopeOptions& options, DType dtype) {
  if (const std::optional<Value>& given = options.frequencies) {
    require(is_float(given->dtype()) && given->rank() == 1 && 2 * given->extent(0) <= x.extent(3),
            "rope of {} needs floats as frequencies, at most one for each pair, not {}", x.type(), given->type());
    return convert(*given, dtype);
  }
  require(x.extent(3) % 2 == 0, "rope of {} needs an even number of features", x.type());
  require(options.base > 0, "rope needs a positive base, not {}", options.base);
  const int64_t pairs = x.extent(3) / 2;
  const auto frequency = [&](int64_t n) {
    return std::pow(options.base, -static_cast<double>(n) / static_cast<double>(pairs));
  };
  const std::vector<double> all = mapped(sequence(pairs), frequency);
  return dtype == f64 ? x.builder().constant(all) : x.builder().constant(std::vector<float>(all.begin(), all.end()));
}

/// As [batch, tokens, 1, 1], or with 1 where they are the same for all.
inline Value token_positions(const Value& x, const Value& positions) {
  const Dims given = positions.shape();
  const bool is_by_batch = given == Dims{x.extent(0)} && x.extent(1) == 1;
  const bool fits = given.empty() || given == Dims{x.extent(1)} || given == Dims{x.extent(0), x.extent(1)};
  require(fits || is_by_batch, "rope of {} needs positions of [{}, {}] or [{}], not {}", x.type(), x.extent(0),
          x.extent(1), x.extent(1), positions.type());
  return reshape(positions,
                 {is_by_batch || given.size() == 2 ? x.extent(0) : 1, given.empty() ? 1 : x.extent(1), 1, 1});
}

}  // namespace detail

template <int>
Value attention(const Value& queries, const Value& keys, const Value& values, const AttentionOptions& options,
                Caller caller) {
  return detail::for_caller(caller, queries, [&] {
    detail::check_attention(queries, keys, values, options);
    const Value k = options.pages ? detail::in_sequence(keys, *options.pages) : keys;
    const Value v = options.pages ? detail::in_sequence(values, *options.pages) : values;
    const detail::AttentionMask mask(queries, k.extent(1), options);
    const std::optional<Value> visible = mask.visible();
    const Value result = detail::attend(queries, k, mask.cleared(v), visible, mask.at, options);
    const bool may_see_none = options.lengths || queries.extent(1) > k.extent(1);
    if (!may_see_none || !visible) return may_see_none ? select(mask.sees_any(), result, 0) : result;

    // The weights of a query that sees nothing are NaN, and so may a key that is not in use be. Either would spread
    // in a gradient, which is therefore that of a version without them.
    const Value sees_any = mask.sees_any();
    const Value never_none = *visible | ~transpose(sees_any, {0, 2, 1, 3});
    const Value finite = detail::attend(queries, mask.cleared(k), mask.cleared(v), never_none, mask.at, options);
    return select(sees_any, detail::with_derivative(detail::Derivative::identity, result, {finite}), 0);
  });
}

template <int>
Value write_cache(const Value& cache, const Value& rows, const Value& starts, const std::optional<Value>& pages,
                  Caller caller) {
  return detail::for_caller(caller, cache, [&] {
    detail::check_cache_rows(cache, rows, starts, pages);
    if (cache.type().elements() == 0 || (pages && pages->extent(1) == 0)) return cache;
    const Dims tokens{rows.extent(0), rows.extent(1)};
    const Value positions = expand_dims(detail::as_index(starts), -1) + cache.builder().iota({i64, tokens}, 1);
    const Value stored = convert(rows, cache.dtype());
    IndexingDims dims{.window_dims = detail::sequence(cache.rank() - 2, 2)};
    if (!pages) {
      dims.collapsed_dims = dims.indexed_dims = {1};
      dims.table_batch_dims = dims.index_batch_dims = {0};
      dims.unique_indices = true;
      return scatter(cache, expand_dims(positions, -1), stored, dims);
    }
    const std::int64_t page_length = cache.extent(1);
    const Value exists = (positions >= 0) & (positions < pages->extent(1) * page_length);
    const Value page = select(exists, detail::as_index(take_along_axis(*pages, positions / page_length, 1)), -1);
    dims.collapsed_dims = dims.indexed_dims = {0, 1};
    return scatter(cache, stack({page, positions % page_length}, 2), stored, dims);
  });
}

template <int>
Value rms_norm(const Value& x, const Value& gain, double epsilon, Caller caller) {
  return detail::composed_in_f32({x, caller}, [&](const Value& y) {
    detail::require(is_float(y.dtype()) && y.rank() > 0 && is_float(gain.dtype()),
                    "rms_norm needs an array of floats and a gain of floats, not {} and {}", x.type(), gain.type());
    return y * rsqrt(mean(square(y), {-1}, keep_dims) + epsilon) * broadcast(convert(gain, y.dtype()), y.shape());
  });
}

template <int>
Value rms_norm(const Value& x, double epsilon, Caller caller) {
  return detail::for_caller(caller, x, [&] { return rms_norm(x, x.builder().full(x.dtype(), 1), epsilon); });
}

template <int>
Value rope(const Value& x, const Value& positions, const RopeOptions& options, Caller caller) {
  return detail::composed_in_f32({x, caller}, [&](const Value& y) {
    detail::require(is_float(y.dtype()) && y.rank() == 4,
                    "rope needs floats of [batch, tokens, heads, features], not {}", x.type());
    const Value frequencies = detail::rotation_frequencies(x, options, y.dtype());
    const Value angles = convert(detail::token_positions(x, positions), y.dtype()) * frequencies;
    const std::int64_t pairs = frequencies.extent(0);
    const std::int64_t step = options.interleaved ? 2 : 1;
    const auto features_from = [&](std::int64_t first) {
      const std::int64_t end = options.interleaved ? 2 * pairs : first + pairs;
      return slice(y, {0, 0, 0, std::min(first, end)}, {y.extent(0), y.extent(1), y.extent(2), end}, {1, 1, 1, step});
    };
    const Value a = features_from(0);
    const Value b = features_from(options.interleaved ? 1 : pairs);
    const Value cosines = cos(angles);
    const Value sines = sin(angles);
    const Values turned{a * cosines - b * sines, b * cosines + a * sines};
    const Value rest = slice_in_dim(y, 3, 2 * pairs, y.extent(3));
    if (!options.interleaved) return concatenate({turned[0], turned[1], rest}, 3);
    return concatenate({reshape(stack(turned, 4), {y.extent(0), y.extent(1), y.extent(2), 2 * pairs}), rest}, 3);
  });
}

}  // namespace tessera
