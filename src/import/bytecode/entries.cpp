// Entries by their numbers, and those of MLIR's builtin dialect, whose codes are in BuiltinDialectBytecode.td.

#include "import/bytecode/entries.hpp"

#include <mlir/AsmParser/AsmParser.h>

#include <tessera/core/tensor_type.hpp>
#include <tessera/core/text.hpp>

namespace tessera::detail {
namespace {

/// How much larger than the file one entry may be when it is written out.
constexpr std::size_t spare_bytes = std::size_t{1} << 22;

enum class BuiltinAttribute : std::uint8_t {
  array = 0,
  dictionary = 1,
  string = 2,
  symbol = 4,
  type = 6,
  unit = 7,
  integer = 8,
  real = 9,
  call_site = 10,
  file_place = 11,
  fused = 12,
  fused_with_metadata = 13,
  named = 14,
  dense_array = 17,
  dense = 18,
  file_range = 22,
};

enum class BuiltinType : std::uint8_t {
  integer = 0,
  index = 1,
  function = 2,
  bf16 = 3,
  f16 = 4,
  f32 = 5,
  f64 = 6,
  complex = 9,
  none = 12,
  tensor = 13,
  tuple = 15,
  f8E5M2 = 22,
  f8E4M3FN = 24,
};

template <class Code>
Code code_of(std::uint64_t number) {
  return static_cast<Code>(std::min<std::uint64_t>(number, UINT8_MAX));
}

/// Of a scalar, or 0.
unsigned width_of(mlir::Type type) {
  if (const auto complex = mlir::dyn_cast<mlir::ComplexType>(type))
    return complex.getElementType().isIntOrFloat() ? 2 * llvm::alignTo(width_of(complex.getElementType()), 8) : 0;
  return type.isIndex() ? 64 : type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 0;
}

llvm::APInt read_bits(ByteCursor& in, unsigned width) {
  const std::uint64_t bits = width <= 8 ? in.byte() : in.signed_number();
  return llvm::APInt(64, bits).trunc(width);
}

/// Writers give each element a bit or a byte, or one byte to all.
mlir::Attribute dense_mask(const ByteCursor& in, mlir::ShapedType type, std::string_view bytes) {
  const std::int64_t count = type.getNumElements();
  if (bytes == "\xFF" || bytes == std::string_view("\0", 1)) return mlir::DenseElementsAttr::get(type, bytes[0] != 0);
  const bool is_packed = std::ssize(bytes) != count;
  if (is_packed && std::ssize(bytes) != ceil_div(count, 8)) in.fail("a constant's size does not fit its type");
  llvm::SmallVector<bool> elements(count);
  for (std::int64_t n = 0; n < count; ++n) elements[n] = (is_packed ? bytes[n / 8] >> n % 8 & 1 : bytes[n]) != 0;
  return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(elements));
}

/// Older writers save the newer floats by name.
mlir::Type type_from_text(std::string_view text, mlir::MLIRContext* context) {
  if (text == "f8E4M3FN") return mlir::Float8E4M3FNType::get(context);
  if (text == "f8E5M2") return mlir::Float8E5M2Type::get(context);
  throw Unsupported("the type {} is not supported; convert to one that docs/ops.md lists", quote(text));
}

}  // namespace

BytecodeEntries::BytecodeEntries(const BytecodeTables& tables, mlir::MLIRContext& context)
    : tables_(tables),
      context_(&context),
      attributes_(tables.attributes.size()),
      types_(tables.types.size()),
      locations_(tables.attributes.size()) {}

void BytecodeEntries::refuse(std::string_view what) const {
  throw Unsupported("{}, written by {}, is not known to this version of Tessera", what, quote(tables_.producer));
}

