// The tiles that users ask for, and those that each processor has by default.

#include "gpu/tile_options.hpp"

namespace tessera {
namespace {

struct Field {
  std::string_view name;
  int64_t GpuTiles::* member;
  int64_t least;
  int64_t most;
  bool is_power_of_two = true;
};

constexpr std::array fields{Field{"rows", &GpuTiles::rows, 16, 256}, Field{"columns", &GpuTiles::columns, 16, 256},
                            Field{"depth", &GpuTiles::depth, 16, 256}, Field{"stages", &GpuTiles::stages, 1, 8, false},
                            Field{"warps", &GpuTiles::warps, 1, 16}};

void check(const GpuTiles& tiles) {
  for (const Field& field : fields) {
    const int64_t value = tiles.*field.member;
    const bool is_valid = value >= field.least && value <= field.most &&
                          (!field.is_power_of_two || value == detail::next_power_of_two(value));
    detail::require(value == 0 || is_valid, "a GPU's tiles cannot have {}:{}; it must be {} from {} to {}", field.name,
                    value, field.is_power_of_two ? "a power of two" : "a number", field.least, field.most);
  }
}

struct Defaults {
  std::string_view processor;
  std::string_view product;
  std::string_view attention;
  std::string_view gradient;
};

// The GPU bundle prints the row for the GPU that it runs on. Only that of sm_90 has been measured, on an H100.
constexpr std::array defaults{
    Defaults{"sm_80", "rows:128,columns:128,depth:64,stages:3,warps:8", "rows:128,columns:64,stages:2,warps:8",
             "rows:64,columns:64,stages:2,warps:4"},
    Defaults{"sm_90", "rows:128,columns:256,depth:64,stages:4,warps:8", "rows:128,columns:128,stages:3,warps:8",
             "rows:64,columns:64,stages:2,warps:4"},
    Defaults{"gfx942", "rows:128,columns:128,depth:64,stages:2,warps:4", "rows:64,columns:32,stages:2,warps:4",
             "rows:64,columns:16,stages:2,warps:4"},
};

}  // namespace

GpuTiles GpuTiles::parse(std::string_view text) {
  GpuTiles tiles;
  detail::Scanner in(text, "a GPU's tiles");
  for (bool goes_on = !text.empty(); goes_on; goes_on = in.accept(",")) {
    const auto number =
        detail::parse_enum<std::size_t>(in.word(), detail::mapped(fields, &Field::name), "size of tiles");
    in.expect(":");
    tiles.*fields.at(number).member = in.number<int64_t>();
  }
  in.expect_end();
  check(tiles);
  return tiles;
}

std::string GpuTiles::to_string() const {
  std::vector<std::string> parts;
  for (const Field& field : fields) {
    if (this->*field.member != 0) parts.push_back(fmt::format("{}:{}", field.name, this->*field.member));
  }
  return detail::separated(parts, ",");
}

GpuTiles detail::completed(GpuTiles given, const GpuTiles& usual) {
  check(given);
  for (const Field& field : fields) {
    if (given.*field.member == 0) given.*field.member = usual.*field.member;
  }
  return given;
}

void detail::set_default_tiles(ProcessorTraits& traits, std::string_view processor) {
  const Defaults& row = *std::ranges::find(defaults, processor, &Defaults::processor);
  traits.product_tiles = GpuTiles::parse(row.product);
  traits.attention_tiles = GpuTiles::parse(row.attention);
  traits.gradient_tiles = GpuTiles::parse(row.gradient);
}

}  // namespace tessera
