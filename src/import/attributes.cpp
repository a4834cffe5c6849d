#include "import/attributes.hpp"

#include <mlir/IR/BuiltinTypes.h>
#include <mlir/IR/DialectResourceBlobManager.h>

#include "import/syntax.hpp"

namespace tessera::detail {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.'; }

DType element_type(mlir::Type type) {
  if (type.isF16() || type.isBF16() || type.isF32() || type.isF64())
    return type.isF16() ? f16 : type.isBF16() ? bf16 : type.isF32() ? f32 : f64;
  if (type.isInteger(1)) return i1;
  for (const int bits : {4, 8, 16, 32, 64}) {
    if (type.isInteger(bits)) return type.isUnsignedInteger() ? unsigned_of_width(bits) : signed_of_width(bits);
  }
  if (mlir::isa<mlir::Float8E4M3FNType>(type)) return f8E4M3FN;
  if (mlir::isa<mlir::Float8E5M2Type>(type)) return f8E5M2;
  const auto complex = mlir::dyn_cast<mlir::ComplexType>(type);
  if (complex && (complex.getElementType().isF32() || complex.getElementType().isF64()))
    return complex_type(element_type(complex.getElementType()));
  const char* advice = complex || type.isIntOrFloat() ? "convert to one that docs/ops.md lists"
                                                      : "for quantized data, use integers and multiply by the scale";
  throw Unsupported("the element type {} is not supported; {}", printed(type), advice);
}

std::vector<Layout> read_orders(mlir::Attribute list) {
  if (mlir::isa<mlir::ArrayAttr>(list)) {
    std::vector<Layout> orders;
    for (const mlir::Attribute element : elements_of(list)) orders = joined(std::move(orders), read_orders(element));
    return orders;
  }
  const auto order = mlir::dyn_cast<mlir::DenseIntElementsAttr>(list);
  require(order && order.size() <= limits::rank, "a layout must be a list of dimensions");
  Dims dims;
  for (const llvm::APInt& dim : order) dims.push_back(static_cast<int64_t>(dim.getLimitedValue(limits::rank)));
  return {Layout(dims)};
}

}  // namespace

Attributes::Attributes(mlir::Operation* op) {
  if (const auto header = op->getAttrOfType<mlir::StringAttr>(header_attribute)) text_ = header.str() + " ";
  header_size_ = text_.size();
  add(op->getPropertiesAsAttribute());
  add(op->getRawDictionaryAttrs());
}

Attributes::Attributes(mlir::DictionaryAttr dictionary) { add(dictionary); }

void Attributes::add(mlir::Attribute dictionary) {
  if (const auto entries = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(dictionary)) {
    for (const mlir::NamedAttribute entry : entries) add(entry.getName().str(), entry.getValue());
  }
}

void Attributes::add(const std::string& key, mlir::Attribute value) {
  constexpr int64_t longest_list = 2 * limits::devices;
  raw_.emplace(key, value);
  std::string text;
  if (const auto opaque = mlir::dyn_cast<mlir::OpaqueAttr>(value)) {
    text = opaque.getAttrData();
  } else if (const auto integer = mlir::dyn_cast<mlir::IntegerAttr>(value);
             integer && integer.getValue().getBitWidth() <= 64) {
    text = fmt::to_string(mlir::isa<mlir::BoolAttr>(value) ? static_cast<int64_t>(integer.getValue().getZExtValue())
                                                           : integer.getValue().getSExtValue());
  } else if (const auto real = mlir::dyn_cast<mlir::FloatAttr>(value)) {
    text = fmt::to_string(real.getValueAsDouble());
  } else if (const auto array = mlir::dyn_cast<mlir::DenseI64ArrayAttr>(value)) {
    text = list(array.asArrayRef().vec());
  } else if (const auto flags = mlir::dyn_cast<mlir::DenseBoolArrayAttr>(value)) {
    text = list(Dims(flags.asArrayRef().begin(), flags.asArrayRef().end()));
  } else if (const auto table = mlir::dyn_cast<mlir::DenseIntElementsAttr>(value);
             table && key != "value" && table.size() <= longest_list) {
    Dims entries;
    for (const llvm::APInt& entry : table) entries.push_back(entry.sextOrTrunc(64).getSExtValue());
    text = list(entries);
  } else if (mlir::isa<mlir::UnitAttr>(value)) {
    text = "1";
  } else {
    if (key == "mhlo.frontend_attributes") add(value);
    return;
  }
  text_ += formatted("; {} = {} ", key, text);
}

std::size_t Attributes::find(std::string_view word, std::size_t from) const {
  for (std::size_t at = text_.find(word, from); at != std::string::npos; at = text_.find(word, at + 1)) {
    if ((at == 0 || !is_word_character(text_[at - 1])) && !is_word_character(text_[at + word.size()])) return at;
  }
  return std::string::npos;
}

std::optional<Scanner> Attributes::after(Keys keys) const {
  for (const std::string_view key : keys) {
    for (std::size_t at = find(key, 0); at != std::string::npos; at = find(key, at + 1)) {
      const std::string_view rest = std::string_view(text_).substr(at + key.size());
      Scanner in(rest.substr(0, rest.find("; ")), key);
      if (in.accept("=")) return in;
    }
  }
  return std::nullopt;
}

Scanner Attributes::required(Keys keys) const {
  std::optional<Scanner> in = after(keys);
  if (!in) throw ProgramError("the attribute '{}' is missing", *keys.begin());
  return *in;
}

