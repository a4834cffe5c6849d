// The numbers of the fields are those in XLA's xla.proto, hlo.proto and xla_data.proto.

#include "pjrt/signature.hpp"

#include <protozero/pbf_writer.hpp>

#include "pjrt/types.hpp"

namespace tessera::pjrt {
namespace {

using Ports = std::vector<NamedSpec>;

/// A protocol buffer that is being written.
class Message {
public:
  Message& number(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes_).add_int64(field, value);
    return *this;
  }
  Message& numbers(std::uint32_t field, const Dims& values) {
    protozero::pbf_writer(bytes_).add_packed_int64(field, values.begin(), values.end());
    return *this;
  }
  Message& text(std::uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes_).add_string(field, value);
    return *this;
  }
  Message& message(std::uint32_t field, const Message& value) { return text(field, value.bytes_); }

  const std::string& bytes() const { return bytes_; }

private:
  std::string bytes_;
};

Message shape_of(const NamedSpec& port) {
  enum : std::uint8_t { element_type = 2, dimensions = 3, layout = 5, is_dynamic = 6 };
  enum : std::uint8_t { minor_to_major = 1, element_bits = 7 };
  const TensorType tile = port.spec.tile_type();
  Message order = Message().numbers(minor_to_major, port.spec.layout().minor_to_major());
  if (is_half_byte(element_of(tile.dtype()))) order.number(element_bits, bit_width(tile.dtype()));
  return Message()
      .number(element_type, hlo_element_of(tile.dtype()))
      .numbers(dimensions, tile.shape())
      .message(layout, order)
      .numbers(is_dynamic, Dims(tile.rank(), 0));
}

/// A tuple, unless there is just one.
Message shape_of_results(const Ports& results) {
  enum : std::uint8_t { element_type = 2, tuple_shapes = 4 };
  constexpr std::int64_t tuple_type = 13;
  if (results.size() == 1) return shape_of(results[0]);
  Message tuple = Message().number(element_type, tuple_type);
  for (const NamedSpec& result : results) tuple.message(tuple_shapes, shape_of(result));
  return tuple;
}

Message program_shape(const Executable& executable) {
  enum : std::uint8_t { parameters = 1, result = 2, parameter_names = 3 };
  Message shape = Message().message(result, shape_of_results(executable.results()));
  for (const NamedSpec& port : executable.parameters())
    shape.message(parameters, shape_of(port)).text(parameter_names, "p");
  return shape;
}

std::int64_t parts_of(const Axes& axes) { return DimSharding{axes}.parts(); }

/// The partitions in the order of the parts that `axes` give them.
Dims holders_of(const Axes& axes, const Dims& partitions) {
  std::vector<Dims> holders(parts_of(axes));
  for (std::int64_t position = 0; position < std::ssize(partitions); ++position) {
    std::int64_t part = 0;
    for (const Axis axis : axes) part = part * axis.size + axis.coordinate(position);
    holders[part].push_back(partitions[position]);
  }
  Dims order;
  for (const Dims& alike : holders) order.insert(order.end(), alike.begin(), alike.end());
  return order;
}

enum ShardingKind : std::uint8_t { replicated = 0, tuple = 2, tiled = 3, unreduced = 6 };

/// A grid of the partitions, with further dimensions for those that hold partial sums or copies.
Message sharding_of(const NamedSpec& port, const Executable& executable) {
  enum : std::uint8_t { kind = 1, grid_field = 3, devices = 4, ends_in_copies = 6, last_dims = 8 };
  const Sharding& sharding = port.spec.sharding();
  Axes axes;
  Dims grid;
  for (const DimSharding& dim : sharding.dims()) {
    axes.insert(axes.end(), dim.axes.begin(), dim.axes.end());
    grid.push_back(dim.parts());
  }
  axes.insert(axes.end(), sharding.unreduced().begin(), sharding.unreduced().end());
  if (parts_of(axes) == 1) return Message().number(kind, replicated);

  const Dims partitions = partitions_of(sharding.mesh(), executable);
  const std::int64_t copies = std::ssize(partitions) / parts_of(axes);
  const std::int64_t terms = parts_of(sharding.unreduced());
  Message message = Message().number(kind, tiled).numbers(devices, holders_of(axes, partitions));
  if (terms > 1) grid.push_back(terms);
  if (copies > 1) grid.push_back(copies);
  if (terms > 1) message.numbers(last_dims, copies > 1 ? Dims{unreduced, replicated} : Dims{unreduced});
  else if (copies > 1) message.number(ends_in_copies, 1);
  return message.numbers(grid_field, grid);
}