void BytecodeEntries::add_to_open(const Extent& part) {
  if (open_.empty()) return;
  Extent& whole = open_.back();
  whole.depth = std::max(whole.depth, part.depth + 1);
  whole.bytes += part.bytes;
  if (whole.depth > limits::nesting || std::ssize(open_) > limits::nesting)
    throw Unsupported("attributes or types are nested deeper than the limit of {}", limits::nesting);
  if (whole.bytes > tables_.file_bytes + spare_bytes)
    throw Unsupported("an attribute or a type repeats its parts until it is larger than the file");
}

template <class T, class Decode>
T BytecodeEntries::decoded(const BytecodeTables::Entry& entry, Decoded<T>& known, const Decode& decode) {
  if (!known.value) {
    ByteCursor in = entry.bytes;
    open_.emplace_back();
    add_to_open({.bytes = in.rest().size()});
    const T value = decode(in);
    known = {value, open_.back()};
    open_.pop_back();
  }
  add_to_open(known.extent);
  return known.value;
}

mlir::Attribute BytecodeEntries::attribute_at(const ByteCursor& in, std::uint64_t index) {
  const BytecodeTables::Entry& entry = in.entry(tables_.attributes, index, "attribute");
  return decoded(entry, attributes_[index], [&](ByteCursor& own) {
    if (entry.is_text) return as_text("tessera", std::string(own.terminated()));
    if (entry.dialect == "vhlo") return read_vhlo_attribute(*this, own);
    if (entry.dialect == "sdy") return as_text("sdy", read_shardy_attribute(*this, own));
    if (entry.dialect != "builtin") refuse(formatted("an attribute of the dialect {}", quote(entry.dialect)));
    return builtin_attribute(own);
  });
}

mlir::Type BytecodeEntries::type_at(const ByteCursor& in, std::uint64_t index) {
  const BytecodeTables::Entry& entry = in.entry(tables_.types, index, "type");
  return decoded(entry, types_[index], [&](ByteCursor& own) {
    if (entry.is_text) return type_from_text(own.terminated(), context_);
    if (entry.dialect == "vhlo") return read_vhlo_type(*this, own);
    // Shardy's ops have tokens that were not versioned, and it is the first of that dialect's types.
    if (entry.dialect == "stablehlo" && own.number() == 0) return mlir::parseType("!stablehlo.token", context_);
    if (entry.dialect != "builtin") refuse(formatted("a type of the dialect {}", quote(entry.dialect)));
    return builtin_type(own);
  });
}

mlir::Attribute BytecodeEntries::optional_attribute(ByteCursor& in) {
  const auto [index, is_present] = in.flagged();
  return is_present ? attribute_at(in, index) : mlir::Attribute{};
}

std::vector<mlir::Type> BytecodeEntries::types(ByteCursor& in) {
  return in.list([&] { return type(in); });
}

std::string_view BytecodeEntries::string(ByteCursor& in) {
  const std::string_view found = in.entry(tables_.strings, in.number(), "string");
  add_to_open({.bytes = found.size()});
  return found;
}

std::string BytecodeEntries::text_of(mlir::Attribute attribute, const ByteCursor& in) {
  if (const auto opaque = mlir::dyn_cast<mlir::OpaqueAttr>(attribute)) return opaque.getAttrData().str();
  if (const auto string = mlir::dyn_cast<mlir::StringAttr>(attribute)) return quote(string.getValue());
  if (const auto symbol = mlir::dyn_cast<mlir::FlatSymbolRefAttr>(attribute)) return "@" + quote(symbol.getValue());
  const auto array = mlir::dyn_cast<mlir::ArrayAttr>(attribute);
  if (!array) in.fail("a part of an attribute is of the wrong kind");
  const auto text_of_element = [&](mlir::Attribute element) { return text_of(element, in); };
  return "[" + separated(mapped(array.getValue().vec(), text_of_element), ", ") + "]";
}

std::string BytecodeEntries::texts(ByteCursor& in) {
  return separated(in.list([&] { return text(in); }), ", ");
}

mlir::Attribute BytecodeEntries::as_text(std::string_view dialect, const std::string& text) const {
  return mlir::OpaqueAttr::get(mlir::StringAttr::get(context_, dialect), text, mlir::NoneType::get(context_));
}

