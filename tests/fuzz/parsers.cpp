// libFuzzer's entry. `--parser=NAME` chooses the parser. Whatever one accepts must print, and read back the same.

#include <tessera/tessera.hpp>

#include "cli/npy.hpp"
#include "support/digest.hpp"

namespace {

using namespace tessera;

/// Nothing if `parse` refuses the input as it should.
template <class Parse>
auto attempt(const Parse& parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const ProgramError&) {
    return std::nullopt;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

template <class T>
void read_back(std::string_view text) {
  const std::optional<T> value = attempt([&] { return T::parse(text); });
  if (value && T::parse(value->to_string()).to_string() != value->to_string())
    throw InternalError("{} changes when it is read back", *value);
}

void program(std::string_view text) {
  if (const auto computation = attempt([&] { return import_stablehlo(text); }))
    import_stablehlo(computation->to_string());
}

void sharding(std::string_view text) {
  read_back<ArraySpec>(text);
  read_back<ShardingConstraint>(text);
  read_back<Mesh>(text);
  read_back<TensorType>(text);
  attempt([&] { return Sharding::parse(text, Mesh{{"x", 4}, {"y", 2}}); });
}

void npy(std::string_view bytes) {
  const auto array = attempt([&] { return cli::parse_npy({bytes, nullptr}); });
  if (array) Client::host().put(array->view(), {array->type, {}});
}

void topology(std::string_view text) {
  read_back<Topology>(text);
  read_back<CostModel>(text);
  if (const auto found = attempt([&] { return topology_from_json(text); })) topology_from_json(to_json(*found));
}

/// The input is also tried as the body of a file with the right checksum.
void executable(std::string_view bytes) {
  attempt([&] { return Executable::deserialize(bytes); });
  for (const int format : {1, 2}) {
    const std::string file =
        fmt::format("tessera-executable {} {} {}\n{}", format, bytes.size(), detail::digest(bytes), bytes);
    if (const auto found = attempt([&] { return Executable::deserialize(file); }))
      Executable::deserialize(found->serialize()).to_string();
  }
}

void (*chosen)(std::string_view) = program;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::map<std::string, decltype(chosen)> parsers{{"program", program},   {"bytecode", program},
                                                        {"sharding", sharding}, {"npy", npy},
                                                        {"topology", topology}, {"executable", executable}};
  for (const std::string argument : std::span(*argv, *argc)) {
    if (argument.starts_with("--parser=")) chosen = parsers.at(argument.substr(argument.find('=') + 1));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) { return chosen({data, size}), 0; }