mlir::Attribute Attributes::raw(const std::string& key) const {
  const auto found = raw_.find(key);
  return found == raw_.end() ? mlir::Attribute{} : found->second;
}

std::optional<std::string> Attributes::string(const std::string& key) const {
  if (const auto symbol = mlir::dyn_cast_if_present<mlir::SymbolRefAttr>(raw(key)))
    return symbol.getLeafReference().str();
  const auto text = mlir::dyn_cast_if_present<mlir::StringAttr>(raw(key));
  return text ? std::optional(text.str()) : std::nullopt;
}

Dims Attributes::integers(Scanner& in) {
  Dims values;
  in.each("[", "]", [&] {
    if (in.peek() == '[') values = joined(std::move(values), integers(in));
    else values.push_back(in.accept("true") ? 1 : in.accept("false") ? 0 : in.number());
  });
  return values;
}

Dims Attributes::integers(Keys keys) const {
  std::optional<Scanner> in = after(keys);
  return in ? integers(*in) : Dims{};
}

TensorType tensor_type(mlir::Type type) {
  const auto tensor = mlir::dyn_cast<mlir::TensorType>(type);
  if (!tensor) throw Unsupported("expected a tensor, not {}", printed(type));
  if (!tensor.hasStaticShape())
    throw Unsupported("{} has a dynamic shape; export the program with static shapes, once for each size",
                      printed(type));
  return {element_type(tensor.getElementType()), tensor.getShape().vec()};
}

bool is_token(mlir::Type type) {
  const auto opaque = mlir::dyn_cast<mlir::OpaqueType>(type);
  return opaque && opaque.getTypeData() == "token";
}

Leaves leaves_of(mlir::TypeRange types) {
  Leaves leaves;
  for (const mlir::Type type : types) {
    if (const auto tuple = mlir::dyn_cast<mlir::TupleType>(type))
      leaves = joined(std::move(leaves), leaves_of(tuple.getTypes()));
    else leaves.push_back(type);
  }
  return leaves;
}

Types flat_types(mlir::TypeRange types) {
  Types flat;
  for (const mlir::Type leaf : leaves_of(types)) {
    if (!is_token(leaf)) flat.push_back(tensor_type(leaf));
  }
  return flat;
}

FlatRanges::FlatRanges(mlir::TypeRange types, int64_t first) : types_(types), starts_{first} {
  for (const mlir::Type type : types) {
    const auto tuple = mlir::dyn_cast<mlir::TupleType>(type);
    const FlatRanges& inner = elements_.emplace_back(tuple ? tuple.getTypes() : mlir::TypeRange{}, starts_.back());
    const bool is_array = !tuple && !is_token(type);
    starts_.push_back(inner.starts_.back() + (is_array ? 1 : 0));
  }
}

Interval FlatRanges::of(const Dims& path) const {
  Interval range{starts_.front(), starts_.back()};
  const FlatRanges* level = this;
  for (const int64_t& index : path) {
    require(index >= 0 && index < std::ssize(level->elements_), "there is no operand, result or element {}",
            list(path));
    const mlir::Type type = level->types_[index];
    require(mlir::isa<mlir::TupleType>(type) || &index == &path.back(), "{} is no tuple, so it has no element {}",
            printed(type), list(path));
    range = {level->starts_[index], level->starts_[index + 1]};
    level = &level->elements_[index];
  }
  return range;
}

Interval FlatRanges::of_result(const Dims& path) const {
  const bool is_one_tuple = types_.size() == 1 && mlir::isa<mlir::TupleType>(types_[0]);
  return of(is_one_tuple ? joined({0}, path) : path);
}

llvm::ArrayRef<mlir::Attribute> elements_of(mlir::Attribute list) {
  const auto array = mlir::dyn_cast_if_present<mlir::ArrayAttr>(list);
  return array ? array.getValue() : llvm::ArrayRef<mlir::Attribute>{};
}

std::map<int64_t, Layout> layouts_of(mlir::Attribute list, mlir::TypeRange types) {
  if (!list) return {};
  const std::vector<Layout> orders = read_orders(list);
  const Leaves leaves = leaves_of(types);
  require(orders.size() == leaves.size(), "{} layouts are given for {} values", orders.size(), leaves.size());
  std::map<int64_t, Layout> found;
  for (const Layout& order : for_arrays(orders, leaves)) found.emplace(found.size(), order);
  return found;
}

Constant constant_of(mlir::Attribute attribute) {
  if (const auto resource = mlir::dyn_cast_if_present<mlir::DenseResourceElementsAttr>(attribute)) {
    const mlir::AsmResourceBlob* blob = resource.getRawHandle().getBlob();
    require(blob != nullptr,
            "the constant's data was left out when the program was printed; print it with large constants kept");
    return {tensor_type(resource.getType()),
            std::make_shared<const std::string>(blob->getData().data(), blob->getData().size())};
  }
  const auto dense = mlir::dyn_cast_if_present<mlir::DenseIntOrFPElementsAttr>(attribute);
  require(static_cast<bool>(dense), "constant needs a value of the form dense<...>");
  TensorType type = tensor_type(dense.getType());
  if (dense.isSplat()) type = type.dtype();
  std::string bytes;
  if (type.dtype() == i1) std::copy_n(dense.value_begin<bool>(), type.elements(), std::back_inserter(bytes));
  else bytes.assign(dense.getRawData().data(), dense.getRawData().size());
  if (is_packed(type.dtype())) bytes = packed_bytes(bytes);
  return {type, std::make_shared<const std::string>(std::move(bytes))};
}

}  // namespace tessera::detail
