// The numbers of the fields are those in XLA's compile_options.proto and xla_data.proto.

#include "pjrt/build_options.hpp"

#include <protozero/pbf_reader.hpp>

namespace tessera::pjrt {
namespace {

using protozero::pbf_reader;
using protozero::tag_and_type;
using enum protozero::pbf_wire_type;

constexpr std::uint32_t message_field(std::uint32_t number) { return tag_and_type(number, length_delimited); }
constexpr std::uint32_t number_field(std::uint32_t number) { return tag_and_type(number, varint); }

std::string read_override_value(pbf_reader in) {
  enum : std::uint32_t {
    text = message_field(1),
    flag = number_field(2),
    integer = number_field(3),
    real = tag_and_type(4U, fixed64)
  };
  while (in.next()) {
    switch (in.tag_and_type()) {
      case text: return in.get_string();
      case flag: return fmt::to_string(in.get_bool());
      case integer: return fmt::to_string(in.get_int64());
      case real: return fmt::to_string(in.get_double());
      default: in.skip();
    }
  }
  return {};
}

void read_override(pbf_reader in, Settings& overrides) {
  enum : std::uint32_t { key_field = message_field(1), value_field = message_field(2) };
  std::string key;
  std::string value;
  while (in.next()) {
    switch (in.tag_and_type()) {
      case key_field: key = in.get_string(); break;
      case value_field: value = read_override_value(in.get_message()); break;
      default: in.skip();
    }
  }
  overrides[key] = value;
}

Dims read_assignment(pbf_reader in) {
  constexpr std::uint32_t each_partition = 3;
  constexpr std::uint32_t devices_of_replicas = 1;
  Dims devices;
  while (in.next(each_partition, length_delimited)) {
    for (pbf_reader partition = in.get_message(); partition.next(devices_of_replicas, length_delimited);) {
      for (const std::int64_t device : partition.get_packed_int64()) devices.push_back(device);
    }
  }
  return devices;
}

void read_flags(pbf_reader& in, std::vector<bool>& flags) {
  for (const auto flag : in.get_packed_bool()) flags.push_back(flag != 0);
}

void read_build_options(pbf_reader in, BuildOptions& options) {
  enum : std::uint32_t {
    replicas = number_field(4),
    partitions = number_field(5),
    assignment = message_field(9),
    to_results = message_field(12),
    to_parameters = message_field(18),
  };
  while (in.next()) {
    switch (in.tag_and_type()) {
      case replicas: options.replicas = in.get_int64(); break;
      case partitions: options.partitions = in.get_int64(); break;
      case assignment: options.devices = read_assignment(in.get_message()); break;
      case to_results: read_flags(in, options.may_shard_results); break;
      case to_parameters: read_flags(in, options.may_shard_parameters); break;
      default: in.skip();
    }
  }
}

}  // namespace

BuildOptions::BuildOptions(std::string_view message) {
  enum : std::uint32_t { build_options = message_field(3), each_override = message_field(7) };
  try {
    for (pbf_reader in(message.data(), message.size()); in.next();) {
      switch (in.tag_and_type()) {
        case build_options: read_build_options(in.get_message(), *this); break;
        case each_override: read_override(in.get_message(), overrides); break;
        default: in.skip();
      }
    }
  } catch (const protozero::exception& error) {
    throw ProgramError("the compile options are corrupt: {}", error.what());
  }
}

}  // namespace tessera::pjrt
