// MLIR calls this code, so nothing here throws.

#include "import/dialects.hpp"

#include <llvm/ADT/StringExtras.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/IR/OpImplementation.h>

#include <tessera/core/text.hpp>

#include "import/syntax.hpp"

namespace tessera::detail {
namespace {

using mlir::failure;
using mlir::OpAsmParser;
using mlir::ParseResult;
using mlir::succeeded;
using mlir::success;

mlir::Type with_real_elements(mlir::Type type) {
  auto tensor = mlir::dyn_cast<mlir::TensorType>(type);
  const auto complex = tensor ? mlir::dyn_cast<mlir::ComplexType>(tensor.getElementType()) : nullptr;
  return complex ? tensor.clone(complex.getElementType()) : type;
}

/// Nearly every custom form is tokens with operands among them, then attributes, then types.
class OpParser {
public:
  OpParser(OpAsmParser& in, mlir::OperationState& op) : in_(in), op_(op), name_(op.name.stripDialect()) {}

  ParseResult parse() {
    const ParseResult result = name_ == "constant"               ? constant()
                               : name_ == "while"                ? loop()
                               : name_ == "scan"                 ? scan()
                               : name_ == "optimization_barrier" ? barrier()
                               : name_ == "return"               ? terminator()
                                                                 : usual();
    op_.addAttribute(header_attribute, in_.getBuilder().getStringAttr(header_));
    return result;
  }

private:
  char next() const { return *in_.getCurrentLocation().getPointer(); }
  bool next_is(llvm::StringRef word) const {
    return std::strncmp(in_.getCurrentLocation().getPointer(), word.data(), word.size()) == 0;
  }

  ParseResult punctuation() {
    using Accept = ParseResult (mlir::AsmParser::*)();
    static constexpr std::array<std::pair<std::string_view, Accept>, 14> tokens{
        {{"(", &OpAsmParser::parseOptionalLParen},
         {")", &OpAsmParser::parseOptionalRParen},
         {"[", &OpAsmParser::parseOptionalLSquare},
         {"]", &OpAsmParser::parseOptionalRSquare},
         {"{", &OpAsmParser::parseOptionalLBrace},
         {"}", &OpAsmParser::parseOptionalRBrace},
         {"<", &OpAsmParser::parseOptionalLess},
         {">", &OpAsmParser::parseOptionalGreater},
         {",", &OpAsmParser::parseOptionalComma},
         {":", &OpAsmParser::parseOptionalColon},
         {"=", &OpAsmParser::parseOptionalEqual},
         {"?", &OpAsmParser::parseOptionalQuestion},
         {"->", &OpAsmParser::parseOptionalArrow},
         {"*", &OpAsmParser::parseOptionalStar}}};
    for (const auto& [spelling, accept] : tokens) {
      if (mlir::failed((in_.*accept)())) continue;
      header_ += spelling;
      if (spelling.size() == 1)
        depth_ += (contains(std::string_view("([{<"), spelling[0]) ? 1 : 0) -
                  (contains(std::string_view(")]}>"), spelling[0]) ? 1 : 0);
      return success();
    }
    return in_.emitError(in_.getCurrentLocation(), "expected operands, attributes or ':' and types");
  }

  ParseResult token() {
    header_ += ' ';
    if (next() == '%') return in_.parseOperand(operands_.emplace_back());
    llvm::APInt number;
    llvm::StringRef word;
    std::string text;
    mlir::StringAttr symbol;
    if (llvm::isDigit(next()) || (next() == '-' && !next_is("->"))) {
      if (in_.parseInteger(number)) return failure();
      header_ += llvm::toString(number, 10, /*Signed=*/true);
    } else if (succeeded(in_.parseOptionalKeyword(&word))) {
      header_ += word;
    } else if (succeeded(in_.parseOptionalString(&text))) {
      header_ += quote(text);
    } else if (succeeded(in_.parseOptionalSymbolName(symbol))) {
      header_ += "@" + quote(symbol.strref());
    } else {
      return punctuation();
    }
    return success();
  }

  /// Takes tokens until `done` holds outside all brackets.
  template <class Done>
  ParseResult tokens(const Done& done) {
    while (depth_ > 0 || !done()) {
      if (token()) return failure();
    }
    return success();
  }

  bool after_equals() const { return header_.ends_with('='); }

  ParseResult usual() {
    const bool has_block = name_ == "manual_computation" || name_ == "named_computation";
    if (name_ == "mesh")
      return failure(tokens([&] { return header_.ends_with('>'); }) || in_.parseOptionalAttrDict(op_.attributes));
    const auto ends = [&] {
      if (has_block && next() == '(' && contains(header_, ')')) return true;
      return next() == ':' || (next() == '{' && !after_equals() && !next_is("{\"") && !next_is("{}"));
    };
    if (tokens(ends)) return failure();
    if (llvm::SmallVector<OpAsmParser::Argument> arguments; has_block) {
      if (in_.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren, /*allowType=*/true) ||
          in_.parseRegion(*op_.addRegion(), arguments))
        return failure();
    }
    if (in_.parseOptionalAttrDict(op_.attributes)) return failure();
    if (name_ == "reduce") {  // It is written input, initial value, input, initial value, ...
      std::array<decltype(operands_), 2> halves;
      for (std::size_t n = 0; n < operands_.size(); ++n) halves[n % 2].push_back(operands_[n]);
      operands_ = joined(halves[0], halves[1]);
    }
    if (in_.parseColon() || types()) return failure();
    return name_ == "reduce" && header_.find(" applies ") == std::string::npos ? reducer() : success();
  }

