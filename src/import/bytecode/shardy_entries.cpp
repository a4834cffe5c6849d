// Shardy's attributes, from their codes to their text.

#include <tessera/core/text.hpp>

#include "import/bytecode/entries.hpp"

namespace tessera::detail {
namespace {

enum Code : std::uint8_t {
  manual_axes = 0,
  mesh_axis = 1,
  mesh = 2,
  sub_axis = 3,
  axis = 4,
  dimension = 5,
  sharding = 6,
  shardings = 7,
  dimension_factors = 8,
  rule = 10,
  axis_list = 11,
  all_to_all_moves = 14,
  unreduced_sharding = 15,
  unreduced_shardings = 16,
  sharding_with_reduction = 17,
};

std::string read_dimension(BytecodeEntries& entries, ByteCursor& in) {
  std::string axes = entries.texts(in);
  if (in.byte() == 0) axes += axes.empty() ? "?" : ", ?";
  const auto [priority, has_priority] = in.flagged();
  return "{" + axes + "}" + (has_priority ? formatted("p{}", priority) : "");
}

std::string read_sharding(BytecodeEntries& entries, ByteCursor& in, std::uint64_t code) {
  constexpr std::array<std::string_view, 3> reductions{"", "max", "min"};
  std::string text = "sharding<" + entries.text(in);
  text += ", [" + entries.texts(in) + "]";
  if (const std::string axes = entries.texts(in); !axes.empty()) text += ", replicated={" + axes + "}";
  if (code == sharding) return text + ">";
  const std::string axes = entries.texts(in);
  const std::int64_t reduction = code == sharding_with_reduction ? in.signed_number() : 0;
  return text + formatted(", unreduced={}{{{}}}>", in.entry(reductions, reduction, "reduction"), axes);
}

}  // namespace

std::string read_shardy_attribute(BytecodeEntries& entries, ByteCursor& in) {
  const std::uint64_t code = in.number();
  // Tessera has its own rules, and plans each collective from the shardings before and after it.
  if ((code >= dimension_factors && code <= rule) || (code >= axis_list && code <= all_to_all_moves)) return "unused";
  switch (code) {
    case manual_axes: return "manual_axes{" + entries.texts(in) + "}";
    case mesh_axis: {
      const std::string name = quote(entries.string(in));
      return formatted("{}={}", name, in.signed_number());
    }
    case mesh: {
      const std::string axes = entries.texts(in);
      const Dims devices = in.signed_numbers();
      return formatted("mesh<[{}]{}>", axes, devices.empty() ? "" : ", device_ids=" + list(devices));
    }
    case sub_axis: {
      const std::int64_t before = in.signed_number();
      return formatted(":({}){}", before, in.signed_number());
    }
    case axis: {
      const std::string name = quote(entries.string(in));
      const mlir::Attribute part = entries.optional_attribute(in);
      return part ? name + BytecodeEntries::text_of(part, in) : name;
    }
    case dimension: return read_dimension(entries, in);
    case sharding:
    case unreduced_sharding:
    case sharding_with_reduction: return read_sharding(entries, in, code);
    case shardings:
    case unreduced_shardings: return "sharding_per_value<[" + entries.texts(in) + "]>";
    default: entries.refuse(formatted("the attribute of Shardy with code {}", code));
  }
}

}  // namespace tessera::detail
