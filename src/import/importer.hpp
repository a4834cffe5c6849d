#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <tessera/compiler/compiler.hpp>
#include <tessera/ir/declarations.hpp>
#include <tessera/ir/primitives.hpp>

#include "import/ports.hpp"
#include "import/stacks.hpp"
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
  /// The operands from `begin` up to `end`.
  Values range(std::size_t begin, std::size_t end) const;
  Values from(std::size_t begin) const { return range(begin, operands.size()); }
  /// The first `count` operands, and at least one.
  Values first(std::size_t count) const { return range(0, std::max<std::size_t>(count, 1)); }
  Values all() const { return first(operands.size()); }
  const TensorType& result(std::size_t n = 0) const;
  /// Imports region `n` whenever it is called.
  Body region(unsigned n) const;
  Types region_parameters(unsigned n) const;
  /// The elements of operand `n`, if that is a constant list of integers.
  std::optional<Dims> constant(unsigned n) const;
  /// Throws with what to do instead.
  [[noreturn]] void refuse(std::string_view advice) const;
};

using Converter = Values (*)(const Use&);
using Converters = std::unordered_map<std::string_view, Converter>;

/// Ops on arrays that are not a row of the elementwise table, and not in one of the other lists.
const Converters& array_converters();
/// Products, transforms and solves.
const Converters& product_converters();
/// Ops that take sizes as operands, which will do if their results have static shapes.
const Converters& dynamic_converters();
/// CHLO's and MHLO's ops that StableHLO lacks.
const Converters& extra_converters();
/// Control flow, calls and annotations.
const Converters& program_converters();
const Converters& collective_converters();
Values convert_custom_call(const Use& use);
Values convert_ragged_all_to_all(const Use& use);

Values convert_op(const Use& use);
/// Converts `use` as if its op had that `name`.
Values convert_as(std::string_view name, const Use& use);
/// CHLO's `broadcast_NAME`: the op NAME, on operands that are broadcast first.
Values convert_broadcasting(std::string_view name, Use use);
/// An elementwise function, as exact as its `result_accuracy` asks.
Value convert_accurately(Fn fn, const Use& use);

/// Empty unless `op` is a custom call.
std::string call_target(mlir::Operation* op);
/// The functions in its `called_computations`.
std::vector<std::string> called_computations(const Attributes& call);
/// Whether `op` is a border of one of GSPMD's manual regions.
bool is_manual_marker(mlir::Operation* op);
/// Whether a custom call reads its own `mhlo.sharding`.
bool is_sharding_call(mlir::Operation* op);
inline constexpr std::string_view full_to_shard = "SPMDFullToShardShape";
inline constexpr std::string_view shard_to_full = "SPMDShardToFullShape";

Window window_of(const Attributes& given);
/// From the low and the high padding of each dimension in turn.
void set_padding(Window& window, const Dims& pairs);
IndexingDims indexing_of(const Attributes& given, const std::array<std::string_view, 5>& keys);
/// As `slab_at`, at an index that is known only at run time.
Value dynamic_slab(const Value& x, int64_t dim, const Value& index);
/// `x` with `slab` in that place.
Value with_dynamic_slab(const Value& x, int64_t dim, const Value& index, const Value& slab);
/// As `pad`, to `shape`, by amounts that are known only at run time: scalars, by dimension.
Value pad_dynamically(const Value& x, const Value& fill, const Values& low, const Values& interior, const Dims& shape);

/// Replays a parsed module on a Builder, which does the verifying.
class Importer {
public:
  Importer(ParsedText& text, const ImportOptions& options);

  Computation run();

  Values inline_region(mlir::Region& region, const Values& arguments);
  Values inline_call(const std::string& callee, const Values& arguments);
  const Annotations& annotations() const { return annotations_; }
  Stacks& stacks() { return stacks_; }
  /// Whether the devices are replicas, between which collectives with no channel communicate.
  bool has_replicas() const { return replicas_ > 1; }
  /// Whether the text is that of a program which has been partitioned.
  bool is_per_device() const { return is_per_device_; }

private:
  using Predicate = bool (*)(mlir::Operation*);

  void read_module(mlir::Block& body, const Attributes& module);
  mlir::func::FuncOp function(const std::string& name) const;
  int64_t inlined_size(const std::string& name, int64_t depth);
  bool reaches(mlir::Operation* op, Predicate is_sought) const;

  void convert(mlir::Operation* op);
  Values converted(mlir::Operation* op);
  std::optional<Values> converted_on_tiles(mlir::Operation* op);
  void note_compute_type(const Attributes& attributes);
  Values annotated(Values values, const Attributes& attributes, mlir::TypeRange types) const;
  Values annotated_tiles(const Values& values, const Attributes& attributes, mlir::TypeRange types);
  Values annotated_each(const Values& values, mlir::ArrayAttr attributes, mlir::TypeRange types);
  void bind(mlir::ValueRange names, const Values& values);
  Values lookup(mlir::ValueRange names) const;
  Values run_replicas(Ports& ports);
  Program run_main(const Attributes& module);

  ParsedText& text_;
  ImportOptions options_;
  Builder builder_;
  Annotations annotations_{{}};
  Stacks stacks_{builder_, {}};
  bool has_manual_markers_ = false;
  std::optional<Location> on_host_;
  bool is_per_device_ = false;
  int64_t replicas_ = 1;
  std::map<std::string, mlir::func::FuncOp> functions_;
  std::map<std::string, int64_t> sizes_;
  llvm::DenseMap<mlir::Value, Values> values_;
  Location location_;  ///< Of the innermost op that is being imported.
};

}  // namespace tessera::detail
