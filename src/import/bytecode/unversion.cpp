// VHLO flattens structured attributes, and has a value for each one that StableHLO would leave out.

#include "import/bytecode/unversion.hpp"

#include "import/attributes.hpp"

namespace tessera::detail {
namespace {

bool stands_for_absent(const mlir::NamedAttribute& attribute) {
  const mlir::Attribute value = attribute.getValue();
  if (const auto type = mlir::dyn_cast<mlir::TypeAttr>(value)) return mlir::isa<mlir::NoneType>(type.getValue());
  if (const auto array = mlir::dyn_cast<mlir::ArrayAttr>(value)) return array.empty();
  const auto flag = mlir::dyn_cast<mlir::BoolAttr>(value);
  return attribute.getName() == "use_global_device_ids" && flag && !flag.getValue();
}

/// Such as `[b, 0, 1, f]`, in which the dimensions that the two `keys` give have the two `letters`.
std::string roles_of(const Attributes& given, std::string_view array, const std::array<std::string_view, 2>& keys,
                     std::string_view letters) {
  Dims dims = given.integers({formatted("{}_spatial_dimensions", array)});
  std::vector<std::string> names = mapped(sequence(std::ssize(dims)), [](int64_t n) { return fmt::to_string(n); });
  for (const int n : {0, 1}) {
    dims.push_back(given.integer({formatted("{}_{}_dimension", array, keys[n])}));
    names.emplace_back(1, letters[n]);
  }
  require(are_distinct_dims(dims, std::ssize(dims)), "the dimensions of a convolution's {} are {}", array, list(dims));
  std::vector<std::string> roles(dims.size());
  for (std::size_t n = 0; n < dims.size(); ++n) roles[dims[n]] = names[n];
  return "[" + separated(roles, ", ") + "]";
}

std::string convolution_roles(const Attributes& given) {
  return formatted("{}x{}->{}", roles_of(given, "input", {"batch", "feature"}, "bf"),
                   roles_of(given, "kernel", {"output_feature", "input_feature"}, "oi"),
                   roles_of(given, "output", {"batch", "feature"}, "bf"));
}

}  // namespace

std::string unversion(std::string_view op, mlir::NamedAttrList& attributes, const BytecodeEntries& entries) {
  op = op.substr(0, op.rfind("_v"));
  for (const mlir::NamedAttribute& attribute : attributes.getAttrs().vec()) {
    const auto type = mlir::dyn_cast<mlir::TypeAttr>(attribute.getValue());
    if (stands_for_absent(attribute)) attributes.erase(attribute.getName());
    else if (type && op == "dot_general")
      attributes.set(attribute.getName(), entries.as_text("stablehlo", printed(type.getValue())));
  }
  if (op == "convolution" || op == "dynamic_conv") {
    const Attributes given(attributes.getDictionary(entries.context()));
    attributes.set("dimension_numbers", entries.as_text("stablehlo", convolution_roles(given)));
  }
  if (op == "call") {
    const auto callee = mlir::dyn_cast_if_present<mlir::StringAttr>(attributes.get("callee"));
    require(static_cast<bool>(callee), "a call has no callee");
    attributes.set("callee", mlir::FlatSymbolRefAttr::get(callee));
  }
  if (op == "func") {
    const auto type = mlir::dyn_cast_if_present<mlir::TypeAttr>(attributes.get("function_type"));
    require(type && mlir::isa<mlir::FunctionType>(type.getValue()), "a function has no type");
  }
  return formatted("{}.{}", op == "func" || op == "call" ? "func" : "stablehlo", op);
}

}  // namespace tessera::detail
