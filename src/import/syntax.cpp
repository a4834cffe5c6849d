#include "import/syntax.hpp"

#include <llvm/Support/SourceMgr.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/IR/Diagnostics.h>

#include <tessera/core/limits.hpp>

#include "import/dialects.hpp"

namespace tessera::detail {

ParsedText::ParsedText(std::string_view text, const std::string& file)
    : file_(std::make_shared<const std::string>(file)) {
  if (std::ssize(text) > limits::text_bytes)
    throw Unsupported("{}: the text is longer than the limit of {} bytes", file, limits::text_bytes);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.starts_with("ML\xEFR"))
    throw Unsupported(start().describe("this is MLIR bytecode; pass text, such as JAX's lowered.as_text()"));
  if (text.starts_with("HloModule"))
    throw Unsupported(start().describe("this is HLO text; pass StableHLO, such as JAX's lowered.as_text()"));
  text_ = text;
  for (std::size_t at = text_.find('\n'); at != std::string::npos; at = text_.find('\n', at + 1))
    line_starts_.push_back(at + 1);
  check_nesting();

  load_dialects(context_);
  std::string problem;
  const mlir::ScopedDiagnosticHandler handler(&context_, [&](mlir::Diagnostic& diagnostic) {
    if (!problem.empty() || diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error) return mlir::success();
    const auto place = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
    problem =
        (place ? Location{file_, static_cast<int>(place.getLine()), static_cast<int>(place.getColumn())} : start())
            .describe(diagnostic.str());
    return mlir::success();
  });
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text_, file), {});
  // Only a `loc(...)` hides the place in the text, and keeping the parser's state is slow.
  mlir::AsmParserState* state = text_.find("loc(") == std::string::npos ? nullptr : &state_;
  if (mlir::failed(
          mlir::parseAsmSourceFile(sources, &top_, mlir::ParserConfig(&context_, /*verifyAfterParse=*/false), state)))
    throw ProgramError(problem);
}

Location ParsedText::at_offset(std::size_t offset) const {
  const auto line = std::upper_bound(line_starts_.begin(), line_starts_.end(), offset);
  return {file_, static_cast<int>(line - line_starts_.begin()), static_cast<int>(offset - line[-1] + 1)};
}

Location ParsedText::locate(mlir::Operation* op) const {
  if (const auto* definition = state_.getOpDef(op)) return at_offset(definition->loc.Start.getPointer() - text_.data());
  const auto place = mlir::dyn_cast<mlir::FileLineColLoc>(op->getLoc());
  return place ? Location{file_, static_cast<int>(place.getLine()), static_cast<int>(place.getColumn())} : start();
}

/// MLIR's parser recurses, so it must not meet deep brackets.
void ParsedText::check_nesting() const {
  constexpr std::int64_t brackets_per_level = 3;
  std::int64_t depth = 0;
  for (std::size_t at = 0; at < text_.size(); ++at) {
    const char c = text_[at];
    if (c == '"') {
      for (++at; at < text_.size() && text_[at] != '"' && text_[at] != '\n'; ++at) at += text_[at] == '\\' ? 1 : 0;
    } else if (c == '/' && text_[at + 1] == '/') {
      at = std::min(text_.find_first_of("\r\n", at), text_.size());
    } else if (c == '-' && text_[at + 1] == '>') {
      ++at;
    } else if (c == ')' || c == ']' || c == '}' || c == '>') {
      depth = std::max<std::int64_t>(depth - 1, 0);
    } else if ((c == '(' || c == '[' || c == '{' || c == '<') && ++depth > brackets_per_level * limits::nesting) {
      throw Unsupported(at_offset(at).describe(
          fmt::format("brackets are nested deeper than the limit of {}", brackets_per_level * limits::nesting)));
    }
  }
}

}  // namespace tessera::detail
