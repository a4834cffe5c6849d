// The attributes and types of VHLO, the versioned form of StableHLO. Their codes are only ever added to.

#include <mlir/AsmParser/AsmParser.h>

#include <tessera/core/text.hpp>

#include "import/bytecode/entries.hpp"

namespace tessera::detail {
namespace {

enum AttributeCode : std::uint8_t {
  array = 1,
  boolean = 2,
  dictionary = 6,
  real = 8,
  integer = 9,
  alias = 10,
  string = 14,
  dense = 15,
  type = 17,
  accuracy = 20,
  sub_axis = 21,
  axis_reference = 22,
  groups_along_axes = 23,
  mesh_axis = 24,
  mesh = 25,
};

enum TypeCode : std::uint8_t {
  complex = 1,
  function = 8,
  tensor = 20,
  bounded_tensor = 21,
  tuple = 23,
  quantized = 24,
  unranked_tensor = 25,
  quantized_by_axis = 30,
  future = 42,
};

struct Enumeration {
  std::string_view name;
  std::vector<std::string_view> values;
};

const std::map<std::uint64_t, Enumeration>& enumerations() {
  static const std::map<std::uint64_t, Enumeration> all{
      {3, {"comparison_direction", {"EQ", "NE", "GE", "GT", "LE", "LT"}}},
      {4, {"comparison_type", {"NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"}}},
      {5, {"api_version", {"0", "1", "2", "3", "4"}}},
      {7, {"fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"}}},
      {11, {"precision", {"DEFAULT", "HIGH", "HIGHEST"}}},
      {12, {"rng_algorithm", {"DEFAULT", "THREE_FRY", "PHILOX"}}},
      {13, {"rng_distribution", {"", "UNIFORM", "NORMAL"}}},
      {16, {"transpose", {"TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}}},
      {19, {"result_accuracy_mode", {"DEFAULT", "HIGHEST", "TOLERANCE"}}},
  };
  return all;
}

/// By code; empty for those that have parts.
// clang-format off
constexpr std::array<std::string_view, 41> plain_types{
    "i1", "", "bf16", "f16", "f32", "f64", "f8E4M3FN", "f8E5M2", "", "index",
    "i4", "i8", "i16", "i32", "i64", "ui4", "ui8", "ui16", "ui32", "ui64",
    "", "", "!stablehlo.token", "", "", "", "", "f8E4M3FNUZ", "f8E5M2FNUZ", "f8E4M3B11FNUZ",
    "", "i2", "ui2", "none", "tf32", "f8E4M3", "f8E3M4", "f4E2M1FN", "f6E2M3FN", "f6E3M2FN",
    "f8E8M0FNU"};
// clang-format on

std::string read_alias(ByteCursor& in) {
  const Dims results = in.signed_numbers();
  const std::int64_t operand = in.signed_number();
  return formatted("output_operand_alias<output_tuple_indices = {}, operand_index = {}, operand_tuple_indices = {}>",
                   list(results), operand, list(in.signed_numbers()));
}

std::string read_accuracy(BytecodeEntries& entries, ByteCursor& in) {
  const auto absolute = std::bit_cast<double>(in.signed_number());
  const auto relative = std::bit_cast<double>(in.signed_number());
  const std::int64_t ulps = in.signed_number();
  return formatted("result_accuracy<atol = {}, rtol = {}, ulps = {}, mode = {}>", absolute, relative, ulps,
                   entries.text(in));
}

std::string read_mesh(BytecodeEntries& entries, ByteCursor& in) {
  std::string text = "#stablehlo.mesh<axes = " + entries.text(in);
  if (const auto devices = mlir::dyn_cast_if_present<mlir::DenseIntElementsAttr>(entries.optional_attribute(in))) {
    if (devices.size() > limits::devices) in.fail("a mesh has too many devices");
    Dims numbers;
    for (const llvm::APInt& number : devices) numbers.push_back(number.getSExtValue());
    text += formatted(", device_ids = dense<{}> : tensor<{}xi64>", list(numbers), numbers.size());
  }
  return text + ">";
}

std::string read_text(BytecodeEntries& entries, ByteCursor& in, std::uint64_t code) {
  if (const auto found = enumerations().find(code); found != enumerations().end()) {
    const auto& [name, values] = found->second;
    const std::uint64_t value = in.number();
    if (value >= values.size()) entries.refuse(formatted("the {} with code {}", name, value));
    return formatted("{} {}", name, values[value]);
  }
  switch (code) {
    case alias: return read_alias(in);
    case accuracy: return read_accuracy(entries, in);
    case mesh: return read_mesh(entries, in);
    case sub_axis: {
      const std::int64_t before = in.signed_number();
      return formatted("sub_axis_info = ({}){}", before, in.signed_number());
    }
    case axis_reference: {
      const std::string name = entries.text(in);
      return formatted("#stablehlo.axis_ref<name = {}{}>", name, in.number() != 0 ? ", " + entries.text(in) : "");
    }
    case groups_along_axes: {
      const std::string over = entries.text(in);
      return formatted("replica_group_mesh_axes<mesh = {}{}, axes = {}>", over.starts_with('"') ? "@" : "", over,
                       entries.text(in));
    }
    case mesh_axis: {
      const std::string name = entries.text(in);
      return formatted("#stablehlo.mesh_axis<name = {}, size = {}>", name, in.signed_number());
    }
    default: entries.refuse(formatted("the attribute of VHLO with code {}", code));
  }
}

}  // namespace

mlir::Attribute read_vhlo_attribute(BytecodeEntries& entries, ByteCursor& in) {
  switch (const std::uint64_t code = in.number()) {
    case array: return entries.array(in);
    case boolean: return mlir::BoolAttr::get(entries.context(), in.number() != 0);
    case dictionary: return entries.dictionary(in);
    case real: return entries.real(in);
    case integer: return entries.integer(in);
    case string: return mlir::StringAttr::get(entries.context(), entries.string(in));
    case dense: return entries.dense(in);
    case type: return mlir::TypeAttr::get(entries.type(in));
    default: return entries.as_text("stablehlo", read_text(entries, in, code));
  }
}

mlir::Type read_vhlo_type(BytecodeEntries& entries, ByteCursor& in) {
  const std::uint64_t code = in.number();
  if (code < plain_types.size() && !plain_types[code].empty())
    return mlir::parseType(plain_types[code], entries.context());
  switch (code) {
    case complex: return mlir::ComplexType::get(entries.type(in));
    case function: return entries.function(in);
    case tensor: return entries.tensor(in);
    case tuple:
    case future: return mlir::TupleType::get(entries.context(), entries.types(in));
    case bounded_tensor:
    case unranked_tensor:
      throw Unsupported("a tensor has a dynamic shape; export the program with static shapes, once for each size");
    case quantized:
    case quantized_by_axis:
      throw Unsupported("quantized types are not supported; use integers and multiply by the scale");
    default: entries.refuse(formatted("the type of VHLO with code {}", code));
  }
}

}  // namespace tessera::detail
