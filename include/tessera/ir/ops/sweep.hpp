#pragma once

// The op that the compiler makes of attention and its gradient. No function of the builder adds it.

#include <tessera/ir/ops/elementwise.hpp>

namespace tessera::detail {

/// One step of a formula: a scalar for each row and column. It refers only to earlier steps.
struct Term {
  enum class Kind : std::uint8_t {
    constant,  ///< `bits`.
    operand,   ///< The element of the operand `arguments[0]`.
    product,   ///< The inner product of a row of the operand `arguments[0]` with a column of `arguments[1]`.
    weight,    ///< The exponential of the score; in a running sweep, of the score less the row's maximum.
    apply,     ///< `fn` of the terms `arguments`.
  };
  Kind kind = Kind::constant;
  DType dtype = f32;
  Dims arguments{};
  Fn fn = Fn::add;
  Bits bits = 0;

  bool reads_operands() const { return kind == Kind::operand || kind == Kind::product; }
  bool operator==(const Term&) const = default;
};
using Terms = std::vector<Term>;

/// A condition that hides a score unless it has the value `shows`.
struct Mask {
  int64_t condition = 0;
  bool shows = true;
};

/// How a GPU's matrix unit does all products of a sweep. The scores then stay in registers.
struct MatrixUnitUse {
  DType dtype = bf16;
  int64_t stages = 1;  ///< How many tiles of columns are being copied or used at once.
  int64_t threads = 1;
  int64_t interleaved = 1;  ///< Up to so many members of the batch start a tile of rows before any starts the next.
};

/// How one kernel runs a sweep.
struct SweepTiles {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t features = 1;         ///< The most that one accumulator has.
  int64_t parts = 1;            ///< How many tasks share the columns of a row.
  int64_t band = 1;             ///< How many tiles of rows a task has.
  bool is_along_rows = false;   ///< In a tile, the scores of one column lie side by side.
  bool has_few_rows = false;    ///< Too few to keep a block of scores in registers.
  bool packs_matrices = false;  ///< Each tile of them is copied first.
  std::optional<MatrixUnitUse> matrix_unit{};
  int64_t least_columns_of_part = 512;  ///< Fewer are not worth a task, so the last parts of a short cache stay empty.
};

/// What is settled about a sweep once its processor is known. With masks it has two more operands: the `TileState` of
/// each tile, and, if it `checks_hidden`, a ceiling of the hidden scores for each tile of rows.
struct SweepPlan {
  SweepTiles tiles{};
  std::vector<Mask> masks{};
  bool checks_hidden = false;
  bool starts_at_end = false;  ///< The tasks take the tiles of rows from the last to the first.

  Dims conditions() const { return mapped(masks, &Mask::condition); }
};

/// Sums of functions of products, over a space of rows and columns that is never stored.
///
/// Dimensions have labels. Those that are neither rows nor columns are the batch. An operand with one dimension more
/// than it has labels is a matrix, with a vector for each row or for each column.
///
/// The results of a running sweep are each row's greatest score, the total of its weights, and then the sums. Those of
/// any other are the sums alone. If a plan has several tasks share a result, that has a first dimension for them.
struct Sweep {
  static constexpr std::string_view name = "sweep";
  static constexpr int64_t features = -1;  ///< The label of a matrix's last dimension.

  /// Over the columns; or over the rows if its result has the columns, which a running sweep cannot do.
  struct Sum {
    enum class Kind : std::uint8_t {
      plain,
      mean,   ///< In a running sweep: the term is linear in the weight, and is divided by their total.
      count,  ///< Likewise: it may leave out the hidden columns of a row whose maximum is finite.
    };

    int64_t term = 0;
    std::optional<int64_t> values{};  ///< The matrix whose vectors the term multiplies.
    Dims labels{};                    ///< Of the result.
    DType dtype = f32;
    Kind kind = Kind::plain;
    bool is_rough = false;  ///< The program rounds its terms or its result to 16 bits, so a kernel may round the terms.
    bool needs_weights =
        false;  ///< Of a mean: it is NaN, as a softmax is, in a row whose weights have no proper total.

