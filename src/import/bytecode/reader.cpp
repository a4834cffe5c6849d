// The ops of a file.

#include "import/bytecode/reader.hpp"

#include <llvm/ADT/StringExtras.h>
#include <mlir/IR/Operation.h>

#include <tessera/core/limits.hpp>
#include <tessera/core/text.hpp>

#include "import/bytecode/known_ops.hpp"
#include "import/bytecode/unversion.hpp"

namespace tessera::detail {
namespace {

/// The parts that an op has.
enum OpPart : std::uint8_t {
  attributes_part = 0x01,
  results_part = 0x02,
  operands_part = 0x04,
  successors_part = 0x08,
  regions_part = 0x10,
  use_orders_part = 0x20,
  properties_part = 0x40,
};

/// They only serve to print a module as it was.
void skip_use_orders(ByteCursor& in, std::size_t values) {
  for (std::uint64_t left = values > 1 ? in.count() : 1; left > 0; --left) {
    if (values > 1) in.number();
    for (std::uint64_t uses = in.flagged().value; uses > 0; --uses) in.number();
  }
}

class OpReader {
public:
  OpReader(std::string_view bytecode, mlir::MLIRContext& context, std::function<Location(mlir::Location)> locate)
      : tables_(bytecode), entries_(tables_, context), locate_(std::move(locate)) {}

  void read_top(mlir::Block& top) {
    ByteCursor in = tables_.ops;
    Scope scope;
    read_block(in, top, scope);
  }

private:
  /// The values that operands may name. Each region around the current op has a run of numbers.
  struct Scope {
    std::vector<mlir::Value> values;
    std::size_t next = 0;

    void define(const ByteCursor& in, mlir::Value value) { in.entry(values, next++, "value") = value; }
  };

  void read_block(ByteCursor& in, mlir::Block& block, Scope& scope) {
    const auto [ops, has_arguments] = in.flagged();
    if (has_arguments) read_arguments(in, block, scope);
    for (std::uint64_t left = ops; left > 0; --left) read_op(in, block, scope);
  }

  void read_arguments(ByteCursor& in, mlir::Block& block, Scope& scope) {
    for (std::uint64_t left = in.count(); left > 0; --left) {
      const auto [type, has_place] =
          tables_.version >= with_optional_places ? in.flagged() : ByteCursor::Flagged{in.number(), true};
      const mlir::Location place = has_place ? entries_.location(in) : mlir::UnknownLoc::get(entries_.context());
      scope.define(in, block.addArgument(entries_.type_at(in, type), place));
    }
    if (tables_.version >= with_use_orders && in.byte() != 0) skip_use_orders(in, block.getNumArguments());
  }

  void read_region(ByteCursor& in, mlir::Region& region, Scope& scope) {
    const std::uint64_t blocks = in.number();
    if (blocks == 0) return;
    require(blocks == 1, "a region must be one block that ends in a return");
    const std::size_t outer_values = scope.values.size();
    const std::size_t outer_next = std::exchange(scope.next, outer_values);
    const std::uint64_t values = in.count();
    if ((defined_ += values) > tables_.file_bytes) in.fail("there are more values than bytes");
    scope.values.resize(outer_values + values);
    read_block(in, region.emplaceBlock(), scope);
    scope.values.resize(outer_values);
    scope.next = outer_next;
  }

  void read_regions(ByteCursor& in, mlir::Operation& op, Scope& scope, bool is_isolated) {
    if (++depth_ > limits::nesting)
      throw Unsupported("regions are nested deeper than the limit of {}", limits::nesting);
    Scope own_scope;
    const bool has_section = is_isolated && tables_.version >= with_region_sections;
    ByteCursor section = has_section ? read_section(in) : ByteCursor();
    for (mlir::Region& region : op.getRegions())
      read_region(has_section ? section : in, region, is_isolated ? own_scope : scope);
    --depth_;
  }

