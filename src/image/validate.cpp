// The checksum catches accidents. This keeps a file that is wrong in some other way from crashing what describes it.

#include "image/formats.hpp"

namespace tessera::detail {
namespace {

void expect(bool holds, std::string_view what) {
  if (!holds) refuse_corrupt(what);
}

bool is_index(int64_t number, const auto& list) { return number >= 0 && number < std::ssize(list); }

void validate_call(const KernelCall& call, const Script& script) {
  expect(is_index(call.kernel, script.kernels), "kernel number");
  const std::map<std::string, int64_t>& properties = script.kernels[call.kernel].properties;
  const auto arguments = properties.find("arguments");
  expect(arguments != properties.end() && arguments->second == std::ssize(call.buffers), "number of arguments");
  expect(call.accesses.size() == call.buffers.size(), "number of arguments");
  expect(!properties.contains("grid_rows") || properties.at("grid_rows") > 0, "grid");
}

void validate_library_call(const LibraryCall& call, const Script& script) {
  if (call.epilogue) validate_call(*call.epilogue, script);
  const MatrixProduct& product = call.product;
  for (const MatrixProduct::Matrix* matrix : {&product.a, &product.b, &product.c})
    expect(!matrix->starts.empty() && matrix->starts.size() == product.c.starts.size(), "starts of a matrix");
}

void validate_step(const Step& step, int64_t number, const Script& script) {
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    validate_call(launch->call, script);
    if (launch->library) validate_library_call(*launch->library, script);
  }
  for_each_buffer(
      step, [&](int64_t buffer, Access /*access*/) { expect(is_index(buffer, script.buffers), "buffer number"); });
  for (const int64_t earlier : step.waits) expect(earlier >= 0 && earlier < number, "step to wait for");
}

bool is_in_range(const Buffer& buffer, const Script& script, const Image& image) {
  switch (buffer.kind) {
    case Buffer::Kind::argument: return is_index(buffer.index, image.parameters);
    case Buffer::Kind::result: return is_index(buffer.index, image.results);
    case Buffer::Kind::constant:
      return is_index(buffer.index, script.constants) &&
             buffer.bytes == std::ssize(script.constants[buffer.index].bytes);
    default:
      const int64_t arena = script.arena_bytes[static_cast<std::size_t>(buffer.memory)];
      return buffer.index >= 0 && buffer.index <= arena && buffer.bytes <= arena - buffer.index;
  }
}

void validate_script(const Script& script, const Image& image) {
  expect(!script.blocks.empty() && script.arena_bytes.size() == memory_kind_names.size(), "script");
  for (const Buffer& buffer : script.buffers) expect(buffer.bytes >= 0 && is_in_range(buffer, script, image), "buffer");
  // The blocks are a tree, in which each comes after the one that runs it.
  Dims depths(script.blocks.size());
  for (int64_t block = 0; block < std::ssize(script.blocks); ++block) {
    for (int64_t number = 0; const Step& step : script.blocks[block]) {
      validate_step(step, number++, script);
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
  const Assignment& assignment = image.assignment;
  const int64_t members = std::ssize(assignment.devices);
  expect(members > 0 && assignment.replicas > 0 && members % assignment.replicas == 0 &&
             members / assignment.replicas == std::ssize(assignment.partitions),
         "list of devices");
  const Mesh all({{"devices", members}}, assignment.devices);
  for (const NamedSpec& port : joined(image.parameters, image.results)) {
    expect(!port.aliases || is_index(*port.aliases, image.results), "alias");
    for (const int64_t device : port.spec.sharding().mesh().devices()) expect(all.position(device).has_value(), "mesh");
  }
  if (image.script) validate_script(*image.script, image);
}

}  // namespace tessera::detail
