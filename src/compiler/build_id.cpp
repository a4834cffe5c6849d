#include "compiler/build_id.hpp"

#include <link.h>
#include <llvm-c/Core.h>

#include <cstring>
#include <span>

#include <tessera/runtime/executable.hpp>

namespace tessera::detail {
namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

struct Search {
  std::uintptr_t address = 0;
  std::string id;
};

std::string id_among(std::string_view notes, int64_t alignment) {
  while (notes.size() >= sizeof(Note)) {
    Note note{};
    std::memcpy(&note, notes.data(), sizeof note);
    const auto start = static_cast<std::size_t>(round_up(int64_t{sizeof note} + note.n_namesz, alignment));
    if (note.n_type == NT_GNU_BUILD_ID) return std::string(notes.substr(start, note.n_descsz));
    notes.remove_prefix(std::min<std::size_t>(start + round_up(note.n_descsz, alignment), notes.size()));
  }
  return {};
}

int search_object(dl_phdr_info* object, std::size_t /*size*/, void* state) {
  Search& search = *static_cast<Search*>(state);
  const std::span<const Segment> segments(object->dlpi_phdr, object->dlpi_phnum);
  const auto holds_address = [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && search.address - (object->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
  };
  if (std::none_of(segments.begin(), segments.end(), holds_address)) return 0;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    search.id += id_among({notes, segment.p_memsz}, static_cast<int64_t>(segment.p_align));
  }
  return 1;
}

template <class Function>
std::string id_of_library_with(Function* function) {
  Search search{.address = reinterpret_cast<std::uintptr_t>(function)};
  dl_iterate_phdr(search_object, &search);
  return search.id;
}

}  // namespace

std::string build_id() {
  return id_of_library_with(&search_object) + id_of_library_with(&Executable::deserialize) +
         id_of_library_with(&LLVMGetVersion);
}

}  // namespace tessera::detail
