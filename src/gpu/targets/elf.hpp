#pragma once

#include <llvm/Object/ELF.h>

#include <map>

#include <tessera/core/error.hpp>

namespace tessera::detail {

/// A 64-bit object that a tool has just written.
using Elf = llvm::object::ELF64LEFile;

inline void check_read(llvm::Error error) {
  if (error) throw InternalError("cannot read the linked kernels: {}", llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> read) {
  check_read(read.takeError());
  return std::move(*read);
}

/// By their names.
inline std::map<std::string, const Elf::Elf_Shdr*> sections_of(const Elf& object) {
  std::map<std::string, const Elf::Elf_Shdr*> sections;
  for (const Elf::Elf_Shdr& section : checked(object.sections()))
    sections.emplace(checked(object.getSectionName(section)), &section);
  return sections;
}

}  // namespace tessera::detail
