// The sections of a file, as "MLIR Bytecode Format" in MLIR's documentation lays them out.

#include "import/bytecode/tables.hpp"

#include <tessera/core/text.hpp>

namespace tessera::detail {
namespace {

enum Section : std::uint8_t { strings = 0, dialects = 1, entries = 2, entry_sizes = 3, ops = 4, properties = 8 };
constexpr std::uint8_t aligned_bit = 0x80;

using Names = std::vector<std::string_view>;

/// The lengths come in reverse, and each counts a closing zero.
Names read_strings(ByteCursor in) {
  const std::vector<std::uint64_t> lengths = in.list([&] { return in.number(); });
  Names found;
  for (auto length = lengths.rbegin(); length != lengths.rend(); ++length) {
    if (*length == 0) in.fail("a string has no end");
    found.push_back(in.part(*length).rest().substr(0, *length - 1));
  }
  return found;
}

Names read_dialects(ByteCursor& in, const BytecodeTables& tables) {
  return in.list([&] {
    const auto [name, has_version] =
        tables.version >= with_dialect_versions ? in.flagged() : ByteCursor::Flagged{in.number()};
    if (has_version) read_section(in);
    return in.entry(tables.strings, name, "string");
  });
}

/// Calls `read_one` for each member of the groups, by dialect, that fill the rest of `in`.
template <class Read>
void read_groups(ByteCursor& in, const Names& dialects, const Read& read_one) {
  while (!in.at_end()) {
    const std::string_view dialect = in.entry(dialects, in.number(), "dialect");
    for (std::uint64_t left = in.count(); left > 0; --left) read_one(dialect);
  }
}

void read_op_names(ByteCursor in, const Names& dialects, BytecodeTables& tables) {
  if (tables.version >= with_optional_places) in.number();  // How many there are.
  read_groups(in, dialects, [&](std::string_view dialect) {
    const std::uint64_t name = tables.version >= with_properties ? in.flagged().value : in.number();
    tables.op_names.push_back({dialect, in.entry(tables.strings, name, "string")});
  });
}

void read_entries(ByteCursor sizes, ByteCursor data, const Names& dialects, BytecodeTables& tables) {
  const std::uint64_t attribute_count = sizes.count();
  sizes.count();  // The others are types.
  read_groups(sizes, dialects, [&](std::string_view dialect) {
    const auto [size, is_encoded] = sizes.flagged();
    auto& table = tables.attributes.size() < attribute_count ? tables.attributes : tables.types;
    table.push_back({dialect, data.part(size), !is_encoded});
  });
}

}  // namespace

ByteCursor read_section(ByteCursor& in) {
  const bool is_aligned = (in.byte() & aligned_bit) != 0;
  const std::uint64_t length = in.number();
  const std::uint64_t alignment = is_aligned ? in.number() : 1;
  if (!std::has_single_bit(alignment)) in.fail("an alignment is not a power of two");
  in.part(-in.offset() & (alignment - 1));
  return in.part(length);
}

BytecodeTables::BytecodeTables(std::string_view file) : file_bytes(file.size()) {
  ByteCursor in(file);
  in.part(bytecode_magic.size());
  version = in.number();
  producer = in.terminated();
  if (version > newest_bytecode)
    throw Unsupported("version {} of MLIR's bytecode, written by {}, is not supported; the newest is {}", version,
                      quote(producer), +newest_bytecode);

  std::map<int, ByteCursor> sections;
  while (!in.at_end()) {
    const int kind = static_cast<std::uint8_t>(in.rest()[0]) & ~aligned_bit;
    if (!sections.emplace(kind, read_section(in)).second) in.fail("a section comes twice");
  }
  const auto section = [&](Section kind) {
    if (!sections.contains(kind)) in.fail(formatted("section {} is missing", +kind));
    return sections.at(kind);
  };
  strings = read_strings(section(Section::strings));
  ByteCursor names = section(dialects);
  const Names dialect_names = read_dialects(names, *this);
  read_op_names(names, dialect_names, *this);
  read_entries(section(entry_sizes), section(entries), dialect_names, *this);
  if (version >= with_properties) {
    ByteCursor each = section(Section::properties);
    properties = each.list([&] { return each.part(each.number()); });
  }
  ops = section(Section::ops);
}

}  // namespace tessera::detail
