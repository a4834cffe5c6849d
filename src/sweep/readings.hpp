#pragma once

// A score space as formulas: what each of its readers takes from it.

#include "sweep/formula.hpp"
#include "sweep/score_space.hpp"

namespace tessera::detail {

/// A value of the program as an operand of a sweep.
struct Leaf {
  enum class Role : std::uint8_t {
    elements,
    matrix,
    choices,    ///< Indices of columns, which become i64 and are clamped as a gather's are.
    positions,  ///< No value, but the i64 index of each column.
  };

  Id id = 0;
  /// A dimension without labels is read at 0. The labels from `Sweep::features` down are those of a matrix's vectors.
  Labelling labelling;
  Role role = Role::elements;

  bool is_matrix() const { return role == Role::matrix; }
  bool operator==(const Leaf&) const = default;
};

/// A node that reduces a member, multiplies it with a matrix, or picks one column of each of its rows.
struct Reading {
  enum class Kind : std::uint8_t { maximum, sum, pick };

  const Node* node = nullptr;
  Kind kind = Kind::sum;
  int64_t term = 0;
  std::optional<int64_t> values{};  ///< The matrix of a sum.
  int64_t is_picked = 0;            ///< The term that says which column a pick takes.
  Dims labels{};                    ///< Of the node's result, as a sweep has them.
};

struct Readings {
  Sweep all;  ///< With the labels and terms for all of them, and no sums.
  Dims extents;
  std::vector<Leaf> leaves;  ///< For each operand.
  std::vector<Reading> readings;
  DType dtype = f32;  ///< In which to add.

  /// Whether a term changes along the columns.
  bool has_columns(int64_t term) const;
};

/// Nothing if a reader needs the members stored. Those in `ignored` do not count.
std::optional<Readings> find_readings(const ScoreSpace& space, const Graph& graph, const UseIndex& index,
                                      const std::set<const Node*>& ignored = {});

/// The operand for a leaf, whose value is `x`, with a dimension for each label.
Value operand_for(const Leaf& leaf, const Value& x, const Readings& readings);

}  // namespace tessera::detail