  mlir::NamedAttrList read_attributes(ByteCursor& in, std::uint8_t parts, std::string_view names) {
    mlir::NamedAttrList attributes;
    if ((parts & attributes_part) != 0) {
      const auto given = mlir::dyn_cast<mlir::DictionaryAttr>(entries_.attribute(in));
      if (!given) in.fail("an op's attributes are no dictionary");
      attributes = given;
    }
    if ((parts & properties_part) == 0) return attributes;
    ByteCursor own = in.entry(tables_.properties, in.number(), "list of properties");
    for (llvm::StringRef name : llvm::split(names, ' ')) {
      if (name.empty()) continue;
      const mlir::Attribute value = name.consume_back("?") ? entries_.optional_attribute(own) : entries_.attribute(own);
      if (value) attributes.set(name, value);
    }
    return attributes;
  }

  void read_op(ByteCursor& in, mlir::Block& block, Scope& scope) {
    const BytecodeTables::OpName& name = in.entry(tables_.op_names, in.number(), "name of an op");
    const std::uint8_t parts = in.byte();
    const mlir::Location place = entries_.location(in);
    at(locate_(place), [&] { read_op_parts(in, block, scope, {name, parts, place}); });
  }

  struct OpHeader {
    BytecodeTables::OpName name;
    std::uint8_t parts;
    mlir::Location place;
  };

  void read_op_parts(ByteCursor& in, mlir::Block& block, Scope& scope, const OpHeader& header) {
    const auto& [dialect, name] = header.name;
    const auto has = [&](OpPart part) { return (header.parts & part) != 0; };
    std::string full_name = formatted("{}.{}", dialect, name);
    const std::optional<std::string_view> names = attribute_names(dialect, name);
    if (!names && (dialect == "func" || dialect == "stablehlo"))
      throw Unsupported(
          "this bytecode is not portable; pass what jax.export or serialize_portable_artifact gives, or text");
    if (!names) entries_.refuse("the op " + quote(full_name));

    mlir::NamedAttrList attributes = read_attributes(in, header.parts, *names);
    if (dialect == "vhlo") full_name = unversion(name, attributes, entries_);
    mlir::OperationState state(header.place, full_name);
    state.attributes = std::move(attributes);
    if (has(results_part)) state.addTypes(entries_.types(in));
    if (has(operands_part)) state.addOperands(in.list([&] { return operand(in, scope); }));
    if (has(successors_part)) in.fail("an op has successors");
    if (has(use_orders_part)) skip_use_orders(in, state.types.size());
    const auto [regions, is_isolated] = has(regions_part) ? in.flagged() : ByteCursor::Flagged{};
    for (std::uint64_t left = in.checked_count(regions); left > 0; --left) state.addRegion();

    // Casts stand between the types of VHLO and the builtin ones, which are the same here.
    if (name == "unrealized_conversion_cast") {
      if (regions > 0 || !llvm::equal(mlir::ValueRange(state.operands).getTypes(), state.types))
        in.fail("a cast changes a type");
      for (const mlir::Value value : state.operands) scope.define(in, value);
      return;
    }
    mlir::Operation* op = mlir::Operation::create(state);
    block.push_back(op);
    for (const mlir::Value result : op->getResults()) scope.define(in, result);
    if (regions > 0) read_regions(in, *op, scope, is_isolated);
  }

  static mlir::Value operand(ByteCursor& in, const Scope& scope) {
    const mlir::Value value = in.entry(scope.values, in.number(), "value");
    require(static_cast<bool>(value), "an operand is used before it is defined");
    return value;
  }

  BytecodeTables tables_;
  BytecodeEntries entries_;
  std::function<Location(mlir::Location)> locate_;
  std::int64_t depth_ = 0;
  std::size_t defined_ = 0;
};

}  // namespace

void read_bytecode(std::string_view bytecode, mlir::MLIRContext& context, mlir::Block& top,
                   const std::function<Location(mlir::Location)>& locate) {
  OpReader(bytecode, context, locate).read_top(top);
}

}  // namespace tessera::detail