mlir::Attribute BytecodeEntries::array(ByteCursor& in) {
  return mlir::ArrayAttr::get(context_, in.list([&] { return attribute(in); }));
}

mlir::Attribute BytecodeEntries::dictionary(ByteCursor& in) {
  std::vector<mlir::NamedAttribute> members = in.list([&] {
    const auto name = mlir::dyn_cast<mlir::StringAttr>(attribute(in));
    if (!name || name.empty()) in.fail("an attribute has no name");
    return mlir::NamedAttribute(name, attribute(in));
  });
  std::sort(members.begin(), members.end());
  if (std::ranges::adjacent_find(members, {}, &mlir::NamedAttribute::getName) != members.end())
    in.fail("two attributes have one name");
  return mlir::DictionaryAttr::getWithSorted(context_, members);
}

mlir::Attribute BytecodeEntries::integer(ByteCursor& in) {
  const mlir::Type own = type(in);
  if (!own.isIntOrIndex()) in.fail("an integer has another type");
  return mlir::IntegerAttr::get(own, read_bits(in, width_of(own)));
}

mlir::Attribute BytecodeEntries::real(ByteCursor& in) {
  auto own = mlir::dyn_cast<mlir::FloatType>(type(in));
  if (!own) in.fail("a float has another type");
  const llvm::fltSemantics& format = own.getFloatSemantics();
  return mlir::FloatAttr::get(own, llvm::APFloat(format, read_bits(in, llvm::APFloat::getSizeInBits(format))));
}

mlir::Attribute BytecodeEntries::dense(ByteCursor& in) {
  const auto own = mlir::dyn_cast<mlir::RankedTensorType>(type(in));
  const std::int64_t width = own && own.hasStaticShape() ? width_of(own.getElementType()) : 0;
  if (width == 0) in.fail("a constant is not an array of numbers");
  const std::int64_t count = TensorType(i1, own.getShape().vec()).elements();
  const std::string_view bytes = in.blob();
  if (width == 1) return dense_mask(in, own, bytes);
  if (std::ssize(bytes) != ceil_div(width, 8) && std::ssize(bytes) != ceil_div(width, 8) * count)
    in.fail("a constant's size does not fit its type");
  return mlir::DenseElementsAttr::getFromRawBuffer(own, {bytes.data(), bytes.size()});
}

mlir::Type BytecodeEntries::tensor(ByteCursor& in) {
  const Dims shape = in.signed_numbers();
  const mlir::Type element = type(in);
  const auto is_extent = [](std::int64_t extent) { return extent >= 0 || mlir::ShapedType::isDynamic(extent); };
  if (width_of(element) == 0 || !llvm::all_of(shape, is_extent)) in.fail("a tensor's type is not valid");
  return mlir::RankedTensorType::get(shape, element);
}

mlir::Type BytecodeEntries::function(ByteCursor& in) {
  const std::vector<mlir::Type> parameters = types(in);
  return mlir::FunctionType::get(context_, parameters, types(in));
}

mlir::Attribute BytecodeEntries::builtin_attribute(ByteCursor& in) {
  const std::uint64_t code = in.number();
  switch (code_of<BuiltinAttribute>(code)) {
    case BuiltinAttribute::array: return array(in);
    case BuiltinAttribute::dictionary: return dictionary(in);
    case BuiltinAttribute::string: return mlir::StringAttr::get(context_, string(in));
    case BuiltinAttribute::symbol: {
      const auto name = mlir::dyn_cast<mlir::StringAttr>(attribute(in));
      if (!name) in.fail("a symbol has no name");
      return mlir::FlatSymbolRefAttr::get(name);
    }
    case BuiltinAttribute::type: return mlir::TypeAttr::get(type(in));
    case BuiltinAttribute::unit: return mlir::UnitAttr::get(context_);
    case BuiltinAttribute::integer: return integer(in);
    case BuiltinAttribute::real: return real(in);
    case BuiltinAttribute::dense: return dense(in);
    case BuiltinAttribute::dense_array: {
      const mlir::Type element = type(in);
      const auto count = static_cast<std::int64_t>(in.count());
      const std::string_view bytes = in.blob();
      if (!element.isIntOrFloat() || std::ssize(bytes) != count * ceil_div(width_of(element), 8))
        in.fail("a list's size does not fit its type");
      if (element.isInteger(1) && bytes.find_first_not_of(std::string_view("\0\1", 2)) != std::string_view::npos)
        in.fail("a boolean is neither true nor false");
      return mlir::DenseArrayAttr::get(element, count, {bytes.data(), bytes.size()});
    }
    default: refuse(formatted("the builtin attribute with code {}", code));
  }
}

