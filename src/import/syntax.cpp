#include "import/syntax.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SourceMgr.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/IR/Diagnostics.h>

#include <tessera/core/limits.hpp>
#include <tessera/core/text.hpp>

#include "import/bytecode/reader.hpp"
#include "import/dialects.hpp"

namespace tessera::detail {

namespace {

/// The elements of the type at the start of `text`, if that is ` : tensor<...xi1>`.
std::optional<std::size_t> mask_elements(llvm::StringRef text) {
  text = text.ltrim();
  if (!text.consume_front(":")) return std::nullopt;
  text = text.ltrim();
  if (!text.consume_front("tensor<")) return std::nullopt;
  std::size_t elements = 1;
  for (std::size_t extent = 0; !text.consumeInteger(10, extent) && text.consume_front("x");) elements *= extent;
  return text.starts_with("i1>") ? std::optional(elements) : std::nullopt;
}

/// In hexadecimal, newer versions of MLIR give each boolean a byte, and this one a bit. The text keeps its length, so
/// that places in it stay right.
void pack_masks(std::string& text) {
  constexpr std::string_view opening = "dense<\"0x";
  constexpr std::string_view closing = "\">";
  for (std::size_t at = text.find(opening); at != std::string::npos; at = text.find(opening, at)) {
    const std::size_t first = at + opening.size();
    at = text.find('"', first);
    if (at == std::string::npos) return;
    if (text.compare(at, closing.size(), closing) != 0) continue;
    const std::optional<std::size_t> elements = mask_elements(llvm::StringRef(text).substr(at + closing.size()));
    std::string bytes;
    if (elements != (at - first) / 2 || !llvm::tryGetFromHex(llvm::StringRef(text).slice(first, at), bytes)) continue;
    std::vector<std::uint8_t> bits((bytes.size() + 7) / 8);
    for (std::size_t n = 0; n < bytes.size(); ++n) bits[n / 8] |= (bytes[n] != 0 ? 1 : 0) << n % 8;
    std::string packed = llvm::toHex(bits) + '"';
    packed.resize(++at - first, ' ');
    std::copy(packed.begin(), packed.end(), &text[first]);
  }
}

}  // namespace

ParsedText::ParsedText(std::string_view text, const std::string& file)
    : file_(std::make_shared<const std::string>(file)) {
  if (std::ssize(text) > limits::text_bytes)
    throw Unsupported("{}: the text is longer than the limit of {} bytes", file, limits::text_bytes);
  load_dialects(context_);
  const std::optional<std::string_view> bytecode = at({file_}, [&] { return find_bytecode(text); });
  has_lines_ = !bytecode;
  if (bytecode) {
    const auto locate = [&](mlir::Location place) { return Location{file_, 0, 0, origin_of(place)}; };
    at(start(), [&] { read_bytecode(*bytecode, context_, top_, locate); });
  } else {
    parse(text);
  }
}

void ParsedText::parse(std::string_view text) {
  text = at(start(), [&] { return without_mark(text, "the program"); });
  if (text.starts_with("HloModule"))
    throw Unsupported(start().describe("this is HLO text; pass StableHLO, such as JAX's lowered.as_text()"));
  text_ = text;
  for (std::size_t at = text_.find('\n'); at != std::string::npos; at = text_.find('\n', at + 1))
    line_starts_.push_back(at + 1);
  check_nesting();
  pack_masks(text_);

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
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text_, *file_), {});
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

/// JAX writes the op's name around a stack of calls, whose innermost frame is the user's line.
std::shared_ptr<const Origin> ParsedText::origin_of(mlir::Location location) const {
  const auto [known, added] = origins_.try_emplace(location);
  if (!added) return known->second;
  std::string name;
  // It is a loop, since aliases can nest locations more deeply than the stack allows.
  for (mlir::LocationAttr at = location;;) {
    if (const auto named = mlir::dyn_cast<mlir::NameLoc>(at)) {
      if (name.empty()) name = named.getName().str();
      at = named.getChildLoc();
    } else if (const auto call = mlir::dyn_cast<mlir::CallSiteLoc>(at)) {
      at = call.getCallee();
    } else if (const auto fused = mlir::dyn_cast<mlir::FusedLoc>(at); fused && !fused.getLocations().empty()) {
      at = fused.getLocations().front();
    } else if (const auto place = mlir::dyn_cast<mlir::FileLineColRange>(at); place && place.getFilename() != *file_) {
      return known->second = std::make_shared<const Origin>(
                 Origin{place.getFilename().str(), static_cast<int>(place.getStartLine()),
                        static_cast<int>(place.getStartColumn()), std::move(name)});
    } else {
      return nullptr;
    }
  }
}

Location ParsedText::locate(mlir::Operation* op) const {
  if (!has_lines_) return {file_, 0, 0, origin_of(op->getLoc())};
  if (const auto* definition = state_.getOpDef(op)) {
    Location location = at_offset(definition->loc.Start.getPointer() - text_.data());
    location.origin = origin_of(op->getLoc());
    return location;
  }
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
          formatted("brackets are nested deeper than the limit of {}", brackets_per_level * limits::nesting)));
    }
  }
}

}  // namespace tessera::detail
