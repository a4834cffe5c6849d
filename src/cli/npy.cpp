#include "cli/npy.hpp"

namespace tessera::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::string read_string(detail::Scanner& in) {
  const char quote = in.peek();
  if (quote != '\'' && quote != '"') in.fail("expected a string; structured arrays are not supported");
  in.take(1);
  std::string text;
  for (char c = in.take(1)[0]; c != quote; c = in.take(1)[0]) text += c;
  return text;
}

}  // namespace

HostArray parse_npy(Contents file) {
  std::string_view& bytes = file.bytes;
  if (!bytes.starts_with(magic) || bytes.size() < 12) throw ProgramError("it is not a .npy file");
  const int version = static_cast<unsigned char>(bytes[magic.size()]);
  if (version < 1 || version > 3) throw Unsupported(".npy version {} is not 1, 2 or 3", version);
  const std::size_t start = version == 1 ? 10 : 12;
  const std::size_t length = detail::load_bits(version == 1 ? u16 : u32, &bytes[8]);
  if (bytes.size() - start < length) throw ProgramError("it is cut short in its header");

  std::string code;
  bool column_major = false;
  std::optional<Dims> shape;
  detail::Scanner in(bytes.substr(start, length), "the header");
  in.each("{", "}", [&] {
    const std::string key = read_string(in);
    in.expect(":");
    if (key == "descr") code = read_string(in);
    else if (key == "fortran_order") column_major = in.word() == "True";
    else if (key == "shape") shape = in.numbers("(", ")");
    else in.fail("unknown key");
  });
  const auto codes = detail::mapped(detail::all_types, &detail::TypeTraits::numpy_code);
  const std::int64_t which = code.size() < 2 ? -1 : detail::index_of(codes, code.substr(1));
  if (!shape || which < 0)
    throw Unsupported("it has no shape, or its element type '{}' is not a number or bool that Tessera has", code);
  const TensorType type(detail::all_types.at(which).dtype, *shape);
  bytes.remove_prefix(start + length);
  if (std::ssize(bytes) != type.bytes())
    throw ProgramError("{} needs {} bytes of data, but it has {}", type, type.bytes(), bytes.size());
  const std::int64_t size = detail::element_bytes(real_type(type.dtype()));
  if (code[0] == '>') {
    std::string swapped(bytes);
    for (auto element = swapped.begin(); element != swapped.end(); element += size)
      std::reverse(element, element + size);
    file = Contents::of(std::move(swapped));
  }
  return {type,
          (column_major ? Layout::column_major(type.rank()) : Layout::row_major(type.rank())).strides(type.shape()),
          std::move(file)};
}

TensorType saved_type(const TensorType& type) { return type.with_dtype(detail::unpacked_type(type.dtype())); }

HostArray read_as(HostArray array, DType wanted) {
  const DType found = array.type.dtype();
  const bool is_untyped = found == f8E4M3FN;
  if (is_untyped && wanted == f8E5M2) array.type = array.type.with_dtype(wanted);
  if (!detail::is_packed(wanted) || (!is_untyped && found != detail::unpacked_type(wanted))) return array;
  std::string bytes(array.data.bytes);
  for (char& byte : bytes) {
    const auto bits = static_cast<std::uint8_t>(byte);
    const detail::Bits low = bits & detail::all_ones(wanted);
    byte = static_cast<char>(is_signed(wanted) ? detail::sign_extended(wanted, low) : low);
    if (static_cast<std::uint8_t>(byte) != bits && (!is_untyped || bits != low))
      throw ProgramError("{} is not a value of {}", is_signed(found) ? +static_cast<std::int8_t>(bits) : +bits,
                         to_string(wanted));
  }
  return {saved_type(array.type.with_dtype(wanted)), array.strides, Contents::of(std::move(bytes))};
}

std::string npy_header(const TensorType& type) {
  const char order = bit_width(type.dtype()) <= 8 || type.dtype() == bf16 ? '|' : '<';
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", order,
                                 detail::traits_of(type.dtype()).numpy_code, fmt::join(type.shape(), ", "),
                                 type.rank() == 1 ? "," : "");
  text.resize(detail::round_up(std::ssize(text) + 11, 64) - 11, ' ');
  const std::size_t length = text.size() + 1;
  return std::string(magic) + '\1' + '\0' + static_cast<char>(length % 256) + static_cast<char>(length / 256) + text +
         '\n';
}

}  // namespace tessera::cli
