#pragma once

// Products with weights in many spellings, on numbers for which every order of summing gives the same.

#include "support/harness.hpp"

namespace tessera::test {

struct Spelling {
  std::string name;
  DType element;
  std::int64_t in_element;  ///< Codes.
  /// From elements of [outputs, groups, group / in_element] to [outputs, groups, group]. `dim` is that last one.
  std::function<Value(const Value& elements, std::int64_t dim)> unpack;
  bool is_linear = true;  ///< A whole number, so that `activations=int8` applies.
};

/// The pieces in turn, for each element.
inline Value interleaved(const Values& pieces, std::int64_t dim) {
  Dims shape = pieces[0].shape();
  shape[dim] *= std::ssize(pieces);
  return reshape(stack(pieces, dim + 1), shape);
}

/// As GPTQ and AWQ take words apart.
inline Value shifted_by(const Value& words, const Value& shifts, std::int64_t dim) {
  Dims spread(words.rank() + 1, 1);
  spread[dim + 1] = shifts.extent(0);
  Dims shape = words.shape();
  shape[dim] *= shifts.extent(0);
  return reshape((expand_dims(words, dim + 1) >> reshape(shifts, spread)) & 15, shape);
}

inline std::vector<Spelling> spellings() {
  using Dim = std::int64_t;
  return {
      {"i8", i8, 1, [](const Value& w, Dim) { return convert(w, f32); }},
      {"u8 less 128", u8, 1, [](const Value& w, Dim) { return convert(w, f32) - 128; }},
      {"halves", u8, 2, [](const Value& w, Dim dim) { return convert(concatenate({w & 15, w >> 4}, dim), f32) - 8; }},
      {"high half first, by division", u8, 2,
       [](const Value& w, Dim dim) { return concatenate({convert(w / 16, f32) - 3, convert(w % 16, f32) - 3}, dim); }},
      {"signed neighbours", i8, 2,
       [](const Value& w, Dim dim) { return convert(interleaved({(w << 4) >> 4, w >> 4}, dim), f32); }},
      {"two bits", u8, 4,
       [](const Value& w, Dim dim) {
         return convert(concatenate({w & 3, (w >> 2) & 3, (w >> 4) & 3, w >> 6}, dim), f32);
       }},
      {"words", i32, 8,
       [](const Value& w, Dim dim) { return convert(shifted_by(w, w.builder().iota({i32, {8}}) * 4, dim) - 8, f32); }},
      {"words in another order", u32, 8,
       [](const Value& w, Dim dim) {
         const std::vector<std::uint32_t> shifts{0, 16, 4, 20, 8, 24, 12, 28};
         return convert(shifted_by(w, w.builder().constant(shifts), dim), f32);
       }},
      {"a table", u8, 2,
       [](const Value& w, Dim dim) {
         const std::vector<float> table{-9, -7, -4, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 5, 6, 8, 12};
         return take(w.builder().constant(table), convert(concatenate({w & 15, w >> 4}, dim), i32));
       },
       false},
      {"three bits of each half", u8, 2,
       [](const Value& w, Dim dim) { return convert(concatenate({w & 7, w >> 5}, dim), f32); }, false},
      {"bf16", bf16, 1, [](const Value& w, Dim) { return convert(w, f32); }, false},
  };
}

enum class WeightOrder : std::uint8_t {
  along_sum,     ///< [outputs, inputs], in groups of inputs.
  across,        ///< [inputs, outputs], in groups of inputs.
  groups_across  ///< [inputs, outputs], in groups of outputs.
};

struct WeightCase {
  Spelling spelling;
  WeightOrder order = WeightOrder::along_sum;
  std::int64_t rows = 1;
  std::int64_t others = 24;  ///< The extent of the dimension that has no groups.
  std::int64_t groups = 5;
  std::int64_t group = 32;
  bool has_bias = false;
  bool are_weights_first = false;

  std::string to_string() const {
    return fmt::format("{}, order {}, {} rows, {} x {} x {}, bias {}, first {}", spelling.name, static_cast<int>(order),
                       rows, others, groups, group, has_bias, are_weights_first);
  }

  Computation program() const {
    const bool is_across = order == WeightOrder::across;
    const auto shape = [&](std::int64_t last) {
      return is_across ? Dims{groups, last, others} : Dims{others, groups, last};
    };
    const std::int64_t inputs = order == WeightOrder::groups_across ? others : groups * group;
    const std::vector<TensorType> types{{f32, {rows, inputs}},
                                        {spelling.element, shape(group / spelling.in_element)},
                                        {f16, shape(1)},
                                        {f32, shape(1)}};
    return program_of(types, [&](const Values& x) {
      Value weights = spelling.unpack(x[1], is_across ? 1 : 2) * convert(x[2], f32);
      if (has_bias) weights = weights - x[3];
      const Value matrix = reshape(weights, is_across ? Dims{-1, others} : Dims{others, -1});
      const std::string letters = order == WeightOrder::along_sum ? "oi" : "io";
      return Values{are_weights_first ? einsum(letters + ",ri->or", matrix, x[0])
                                      : einsum("ri," + letters + "->ro", x[0], matrix)};
    });
  }

  /// Every bit of the codes is random. Each activation is 0 or 127 times a power of two that its row shares, so that
  /// it is the same in 8 bits.
  Tensors arguments(const Computation& computation) const {
    Tensors all = arguments_for(computation);
    Random random(rows);
    all[0] = detail::make_tensor(all[0].type, [&](const Dims& at) {
      return detail::from_double(
          f32, std::ldexp(127.0 * static_cast<double>(random.between(-1, 1)), static_cast<int>(at[0] % 3) - 7));
    });
    if (is_integer(spelling.element)) {
      for (detail::Bits& bits : all[1].elements)
        bits = random.between(0, UINT32_MAX) & detail::all_ones(spelling.element);
    }
    for (detail::Bits& bits : all[2].elements) bits = detail::from_double(f16, random.among({-0.5, 0.25, 0.5}));
    return all;
  }
};

/// Each spelling in each order, with few rows and many, and with lengths that fill no vector.
inline std::vector<WeightCase> weight_cases() {
  std::vector<WeightCase> cases;
  Random random(1);
  for (const Spelling& spelling : spellings()) {
    for (const WeightOrder order : {WeightOrder::along_sum, WeightOrder::across, WeightOrder::groups_across}) {
      for (const std::int64_t rows : {random.between(1, 2), random.between(3, 16), random.between(17, 21)}) {
        cases.push_back({spelling, order, rows, random.among<std::int64_t>({19, 24, 43}), random.between(4, 5),
                         random.among<std::int64_t>({32, 32, 48, 64}), random.one_in(3), random.one_in(3)});
      }
    }
  }
  return cases;
}

/// Rounding leaves a trace of this size, since a step is not exactly a power of two.
inline constexpr double tolerance_of_rounding = 2e-3;

}  // namespace tessera::test
