#pragma once

#include <mlir/AsmParser/AsmParserState.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/MLIRContext.h>

#include <tessera/core/error.hpp>

namespace tessera::detail {

/// The attribute in which an op in custom syntax keeps its tokens, apart from operands, types and regions.
inline constexpr llvm::StringLiteral header_attribute = "tessera.header";

/// A text or bytecode, as MLIR's ops. Nothing about its ops has been verified.
class ParsedText {
public:
  /// Throws ProgramError with the place of the first mistake.
  ParsedText(std::string_view text, const std::string& file);

  mlir::Block& top() { return top_; }
  /// Where `op` stands in the text. What its `loc(...)` says is the origin.
  Location locate(mlir::Operation* op) const;
  Location start() const { return has_lines_ ? Location{file_, 1, 1} : Location{file_}; }

private:
  void parse(std::string_view text);
  Location at_offset(std::size_t offset) const;
  std::shared_ptr<const Origin> origin_of(mlir::Location location) const;
  void check_nesting() const;

  std::shared_ptr<const std::string> file_;
  bool has_lines_ = true;
  std::string text_;
  std::vector<std::size_t> line_starts_{0};
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  mlir::AsmParserState state_;
  mlir::Block top_;
  mutable llvm::DenseMap<mlir::Location, std::shared_ptr<const Origin>> origins_;
};

}  // namespace tessera::detail
