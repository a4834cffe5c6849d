#pragma once

#include "import/bytecode/cursor.hpp"

namespace tessera::detail {

inline constexpr std::string_view bytecode_magic = "ML\xEFR";

/// The versions of MLIR's bytecode, by what each brought.
enum BytecodeVersion : std::uint8_t {
  with_dialect_versions = 1,
  with_region_sections = 2,
  with_use_orders = 3,
  with_optional_places = 4,
  with_properties = 5,
  newest_bytecode = 6,
};

/// What the ops of a file refer to by number. Attributes and types are still encoded.
struct BytecodeTables {
  struct OpName {
    std::string_view dialect;
    std::string_view name;
  };
  struct Entry {
    std::string_view dialect;
    ByteCursor bytes;
    bool is_text = false;
  };

  /// Throws Unsupported for a version that is too new.
  explicit BytecodeTables(std::string_view file);

  std::uint64_t version = 0;
  std::string_view producer;  ///< Such as `StableHLO_v1.12.0`.
  std::size_t file_bytes = 0;
  std::vector<std::string_view> strings;
  std::vector<OpName> op_names;
  std::vector<Entry> attributes;
  std::vector<Entry> types;
  std::vector<ByteCursor> properties;
  ByteCursor ops;
};

/// The contents of the section at `in`, whatever its kind.
ByteCursor read_section(ByteCursor& in);

}  // namespace tessera::detail