Message sharding_of_results(const Executable& executable) {
  enum : std::uint8_t { kind = 1, tuple_shardings = 5 };
  const Ports& results = executable.results();
  if (results.empty()) return Message().number(kind, replicated);
  if (results.size() == 1) return sharding_of(results[0], executable);
  Message all = Message().number(kind, tuple);
  for (const NamedSpec& result : results) all.message(tuple_shardings, sharding_of(result, executable));
  return all;
}

Message aliases_of(const Executable& executable) {
  enum : std::uint8_t { entries = 1 };
  enum : std::uint8_t { output_index = 1, parameter_number = 2, kind = 4 };
  constexpr std::int64_t may_alias = 1;
  Message aliases;
  for (std::int64_t n = 0; n < std::ssize(executable.parameters()); ++n) {
    const std::optional<std::int64_t> result = executable.parameters()[n].aliases;
    if (!result) continue;
    const Dims index = executable.results().size() == 1 ? Dims{} : Dims{*result};
    aliases.message(entries,
                    Message().numbers(output_index, index).number(parameter_number, n).number(kind, may_alias));
  }
  return aliases;
}

constexpr std::int64_t main_id = 1;

Message main_of(const Executable& executable) {
  enum : std::uint8_t { name = 1, instructions = 2, shape_of_main = 4, own_id = 5, root_id = 6 };
  enum : std::uint8_t {
    opcode = 2,
    shape = 3,
    parameter_number = 9,
    target = 28,
    id = 35,
    operand_ids = 36,
    config = 43
  };
  const auto instruction = [](const std::string& kind, std::int64_t number, const Message& its_shape) {
    return Message()
        .text(name, fmt::format("{}.{}", kind, number))
        .text(opcode, kind)
        .message(shape, its_shape)
        .number(id, number);
  };
  Message main = Message().text(name, "main").number(own_id, main_id).message(shape_of_main, program_shape(executable));
  Dims parameters;
  for (const NamedSpec& port : executable.parameters()) {
    const std::int64_t n = std::ssize(parameters);
    main.message(instructions, instruction("parameter", n, shape_of(port)).number(parameter_number, n));
    parameters.push_back(n);
  }
  Message call = instruction("custom-call", std::ssize(parameters), shape_of_results(executable.results()));
  const std::string description = executable.to_string();
  const std::string steps = description.substr(description.find("\nsteps:") + 1);  // The ports are in the module.
  call.text(target, "tessera_executable").numbers(operand_ids, parameters).text(config, steps);
  return main.message(instructions, call).number(root_id, std::ssize(parameters));
}

Message module_of(const Executable& executable) {
  enum : std::uint8_t {
    name = 1,
    entry_name = 2,
    computations = 3,
    shape = 4,
    entry_id = 6,
    aliases = 8,
    result_sharding = 12,
    parameter_shardings = 14,
  };
  Message module = Message().text(name, executable.name()).text(entry_name, "main").number(entry_id, main_id);
  module.message(computations, main_of(executable))
      .message(shape, program_shape(executable))
      .message(aliases, aliases_of(executable));
  if (executable.devices().size() == 1) return module;
  for (const NamedSpec& port : executable.parameters())
    module.message(parameter_shardings, sharding_of(port, executable));
  return module.message(result_sharding, sharding_of_results(executable));
}

Message configuration_of(const Executable& executable) {
  enum : std::uint8_t { layouts = 1, replicas = 4, partitions = 5 };
  return Message()
      .message(layouts, program_shape(executable))
      .number(replicas, 1)
      .number(partitions, std::ssize(executable.devices()));
}

}  // namespace

Dims partitions_of(const Mesh& mesh, const Executable& executable) {
  const Mesh all({{"partitions", std::ssize(executable.devices())}}, executable.devices());
  Dims partitions = mesh.devices();
  if (mesh.size() != all.size())
    throw Unsupported("an argument or a result of '{}' is on only {} of its {} devices", executable.name(), mesh.size(),
                      all.size());
  for (std::int64_t& device : partitions) device = all.position(device).value_or(0);
  return partitions;
}

std::string signature_of(const Executable& executable) {
  enum : std::uint8_t { module = 1, configuration = 2 };
  return Message().message(module, module_of(executable)).message(configuration, configuration_of(executable)).bytes();
}

}  // namespace tessera::pjrt
