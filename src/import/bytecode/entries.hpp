#pragma once

#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/BuiltinTypes.h>

#include "import/bytecode/tables.hpp"

namespace tessera::detail {

/// Decodes the attributes and types of a file, each once and only if it is used. They become what parsing their text
/// would give: builtin ones, or text for those that are particular to StableHLO and Shardy.
class BytecodeEntries {
public:
  BytecodeEntries(const BytecodeTables& tables, mlir::MLIRContext& context);

  mlir::MLIRContext* context() const { return context_; }

  // These read the number of an entry from `in`.
  mlir::Attribute attribute(ByteCursor& in) { return attribute_at(in, in.number()); }
  /// Null if there is none.
  mlir::Attribute optional_attribute(ByteCursor& in);
  /// The text of an attribute that is text, a string or a symbol.
  std::string text(ByteCursor& in) { return text_of(attribute(in), in); }
  /// Those of a list, with commas between them.
  std::string texts(ByteCursor& in);
  mlir::Type type(ByteCursor& in) { return type_at(in, in.number()); }
  std::vector<mlir::Type> types(ByteCursor& in);
  std::string_view string(ByteCursor& in);
  /// Only its name and its innermost frame.
  mlir::Location location(ByteCursor& in);

  mlir::Type type_at(const ByteCursor& in, std::uint64_t index);
  static std::string text_of(mlir::Attribute attribute, const ByteCursor& in);
  mlir::Attribute as_text(std::string_view dialect, const std::string& text) const;

  // What the dialects encode alike.
  mlir::Attribute array(ByteCursor& in);
  mlir::Attribute dictionary(ByteCursor& in);
  mlir::Attribute integer(ByteCursor& in);
  mlir::Attribute real(ByteCursor& in);
  mlir::Attribute dense(ByteCursor& in);
  mlir::Type tensor(ByteCursor& in);
  mlir::Type function(ByteCursor& in);

  [[noreturn]] void refuse(std::string_view what) const;

private:
  /// How large an entry is with all that it refers to written out, which a few bytes can make enormous.
  struct Extent {
    std::int64_t depth = 0;
    std::size_t bytes = 0;
  };
  template <class T>
  struct Decoded {
    T value{};
    Extent extent{};
  };

  template <class T, class Decode>
  T decoded(const BytecodeTables::Entry& entry, Decoded<T>& known, const Decode& decode);
  void add_to_open(const Extent& part);
  mlir::Attribute attribute_at(const ByteCursor& in, std::uint64_t index);
  mlir::Attribute builtin_attribute(ByteCursor& in);
  mlir::Type builtin_type(ByteCursor& in);
  mlir::Location read_location(ByteCursor in, std::uint64_t index);

  const BytecodeTables& tables_;
  mlir::MLIRContext* context_;
  std::vector<Decoded<mlir::Attribute>> attributes_;
  std::vector<Decoded<mlir::Type>> types_;
  std::vector<mlir::LocationAttr> locations_;
  std::vector<Extent> open_;  ///< Of the entries that are being decoded.
};

mlir::Attribute read_vhlo_attribute(BytecodeEntries& entries, ByteCursor& in);
mlir::Type read_vhlo_type(BytecodeEntries& entries, ByteCursor& in);
/// As it would be written after `#sdy.`.
std::string read_shardy_attribute(BytecodeEntries& entries, ByteCursor& in);

}  // namespace tessera::detail