    bool is_mean() const { return kind == Kind::mean; }
  };

  Dims rows{};  ///< With the major one first.
  Dims columns{};
  std::vector<Dims> labels{};  ///< Of each operand.
  Terms terms{};
  int64_t score = 0;  ///< Its type is that in which all is summed.
  std::vector<Sum> sums{};
  std::optional<SweepPlan> plan{};
  bool is_running = false;

  DType dtype() const { return terms[score].dtype; }
  int64_t first_sum() const { return is_running ? 2 : 0; }
  bool has_columns(const Dims& some) const { return has_any(some, columns); }
  bool has_rows(const Dims& some) const { return has_any(some, rows); }
  bool is_crosswise(const Sum& sum) const { return has_columns(sum.labels); }
  bool has_crosswise_sums() const {
    return std::any_of(sums.begin(), sums.end(), [&](const Sum& sum) { return is_crosswise(sum); });
  }

  int64_t label_count() const {
    int64_t count = 0;
    for (const Dims& some : labels) {
      for (const int64_t label : some) count = std::max(count, label + 1);
    }
    return count;
  }
  Dims batch() const { return other_dims(label_count(), joined(rows, columns)); }
  /// The labels of a maximum and of a total.
  Dims row_labels() const { return other_dims(label_count(), columns); }
  Dims labels_of_result(int64_t n) const { return n < first_sum() ? row_labels() : sums[n - first_sum()].labels; }

  /// Of each label.
  Dims extents(const Types& operands) const {
    Dims found(label_count(), 1);
    for (std::size_t n = 0; n < labels.size(); ++n) {
      for (std::size_t d = 0; d < labels[n].size(); ++d) found[labels[n][d]] = operands[n].shape()[d];
    }
    return found;
  }

  /// How many tasks share the result with those labels.
  int64_t sharers(const Dims& result, const Dims& extents) const {
    if (!plan) return 1;
    const SweepTiles& tiles = plan->tiles;
    return has_columns(result) ? ceil_div(product(pick(extents, rows)), tiles.rows * tiles.band) : tiles.parts;
  }

  Types infer(const Signature& signature) const {
    const Types& in = signature.operands;
    const bool has_masks = plan && !plan->masks.empty();
    require_counts(name, signature, labels.size() + (has_masks ? 1 : 0) + (has_masks && plan->checks_hidden ? 1 : 0));
    const Dims sizes = extents(in);
    Types results;
    const auto add_result = [&](const Sum& sum) {
      Dims shape = mapped(sum.labels, [&](int64_t label) {
        return label == features ? in[sum.values.value()].shape().back() : sizes[label];
      });
      if (const int64_t count = sharers(sum.labels, sizes); count > 1) shape.insert(shape.begin(), count);
      results.emplace_back(sum.dtype, shape);
    };
    for (int64_t n = 0; n < first_sum(); ++n) add_result({.labels = row_labels(), .dtype = dtype()});
    for (const Sum& sum : sums) add_result(sum);
    return results;
  }

  Factors factors(const Signature& signature) const {
    Factors rule = Factors::passing(label_count());
    for (std::size_t n = 0; n < labels.size(); ++n) {
      rule.tensors.push_back(labels[n]);
      rule.tensors.back().resize(signature.operands[n].rank(), Factors::none);
    }
    for (int64_t n = 0; n < std::ssize(signature.results); ++n) {
      static_assert(features == Factors::none);
      rule.tensors.push_back(labels_of_result(n));
      for (const int64_t label : has_columns(rule.tensors.back()) ? rows : columns)
        rule.kinds[label] = FactorKind::reduce;
    }
    return rule;
  }

  static constexpr std::string_view no_gradient = "take the gradient before the program is partitioned";

private:
  static bool has_any(const Dims& some, const Dims& wanted) {
    return std::find_first_of(some.begin(), some.end(), wanted.begin(), wanted.end()) != some.end();
  }
};

}  // namespace tessera::detail
