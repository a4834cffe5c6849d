#pragma once

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Operation.h>

#include <tessera/ir/graph.hpp>

namespace tessera::detail {

/// The text of a type or an attribute.
template <class T>
std::string printed(const T& thing) {
  std::string text;
  llvm::raw_string_ostream(text) << thing;
  return text;
}

/// The attributes of an op or an argument, whether they were written in generic or in custom syntax. Fields of
/// structured attributes are found by their own names.
class Attributes {
public:
  /// An attribute may have one name in each syntax.
  using Keys = std::initializer_list<std::string_view>;

  explicit Attributes(mlir::Operation* op);
  /// `dictionary` may be null.
  explicit Attributes(mlir::DictionaryAttr dictionary);
  /// Only `value`, under `key`.
  Attributes(const std::string& key, mlir::Attribute value) { add(key, value); }

  void add(const std::string& key, mlir::Attribute value);

  /// The tokens of the custom syntax.
  Scanner header() const { return {std::string_view(text_).substr(0, header_size_), "the op"}; }
  bool is_custom() const { return header_size_ > 0; }
  /// Whether `word` stands anywhere in it.
  bool mentions(std::string_view word) const { return find(word, 0) != std::string::npos; }

  /// The text after `key =`.
  std::optional<Scanner> after(Keys keys) const;
  Scanner required(Keys keys) const;
  std::optional<std::string> string(const std::string& key) const;
  mlir::Attribute raw(const std::string& key) const;
  /// Empty unless the attribute `key` is a dictionary.
  Attributes dictionary(const std::string& key) const {
    return Attributes(mlir::dyn_cast_if_present<mlir::DictionaryAttr>(raw(key)));
  }

  int64_t integer(Keys keys) const { return required(keys).number(); }
  int64_t integer(Keys keys, int64_t otherwise) const { return after(keys) ? integer(keys) : otherwise; }
  /// Flattened; empty if absent. `true` is 1.
  Dims integers(Keys keys) const;
  static Dims integers(Scanner& in);

private:
  void add(mlir::Attribute dictionary);
  std::size_t find(std::string_view word, std::size_t from) const;

  std::string text_;
  std::size_t header_size_ = 0;
  std::map<std::string, mlir::Attribute> raw_;
};

/// A tuple is flattened, and a token is nothing. Throws Unsupported for the types that Tessera lacks.
Types flat_types(mlir::TypeRange types);
TensorType tensor_type(mlir::Type type);

/// The arrays and tokens in `types`, with tuples flattened. XLA's lists have an entry for each.
using Leaves = std::vector<mlir::Type>;
Leaves leaves_of(mlir::TypeRange types);
bool is_token(mlir::Type type);

/// Drops the entries for tokens from a list that has one for each leaf.
template <class Entry>
std::vector<Entry> for_arrays(std::vector<Entry> entries, const Leaves& leaves) {
  if (entries.size() != leaves.size()) return entries;
  std::vector<Entry> kept;
  for (std::size_t n = 0; n < leaves.size(); ++n) {
    if (!is_token(leaves[n])) kept.push_back(std::move(entries[n]));
  }
  return kept;
}

/// Which of `flat_types(types)` make up each of `types`, and each element of their tuples.
class FlatRanges {
public:
  explicit FlatRanges(mlir::TypeRange types, int64_t first = 0);

  /// `path` numbers one of the types, and then elements of tuples.
  Interval of(const Dims& path) const;
  /// Likewise for results, which XLA sees as one tuple if there are several.
  Interval of_result(const Dims& path) const;

private:
  mlir::TypeRange types_;
  Dims starts_;                       ///< Of each type, and then the end.
  std::vector<FlatRanges> elements_;  ///< Of each type; empty unless it is a tuple.
};

/// The elements of `list`; none unless it is an array.
llvm::ArrayRef<mlir::Attribute> elements_of(mlir::Attribute list);
/// By array, from a list that is nested as the tuples of `types` are.
std::map<int64_t, Layout> layouts_of(mlir::Attribute list, mlir::TypeRange types);

/// A splat comes back as a scalar.
Constant constant_of(mlir::Attribute attribute);

}  // namespace tessera::detail
