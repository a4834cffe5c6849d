// The checksum catches accidents. This keeps a file that is wrong in some other way from crashing what describes it.

#include "runtime/image.hpp"

namespace tessera::detail {
namespace {

void expect(bool holds, std::string_view what) {
  if (!holds) throw ProgramError("the executable is corrupt: it has a wrong {}", what);
}

bool is_index(int64_t number, const auto& list) { return number >= 0 && number < std::ssize(list); }

void validate_launch(const Launch& launch, const Script& script) {
  expect(is_index(launch.kernel, script.kernels), "kernel number");
  const std::map<std::string, int64_t>& properties = script.kernels[launch.kernel].properties;
  const auto arguments = properties.find("arguments");
  expect(arguments != properties.end() && arguments->second >= 0 && arguments->second <= std::ssize(launch.buffers),
         "number of arguments");
  expect(!properties.contains("grid_rows") || properties.at("grid_rows") > 0, "grid");
}

void validate_script(const Script& script, const Image& image) {
  expect(!script.blocks.empty() && script.arena_bytes.size() == memory_kind_names.size(), "script");
  for (const Buffer& buffer : script.buffers) {
    const auto memory = static_cast<int64_t>(buffer.memory);
    expect(buffer.bytes >= 0 && buffer.index >= 0 && is_index(memory, script.arena_bytes), "buffer");
    expect(buffer.kind == Buffer::Kind::argument   ? is_index(buffer.index, image.parameters)
           : buffer.kind == Buffer::Kind::result   ? is_index(buffer.index, image.results)
           : buffer.kind == Buffer::Kind::constant ? is_index(buffer.index, script.constants)
                                                   : buffer.index <= script.arena_bytes[memory] &&
                                                         buffer.bytes <= script.arena_bytes[memory] - buffer.index,
           "buffer");
  }
  // The blocks are a tree, in which each comes after the one that runs it.
  Dims depths(script.blocks.size());
  for (int64_t block = 0; block < std::ssize(script.blocks); ++block) {
    for (const Step& step : script.blocks[block]) {
      for_each_buffer(
          step, [&](int64_t buffer, bool /*writes*/) { expect(is_index(buffer, script.buffers), "buffer number"); });
      if (const auto* launch = std::get_if<Launch>(&step.action)) validate_launch(*launch, script);
      for (const int64_t inner : blocks_of(step)) {
        expect(inner > block && is_index(inner, depths) && depths[inner] == 0 && depths[block] < limits::nesting,
               "block number");
        depths[inner] = depths[block] + 1;
      }
    }
  }
}

}  // namespace

void validate(const Image& image) {
  const Crew& crew = image.crew;
  const int64_t members = std::ssize(crew.devices);
  expect(members > 0 && crew.replicas > 0 && members % crew.replicas == 0 &&
             members / crew.replicas == std::ssize(crew.partitions),
         "list of devices");
  const Mesh all({{"devices", members}}, crew.devices);
  for (const NamedSpec& port : joined(image.parameters, image.results)) {
    expect(!port.aliases || is_index(*port.aliases, image.results), "alias");
    for (const int64_t device : port.spec.sharding().mesh().devices()) expect(all.position(device).has_value(), "mesh");
  }
  if (image.script) validate_script(*image.script, image);
}

}  // namespace tessera::detail