mlir::Type BytecodeEntries::builtin_type(ByteCursor& in) {
  const std::uint64_t code = in.number();
  switch (code_of<BuiltinType>(code)) {
    case BuiltinType::integer: {
      const std::uint64_t both = in.number();
      const std::uint64_t width = both >> 2;
      if (width == 0 || width > 64) throw Unsupported("integers of {} bits are not supported", width);
      const bool is_unsigned = (both & 3) == mlir::IntegerType::Unsigned;
      return mlir::IntegerType::get(context_, width,
                                    is_unsigned ? mlir::IntegerType::Unsigned : mlir::IntegerType::Signless);
    }
    case BuiltinType::index: return mlir::IndexType::get(context_);
    case BuiltinType::function: return function(in);
    case BuiltinType::bf16: return mlir::BFloat16Type::get(context_);
    case BuiltinType::f16: return mlir::Float16Type::get(context_);
    case BuiltinType::f32: return mlir::Float32Type::get(context_);
    case BuiltinType::f64: return mlir::Float64Type::get(context_);
    case BuiltinType::f8E5M2: return mlir::Float8E5M2Type::get(context_);
    case BuiltinType::f8E4M3FN: return mlir::Float8E4M3FNType::get(context_);
    case BuiltinType::complex: return mlir::ComplexType::get(type(in));
    case BuiltinType::none: return mlir::NoneType::get(context_);
    case BuiltinType::tensor: return tensor(in);
    case BuiltinType::tuple: return mlir::TupleType::get(context_, types(in));
    default: refuse(formatted("the builtin type with code {}", code));
  }
}

/// A stack of calls may be long, so this follows only the way to its innermost frame.
mlir::Location BytecodeEntries::read_location(ByteCursor in, std::uint64_t index) {
  mlir::StringAttr name;
  mlir::Location place = mlir::UnknownLoc::get(context_);
  for (std::int64_t steps = 0; steps < limits::nesting; ++steps, index = in.number()) {
    const BytecodeTables::Entry& entry = in.entry(tables_.attributes, index, "location");
    if (entry.is_text || entry.dialect != "builtin") break;
    in = entry.bytes;
    using enum BuiltinAttribute;
    const auto code = code_of<BuiltinAttribute>(in.number());
    if (code == file_place || code == file_range) {
      const auto file = mlir::dyn_cast<mlir::StringAttr>(attribute(in));
      const std::uint64_t numbers = code == file_range ? in.number() : 2;
      const std::uint64_t line = numbers > 0 ? in.number() : 0;
      if (file) place = mlir::FileLineColLoc::get(file, line, numbers > 1 ? in.number() : 0);
      break;
    }
    if (code == named) {
      const auto own = mlir::dyn_cast<mlir::StringAttr>(attribute(in));
      if (!name) name = own;
    } else if (code != call_site && ((code != fused && code != fused_with_metadata) || in.number() == 0)) {
      break;
    }
  }
  return name ? mlir::NameLoc::get(name, place) : place;
}

mlir::Location BytecodeEntries::location(ByteCursor& in) {
  const std::uint64_t index = in.number();
  mlir::LocationAttr& known = in.entry(locations_, index, "location");
  if (!known) known = read_location(in, index);
  return known;
}

}  // namespace tessera::detail
