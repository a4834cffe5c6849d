// A saved executable is one line, `tessera-executable FORMAT LENGTH CHECKSUM`, and then the encoded Image.

#include <tessera/core/codec.hpp>

#include "runtime/image.hpp"
#include "support/digest.hpp"
#include "support/pending_file.hpp"

namespace tessera {
namespace {

constexpr std::string_view magic = "tessera-executable ";
constexpr std::int64_t format_version = 1;

}  // namespace

bool Executable::is_serialized(std::string_view bytes) { return bytes.starts_with(magic); }

std::string Executable::serialize() const {
  const std::string body = detail::encoded(*image_);
  return fmt::format("{}{} {} {}\n", magic, format_version, body.size(), detail::digest(body)) + body;
}

Executable Executable::deserialize(std::string_view bytes) {
  if (!is_serialized(bytes)) throw ProgramError("this is not a Tessera executable");
  const std::size_t newline = bytes.find('\n');
  if (newline == std::string_view::npos) throw ProgramError("the executable is cut short");
  detail::Scanner header(bytes.substr(magic.size(), newline - magic.size()), "the executable's header");
  const std::int64_t version = header.number();
  if (version != format_version)
    throw ProgramError("the executable has format {}, but this Tessera reads format {}; use a newer one", version,
                       format_version);
  const auto length = header.number<std::size_t>();
  const std::string_view body = bytes.substr(newline + 1);
  if (body.size() < length)
    throw ProgramError("the executable is cut short: it has {} of {} bytes", body.size(), length);
  if (body.size() > length || header.word() != detail::digest(body))
    throw ProgramError("the executable is corrupt: its checksum does not match");
  auto image = std::make_shared<const detail::Image>(detail::decoded<detail::Image>(body));
  validate(*image);
  return Executable(std::move(image));
}

void Executable::save(const std::string& path) const { detail::write_file(path, serialize()); }

Executable Executable::load(const std::string& path) {
  const std::string bytes = detail::read_file(path);
  try {
    return deserialize(bytes);
  } catch (const ProgramError& error) {
    throw ProgramError("{}: {}", path, error.what());
  }
}

}  // namespace tessera
