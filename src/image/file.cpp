// A saved executable is one line, `tessera-executable FORMAT LENGTH CHECKSUM`, and then a body of that format.

#include "image/formats.hpp"
#include "support/digest.hpp"
#include "support/pending_file.hpp"

namespace tessera {
namespace {

using detail::SharedBytes;

constexpr std::string_view magic = "tessera-executable ";
constexpr std::int64_t newest_format = 2;
/// Spaces make the line this long, which aligns the body.
constexpr std::size_t header_bytes = 2 * detail::buffer_alignment;
/// A smaller file is copied, which takes no time and leaves it free to change.
constexpr std::size_t least_mapped_bytes = 1 << 20;

std::size_t length_of(std::span<const std::string_view> pieces) {
  std::size_t length = 0;
  for (const std::string_view piece : pieces) length += piece.size();
  return length;
}

/// Calls `write` with the pieces of the file.
void write_pieces(const detail::Image& image, const std::function<void(std::span<const std::string_view>)>& write) {
  require_unchanged_file(image);
  const detail::Body2 body = detail::write_format2(image);
  const std::vector<std::string_view> pieces = detail::joined<std::string_view>({body.table}, body.data);
  std::string header = detail::formatted("{}{} {} {}", magic, newest_format, length_of(pieces), detail::digest(pieces));
  header.resize(header_bytes, ' ');
  header.back() = '\n';
  write(detail::joined<std::string_view>({header}, pieces));
}

/// The bytes themselves if something keeps them and they are aligned as a buffer, or else such a copy.
SharedBytes aligned(const SharedBytes& given) {
  static constexpr std::align_val_t alignment{detail::buffer_alignment};
  if (given.owner && reinterpret_cast<std::uintptr_t>(given.bytes.data()) % detail::buffer_alignment == 0) return given;
  const std::shared_ptr<void> copy(::operator new(given.bytes.size(), alignment),
                                   [](void* block) { ::operator delete(block, alignment); });
  char* start = static_cast<char*>(copy.get());
  std::copy(given.bytes.begin(), given.bytes.end(), start);
  return {copy, {start, given.bytes.size()}};
}

detail::Image read_image(const SharedBytes& file) {
  if (!Executable::is_serialized(file.bytes)) throw ProgramError("this is not a Tessera executable");
  const std::size_t newline = file.bytes.find('\n');
  if (newline == std::string_view::npos) throw ProgramError("the executable is cut short");
  detail::Scanner header(file.bytes.substr(magic.size(), newline - magic.size()), "the executable's header");
  const std::int64_t format = header.number();
  if (format < 1 || format > newest_format)
    throw ProgramError("the executable has format {}, but this Tessera reads formats 1 to {}; use a newer one", format,
                       newest_format);

  const auto length = header.number<std::size_t>();
  const std::string_view body = file.bytes.substr(newline + 1);
  if (body.size() < length)
    throw ProgramError("the executable is cut short: it has {} of {} bytes", body.size(), length);
  if (body.size() > length || header.word() != detail::digest(body))
    throw ProgramError("the executable is corrupt: its checksum does not match");

  detail::Image image = format == 1 ? detail::read_format1(body) : detail::read_format2(aligned({file.owner, body}));
  validate(image);
  return image;
}

}  // namespace

bool Executable::is_serialized(std::string_view bytes) { return bytes.starts_with(magic); }

std::string Executable::serialize() const {
  std::string bytes;
  write_pieces(*image_, [&](std::span<const std::string_view> pieces) {
    bytes.reserve(length_of(pieces));
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

Executable Executable::deserialize(std::string_view bytes) {
  return Executable(std::make_shared<const detail::Image>(read_image({nullptr, bytes})));
}

void Executable::save(const std::string& path) const {
  const detail::PendingFile file(path);
  write_pieces(*image_, [&](std::span<const std::string_view> pieces) { file.write(pieces); });
  file.commit();
}

Executable Executable::load(const std::string& path) {
  SharedBytes file;
  file.bytes = detail::open_to_read(path).view(file.owner);
  try {
    if (file.bytes.size() < least_mapped_bytes) return deserialize(file.bytes);
    const auto image = std::make_shared<detail::Image>(read_image(file));
    const std::string_view header = file.bytes.substr(0, header_bytes);
    const bool holds_constants = file.owner.use_count() > 1;
    if (holds_constants) image->file = {path, {file.owner, header}, std::string(header)};
    return Executable(image);
  } catch (const ProgramError& error) {
    throw ProgramError("{}: {}", path, error.what());
  }
}

}  // namespace tessera
