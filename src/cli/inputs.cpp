#include "cli/inputs.hpp"

#include <strings.h>
#include <sys/stat.h>
#include <zip.h>

#include "support/files.hpp"

namespace tessera::cli {
namespace {

/// An input, and the number of the port that it is for if its file or its name says so.
struct Claim {
  Input input;
  std::optional<std::int64_t> port;
};

std::string stamp_of(const std::string& path, std::string_view member) {
  struct stat file{};
  if (::stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  return fmt::format("{} {} {}.{} {}", file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec, member);
}

Input whole_file(const std::string& path) {
  const auto read = [path] {
    Contents contents;
    contents.bytes = detail::open_to_read(path).view(contents.owner);
    return contents;
  };
  return {path, read, stamp_of(path, "")};
}

Contents read_member(zip_t* archive, zip_uint64_t number) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, number, 0), zip_fclose);
  std::string bytes;
  std::string block(1 << 16, '\0');
  zip_int64_t count = -1;
  while (file && (count = zip_fread(file.get(), block.data(), block.size())) > 0) bytes.append(block, 0, count);
  if (count < 0) throw ProgramError("it is damaged or encrypted");
  return Contents::of(std::move(bytes));
}

/// `stem` and a number is that port. `arr_N` counts from `first`, the number of inputs in the files before.
std::optional<std::int64_t> port_named(std::string_view member, const std::vector<NamedSpec>& ports,
                                       std::string_view stem, std::int64_t first) {
  constexpr std::string_view extension = ".npy";
  constexpr std::string_view numbered = "arr_";
  if (member.ends_with(extension)) member.remove_suffix(extension.size());
  const auto port = std::find_if(ports.begin(), ports.end(), [&](const NamedSpec& any) { return any.name == member; });
  if (port != ports.end()) return port - ports.begin();
  const bool is_of_port = member.starts_with(stem);
  if (!is_of_port && !member.starts_with(numbered)) return std::nullopt;
  member.remove_prefix(is_of_port ? stem.size() : numbered.size());
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(member.begin(), member.end(), number);
  if (error != std::errc{} || end != member.end()) return std::nullopt;
  return is_of_port ? number : first + number;
}

/// If no member of a `.npz` has a name that counts, they are in the order in which they were saved.
std::vector<Claim> members_of(const std::string& path, const std::vector<NamedSpec>& ports, std::string_view stem,
                              std::int64_t first) {
  const std::shared_ptr<zip_t> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr),
                                       [](zip_t* open) { zip_discard(open); });
  if (!archive) throw ProgramError("{}: it does not exist or is not a .npz file", path);
  std::vector<Claim> members;
  for (zip_uint64_t n = 0; static_cast<zip_int64_t>(n) < zip_get_num_entries(archive.get(), 0); ++n) {
    const char* known = zip_get_name(archive.get(), n, 0);
    const std::string name = known != nullptr ? known : "";
    const auto read = [archive, n] { return read_member(archive.get(), n); };
    members.push_back(
        {{fmt::format("{}:{}", path, name), read, stamp_of(path, name)}, port_named(name, ports, stem, first)});
  }
  if (std::none_of(members.begin(), members.end(), [](const Claim& member) { return member.port.has_value(); })) {
    for (Claim& member : members) member.port = first++;
  }
  return members;
}

/// One input with no claim may take the port that is left.
std::vector<Input> settle(const std::vector<Claim>& claims, const std::vector<NamedSpec>& ports,
                          std::string_view role) {
  std::vector<Input> inputs(ports.size());
  std::vector<const Input*> unplaced;
  for (const auto& [input, port] : claims) {
    if (!port) {
      unplaced.push_back(&input);
      continue;
    }
    if (*port >= std::ssize(ports))
      throw ProgramError("{}: its name makes it {} {}, but the last is {}", input.name, role, *port, ports.size() - 1);
    if (inputs[*port].read)
      throw ProgramError("{} and {} are both for {} {}", inputs[*port].name, input.name, role, *port);
    inputs[*port] = input;
  }
  if (unplaced.size() > 1)
    throw ProgramError(
        "{} and {}: their order is ambiguous beside arrays that go by name; call each arr_N, or one of: {}",
        unplaced[0]->name, unplaced[1]->name, fmt::join(detail::mapped(ports, &NamedSpec::name), ", "));
  for (Input& input : inputs) {
    if (!input.read) input = *unplaced.at(0);
  }
  return inputs;
}

}  // namespace

HostArray Input::array() const {
  try {
    return parse_npy(read());
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    throw ProgramError("{}: {}", name, error.what());
  }
}

bool has_extension(const std::string& path, std::string_view extension) {
  return ::strcasecmp(std::filesystem::path(path).extension().c_str(), std::string(extension).c_str()) == 0;
}

std::vector<Input> find_inputs(const std::vector<std::string>& paths, const std::vector<NamedSpec>& ports,
                               std::string_view role) {
  const std::string_view stem = role == "argument" ? "parameter" : role;
  std::vector<Claim> claims;
  for (const std::string& path : paths) {
    const std::int64_t first = std::ssize(claims);
    if (has_extension(path, ".npz")) claims = detail::joined(std::move(claims), members_of(path, ports, stem, first));
    else claims.push_back({whole_file(path), first});
  }
  if (claims.size() != ports.size())
    throw UsageError("the program has {0} {1}{2}, but the files given for {3} hold {4}{5}", ports.size(), role,
                     ports.size() == 1 ? "" : "s", ports.size() == 1 ? "it" : "them", claims.size(),
                     role == "argument" ? "; pass --input for each, or --random-inputs" : "");
  return settle(claims, ports, role);
}

}  // namespace tessera::cli
