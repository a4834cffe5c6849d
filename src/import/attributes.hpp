#pragma once

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/Operation.h>

#include <tessera/ir/graph.hpp>

namespace tessera::detail {

/// The attributes of an op or an argument, whether they were written in generic or in custom syntax. Fields of
/// structured attributes are found by their own names.
class Attributes {
public:
  /// An attribute may have one name in each syntax.
  using Keys = std::initializer_list<std::string_view>;

  explicit Attributes(mlir::Operation* op);
  /// `dictionary` may be null.
  explicit Attributes(mlir::DictionaryAttr dictionary);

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

  int64_t integer(Keys keys) const { return required(keys).number(); }
  int64_t integer(Keys keys, int64_t otherwise) const { return after(keys) ? integer(keys) : otherwise; }
  /// Flattened; empty if absent. `true` is 1.
  Dims integers(Keys keys) const;
  static Dims integers(Scanner& in);

private:
  void add(mlir::Attribute dictionary);
  void add(const std::string& key, mlir::Attribute value);
  std::size_t find(std::string_view word, std::size_t from) const;

  std::string text_;
  std::size_t header_size_ = 0;
  std::map<std::string, mlir::Attribute> raw_;
};

/// A tuple is flattened, and a token is nothing. Throws Unsupported for the types that Tessera lacks.
Types flat_types(mlir::Type type);
TensorType tensor_type(mlir::Type type);

/// A splat comes back as a scalar.
Constant constant_of(mlir::Attribute attribute);

}  // namespace tessera::detail