  ParseResult types() {
    llvm::SmallVector<mlir::Type> given;
    if (succeeded(in_.parseOptionalLParen())) {
      if (mlir::failed(in_.parseOptionalRParen()) && (in_.parseTypeList(given) || in_.parseRParen())) return failure();
    } else if (in_.parseTypeList(given)) {
      return failure();
    }
    if (next_is("->")) {
      if (in_.parseArrowTypeList(op_.types)) return failure();
    } else if (name_ == "optimization_barrier") {
      op_.addTypes(given);
    } else if (!given.empty()) {
      if (name_ != "sharding_group") op_.addTypes(given.back());
      const auto tuple = mlir::dyn_cast<mlir::TupleType>(given.back());
      if (name_ == "tuple" && tuple) given.assign(tuple.begin(), tuple.end());
      else if (name_ == "complex") given.assign(operands_.size(), with_real_elements(given.back()));
      else given.resize(operands_.size(), op_.types.empty() ? given[0] : op_.types[0]);
    }
    return in_.resolveOperands(operands_, given, in_.getNameLoc(), op_.operands);
  }

  ParseResult reducer() {
    llvm::SmallVector<OpAsmParser::Argument> left;
    llvm::SmallVector<OpAsmParser::Argument> right;
    if (in_.parseKeyword("reducer")) return failure();
    while (succeeded(in_.parseOptionalLParen())) {
      if (in_.parseArgument(left.emplace_back(), true) || in_.parseComma() ||
          in_.parseArgument(right.emplace_back(), true) || in_.parseRParen())
        return failure();
    }
    left.append(right);
    return in_.parseRegion(*op_.addRegion(), left);
  }

  ParseResult constant() {
    mlir::TypedAttr value;
    if (in_.parseOptionalAttrDict(op_.attributes) || in_.parseAttribute(value, "value", op_.attributes))
      return failure();
    op_.addTypes(value.getType());
    return success();
  }

  ParseResult loop() {
    llvm::SmallVector<OpAsmParser::Argument> state;
    llvm::SmallVector<OpAsmParser::UnresolvedOperand> initial;
    if (in_.parseAssignmentList(state, initial) || in_.parseOptionalColonTypeList(op_.types) ||
        in_.resolveOperands(initial, op_.types, in_.getNameLoc(), op_.operands))
      return failure();
    for (std::size_t n = 0; n < state.size(); ++n) state[n].type = op_.types[n];
    return failure(in_.parseOptionalAttrDictWithKeyword(op_.attributes) || in_.parseKeyword("cond") ||
                   in_.parseRegion(*op_.addRegion(), state) || in_.parseKeyword("do") ||
                   in_.parseRegion(*op_.addRegion(), state));
  }

  ParseResult scan() {
    return failure(tokens([&] { return next_is("attributes") || next() == '{'; }) ||
                   in_.parseOptionalAttrDictWithKeyword(op_.attributes) || in_.parseRegion(*op_.addRegion()) ||
                   in_.parseColon() || types());
  }

  ParseResult barrier() {
    if (in_.parseOptionalAttrDict(op_.attributes)) return failure();
    return succeeded(in_.parseOptionalLParen()) ? in_.parseRParen() : usual();
  }

  ParseResult terminator() {
    llvm::SmallVector<mlir::Type> given;
    llvm::SmallVector<OpAsmParser::UnresolvedOperand> returned;
    return failure(in_.parseOperandList(returned) || in_.parseOptionalAttrDict(op_.attributes) ||
                   in_.parseOptionalColonTypeList(given) ||
                   in_.resolveOperands(returned, given, in_.getNameLoc(), op_.operands));
  }

  OpAsmParser& in_;
  mlir::OperationState& op_;
  llvm::StringRef name_;
  std::vector<OpAsmParser::UnresolvedOperand> operands_;
  std::string header_;
  int depth_ = 0;
};

class TextualDialect : public mlir::Dialect {
public:
  TextualDialect(llvm::StringRef name, mlir::MLIRContext* context, mlir::TypeID id) : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef /*name*/) const override {
    static constexpr auto parse = [](OpAsmParser& in, mlir::OperationState& op) { return OpParser(in, op).parse(); };
    return ParseOpHook(parse);
  }

  /// A future stands for its values, as a tuple does.
  mlir::Type parseType(mlir::DialectAsmParser& in) const override {
    if (mlir::failed(in.parseOptionalKeyword("future"))) return Dialect::parseType(in);
    llvm::SmallVector<mlir::Type> values;
    if (in.parseLess() || in.parseTypeList(values) || in.parseGreater()) return {};
    return mlir::TupleType::get(getContext(), values);
  }

  mlir::Attribute parseAttribute(mlir::DialectAsmParser& in, mlir::Type /*type*/) const override {
    return mlir::OpaqueAttr::get(mlir::StringAttr::get(getContext(), getNamespace()), in.getFullSymbolSpec(),
                                 mlir::NoneType::get(getContext()));
  }
};

}  // namespace

void load_dialects(mlir::MLIRContext& context) {
  context.allowUnregisteredDialects();
  context.loadDialect<mlir::func::FuncDialect>();
  static constexpr std::array names{"stablehlo", "chlo", "sdy", "mhlo", "tessera"};
  static const std::array<mlir::SelfOwningTypeID, names.size()> ids;
  for (std::size_t n = 0; n < names.size(); ++n)
    context.getOrLoadDialect(names[n], ids[n],
                             [&] { return std::make_unique<TextualDialect>(names[n], &context, ids[n]); });
}

}  // namespace tessera::detail
