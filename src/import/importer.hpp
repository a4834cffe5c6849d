#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

#include "import/annotations.hpp"
#include "import/syntax.hpp"

namespace tessera::detail {

class Importer;

/// One op of the text with its operands, as a converter sees it.
struct Use {
  Importer& importer;
  const Builder& builder;
  mlir::Operation* op;
  Attributes attributes;
  Values operands;  ///< With tuples flattened, as are `results`.
  Types results;

  const Value& operator[](std::size_t n) const;
  /// The operands from `first` up to `end`.
  Values range(std::size_t first, std::size_t end) const;
  Values from(std::size_t first) const { return range(first, operands.size()); }
  const TensorType& result(std::size_t n = 0) const;
  /// Imports region `n` whenever it is called.
  Body region(unsigned n) const;
  Types region_parameters(unsigned n) const;
  /// Throws with what to do instead.
  [[noreturn]] void refuse(std::string_view advice) const;
};

using Converter = Values (*)(const Use&);
using Converters = std::unordered_map<std::string_view, Converter>;

/// Ops on arrays that are not a row of the elementwise table.
const Converters& array_converters();
/// Whether a custom call is the older form of a sharding constraint.
bool is_sharding_call(const Use& use);
/// Control flow, calls, annotations and collectives.
const Converters& program_converters();

/// Replays a parsed module on a Builder, which does the verifying.
class Importer {
public:
  explicit Importer(ParsedText& text);

  Computation run();

  Values inline_region(mlir::Region& region, const Values& arguments);
  Values inline_call(const std::string& callee, const Values& arguments);
  const Annotations& annotations() const { return annotations_; }
  /// Whether the devices are replicas, between which collectives with no channel communicate.
  bool has_replicas() const { return replicas_ > 1; }

private:
  mlir::func::FuncOp function(const std::string& name) const;
  int64_t inlined_size(const std::string& name, int64_t depth);
  void convert(mlir::Operation* op);
  Values annotated(Values values, const Attributes& attributes) const;
  void bind(mlir::ValueRange names, const Values& values);
  Values lookup(mlir::ValueRange names) const;
  std::vector<Port> ports(mlir::TypeRange types, mlir::ArrayAttr attributes, std::string_view stem) const;
  Values run_replicas(std::vector<Port>& parameters, std::vector<Port>& results);

  ParsedText& text_;
  mlir::Operation* module_ = nullptr;
  Builder builder_;
  Annotations annotations_{{}};
  int64_t replicas_ = 1;
  std::map<std::string, mlir::func::FuncOp> functions_;
  std::map<std::string, int64_t> sizes_;
  llvm::DenseMap<mlir::Value, Values> values_;
  Location location_;  ///< Of the innermost op that is being imported.
};

}  // namespace tessera::detail
