#pragma once

// Counter-based random bits, after Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). Every element
// is a function of its index, so the bits are the same under any sharding.

#include <tessera/ir/math.hpp>

namespace tessera {

enum class RandomAlgorithm : std::uint8_t { philox, threefry };

struct RandomBits {
  Value state;  ///< For the next call.
  Value bits;
};

namespace detail {

inline Value low_word(const Value& x) { return convert(x, u32); }
inline Value high_word(const Value& x) { return convert(x >> 32, u32); }
inline Value joined_words(const Value& low, const Value& high) {
  return convert(low, u64) | (convert(high, u64) << 32);
}

/// The row-major number of each index of `shape`, after halving it along `halved`.
inline Value linear_index(const Builder& builder, const Dims& shape, int64_t halved = -1) {
  Value total = builder.full({u64, shape}, 0);
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    const int64_t step = d == halved ? 2 : 1;
    total = total * ceil_div(shape[d], step) + builder.iota({u64, shape}, d) / step;
  }
  return total;
}

inline std::array<Value, 2> threefry_2x32(const Value& key, const Value& counter) {
  const std::array keys{low_word(key), high_word(key), low_word(key) ^ high_word(key) ^ 0x1BD11BDA};
  std::array x{low_word(counter) + keys[0], high_word(counter) + keys[1]};
  for (int group = 0; group < 5; ++group) {
    for (const int turn : group % 2 == 0 ? std::array{13, 15, 26, 6} : std::array{17, 29, 16, 24}) {
      x[0] = x[0] + x[1];
      x[1] = ((x[1] << turn) | (x[1] >> (32 - turn))) ^ x[0];
    }
    x = {x[0] + keys[(group + 1) % 3], x[1] + (keys[(group + 2) % 3] + (group + 1))};
  }
  return x;
}

inline std::array<Value, 4> philox_4x32(const Value& key, const Value& low, const Value& high) {
  std::array keys{low_word(key), high_word(key)};
  std::array x{low_word(low), high_word(low), low_word(high), high_word(high)};
  for (int round = 0; round < 10; ++round) {
    const Value first = convert(x[0], u64) * 0xD2511F53U;
    const Value second = convert(x[2], u64) * 0xCD9E8D57U;
    x = {high_word(second) ^ x[1] ^ keys[0], low_word(second), high_word(first) ^ x[3] ^ keys[1], low_word(first)};
    keys = {keys[0] + 0x9E3779B9U, keys[1] + 0xBB67AE85U};
  }
  return x;
}

inline RandomBits threefry_bits(const Values& state, const Dims& shape, bool wide) {
  const Builder builder = state[0].builder();
  // A block gives two words, to neighbours along the first even dimension or else the longest.
  auto halved = std::find_if(shape.begin(), shape.end(), [](int64_t extent) { return extent % 2 == 0; });
  if (halved == shape.end()) halved = std::max_element(shape.begin(), shape.end());
  const int64_t dim = wide || shape.empty() ? -1 : halved - shape.begin();
  Dims blocks = shape;
  if (dim >= 0) blocks[dim] = ceil_div(blocks[dim], 2);
  const auto [first, second] = threefry_2x32(state[0], state[1] + linear_index(builder, shape, dim));
  Values next = state;
  next[1] = state[1] + product(blocks);
  if (dim < 0) return {stack(next, 0), wide ? joined_words(first, second) : first};
  return {stack(next, 0), select(equal(builder.iota({u32, shape}, dim) & 1, 0), first, second)};
}

inline RandomBits philox_bits(const Values& state, const Dims& shape, bool wide) {
  const int64_t per_block = wide ? 2 : 4;
  const auto advanced = [&](const Operand& by) {
    const Value low = state[1] + by;
    return std::array{low, state[state.size() == 2 ? 0 : 2] + convert(low < state[1], u64)};
  };
  const Value index = linear_index(state[0].builder(), shape);
  const auto [low, high] = advanced(index / per_block);
  const auto words = philox_4x32(state[0], low, high);
  const auto bit = [&](int mask) { return not_equal(low_word(index) & mask, 0); };
  const auto next = advanced(ceil_div(product(shape), per_block));
  return {stack(state.size() == 2 ? Values{state[0], next[0]} : Values{state[0], next[0], next[1]}, 0),
          wide ? select(bit(1), joined_words(words[2], words[3]), joined_words(words[0], words[1]))
               : select(bit(2), select(bit(1), words[3], words[2]), select(bit(1), words[1], words[0]))};
}

}  // namespace detail

/// Uniform bits of `type`. `state` is a key and a counter: two u64, or for Philox also three.
inline RandomBits random_bits(const Value& state, const TensorType& type,
                              RandomAlgorithm algorithm = RandomAlgorithm::philox, Caller caller = {}) {
  return detail::for_caller(caller, state, [&]() -> RandomBits {
    const bool philox = algorithm == RandomAlgorithm::philox;
    detail::require(state.type() == TensorType(u64, {2}) || (philox && state.type() == TensorType(u64, {3})),
                    "rng_bit_generator needs a state of u64[2], or for Philox u64[3], not {}", state.type());
    detail::require(type.dtype() != i1, "rng_bit_generator cannot make {}", type);
    const Values words = detail::mapped(detail::sequence(state.extent(0)),
                                        [&](std::int64_t n) { return reshape(slice_in_dim(state, 0, n, n + 1), {}); });
    const int width = bit_width(type.dtype());
    const auto [next, bits] = (philox ? detail::philox_bits : detail::threefry_bits)(words, type.shape(), width == 64);
    return {next, bitcast(convert(bits, detail::unsigned_of_width(width)), type.dtype())};
  });
}

struct RandomValue {
  Value state;  ///< For the next call.
  Value value;
};

/// Floats from `least` up to, but without, `limit`; or such integers. `state` is as for Philox's `random_bits`.
TESSERA_DEFERRED RandomValue random_uniform(const Value& state, const TensorType& type, double least = 0,
                                            double limit = 1, Caller caller = {});

/// Floats of mean 0 and variance 1.
TESSERA_DEFERRED RandomValue random_normal(const Value& state, const TensorType& type, Caller caller = {});

/// An index along `dim`, as `argmax` gives one, with the probabilities of the softmax of `logits`.
TESSERA_DEFERRED RandomValue random_categorical(const Value& state, const Value& logits, std::int64_t dim = -1,
                                                Caller caller = {});

}  // namespace tessera
