#pragma once

#include <elf.h>

#include <cstring>
#include <map>

#include <tessera/core/error.hpp>

namespace tessera::detail {

template <class T>
T read_at(std::string_view bytes, std::size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) throw InternalError("an object file is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

/// The sections of a 64-bit object that a linker has just written.
class Elf {
public:
  explicit Elf(std::string_view bytes) : bytes_(bytes) {
    const auto header = read_at<Elf64_Ehdr>(bytes, 0);
    const auto section = [&](std::size_t n) {
      return read_at<Elf64_Shdr>(bytes, header.e_shoff + n * sizeof(Elf64_Shdr));
    };
    for (std::size_t n = 0; n < header.e_shnum; ++n)
      sections_.emplace(text_at(section(header.e_shstrndx).sh_offset + section(n).sh_name), section(n));
  }

  /// Both are empty for a section that is not there.
  std::size_t size(const std::string& section) const {
    return sections_.contains(section) ? sections_.at(section).sh_size : 0;
  }
  std::string_view contents(const std::string& section) const {
    return size(section) == 0 ? std::string_view{} : bytes_.substr(sections_.at(section).sh_offset, size(section));
  }

  std::string symbol(std::size_t number) const {
    return text_at(sections_.at(".strtab").sh_offset +
                   read_at<Elf64_Sym>(contents(".symtab"), number * sizeof(Elf64_Sym)).st_name);
  }

private:
  std::string text_at(std::size_t offset) const {
    return std::string(bytes_.substr(offset, bytes_.find('\0', offset) - offset));
  }

  std::string_view bytes_;
  std::map<std::string, Elf64_Shdr> sections_;
};

}  // namespace tessera::detail
