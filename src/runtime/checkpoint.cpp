// Reading safetensors files.

#include <nlohmann/json.hpp>

#include <set>

#include <tessera/runtime/checkpoint.hpp>

#include "runtime/safetensors.hpp"
#include "support/files.hpp"

namespace tessera {
namespace detail {
namespace {

using nlohmann::json;
namespace files = std::filesystem;

constexpr std::string_view index_ending = ".safetensors.index.json";

struct Entry {
  std::string file;
  std::string type_name;
  std::optional<TensorType> type;  ///< Unless Tessera lacks it.
  std::string_view bytes;
};
using Entries = std::map<std::string, Entry, std::less<>>;

/// Runs `read`, and names the `place` in whatever is refused.
template <class Read>
auto reading(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const json::exception& error) {
    throw ProgramError("{}: {}", place, error.what());
  } catch (const Error& error) {
    throw ProgramError("{}: {}", place, error.what());
  }
}

json parse_object(std::string_view text) {
  constexpr int deepest = 16;
  json parsed = json::parse(text, [](int depth, json::parse_event_t /*event*/, json& /*parsed*/) {
    require(depth <= deepest, "its JSON is nested too deeply");
    return true;
  });
  require(parsed.is_object(), "its JSON is no object");
  return parsed;
}

Dims counts_of(const json& list, std::string_view what) {
  const auto is_count = [](const json& number) {
    return number.is_number_unsigned() && number.get<std::uint64_t>() <= INT64_MAX;
  };
  require(list.is_array() && std::all_of(list.begin(), list.end(), is_count), "its {} must be whole numbers from 0 up",
          what);
  return list.get<Dims>();
}

Entry entry_of(const json& described, const std::string& file, std::string_view data) {
  const Dims offsets = counts_of(described.at("data_offsets"), "data_offsets");
  require(offsets.size() == 2 && offsets[0] <= offsets[1], "its data_offsets must be a start and an end");
  require(offsets[1] <= std::ssize(data), "the file is cut short: it has {} bytes of data, and this ends at {}",
          data.size(), offsets[1]);
  Entry entry{
      .file = file, .type_name = described.at("dtype"), .bytes = data.substr(offsets[0], offsets[1] - offsets[0])};
  const Dims shape = counts_of(described.at("shape"), "shape");
  const int64_t code = index_of(safetensors::type_names, entry.type_name);
  if (code < 0 || entry.type_name.empty()) return entry;
  const TensorType& type = entry.type.emplace(static_cast<DType>(code), shape);
  require(type.bytes() == std::ssize(entry.bytes), "{} takes {} bytes, but its data_offsets span {}", type,
          type.bytes(), entry.bytes.size());
  return entry;
}

/// The arrays must fill the data, one after another.
void check_cover(const Entries& entries, std::string_view data) {
  std::multimap<std::pair<const char*, std::size_t>, std::string_view> by_place;
  for (const auto& [name, entry] : entries) by_place.emplace(std::pair(entry.bytes.data(), entry.bytes.size()), name);
  const char* end = data.data();
  for (const auto& [place, name] : by_place) {
    require(place.first == end, "'{}' {} the array before it", name, place.first < end ? "overlaps" : "is apart from");
    end += place.second;
  }
  require(end == data.end(), "it has {} bytes after its last array", data.end() - end);
}

std::pair<json, std::string_view> header_and_data(std::string_view bytes) {
  require(!bytes.starts_with("version https://git-lfs"), "it is only a pointer of Git LFS; run 'git lfs pull'");
  require(!bytes.starts_with("PK\3\4"), "it is a ZIP archive, as PyTorch's own files are, and not safetensors");
  std::uint64_t length = 0;
  require(bytes.size() > sizeof length, "it is cut short: it has only {} bytes", bytes.size());
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  require(bytes.starts_with('{') && length <= safetensors::longest_header, "it is not a safetensors file");
  require(length <= bytes.size(), "it is cut short within its header of {} bytes", length);
  return {parse_object(bytes.substr(0, length)), bytes.substr(length)};
}

/// Hugging Face's names come first. Otherwise there must be one index, or with none one file.
std::string file_in(const files::path& folder) {
  std::error_code error;
  std::set<std::string> names;
  for (files::directory_iterator at(folder, error); !error && at != files::directory_iterator(); at.increment(error)) {
    if (const std::string name = at->path().filename(); !name.starts_with('.')) names.insert(name);
  }
  if (error) throw DeviceError("cannot read {}: {}", folder.string(), error.message());
  for (const char* usual : {safetensors::usual_name, "model.safetensors.index.json"}) {
    if (names.contains(usual)) return folder / usual;
  }
  for (const std::string_view ending : {index_ending, std::string_view(".safetensors")}) {
    std::set<std::string> found = names;
    std::erase_if(found, [&](const std::string& name) { return !name.ends_with(ending); });
    require(found.size() <= 1, "{} has several checkpoints or lacks their index; name one of {}", folder.string(),
            separated(std::vector(found.begin(), found.end()), ", "));
    if (!found.empty()) return folder / *found.begin();
  }
  throw ProgramError("{} has no safetensors file", folder.string());
}

}  // namespace
}  // namespace detail

struct Checkpoint::Contents {
  std::string path;
  std::vector<std::shared_ptr<const void>> mappings;
  detail::Entries entries;
  std::map<std::string, std::string> metadata;

  detail::Entries map_file(const std::string& file) {
    const std::string_view bytes = detail::open_to_read(file).view(mappings.emplace_back());
    return detail::reading(file, [&] {
      const std::pair parts = detail::header_and_data(bytes);
      detail::Entries found;
      for (const auto& item : parts.first.items()) {
        detail::reading(fmt::format("'{}'", item.key()), [&] {
          if (item.key() != detail::safetensors::metadata_key)
            found.emplace(item.key(), detail::entry_of(item.value(), file, parts.second));
          else if (!item.value().is_null()) metadata.merge(item.value().get<std::map<std::string, std::string>>());
        });
      }
      detail::check_cover(found, parts.second);
      return found;
    });
  }

  void map_index(const std::string& index) {
    const std::string text = detail::read_file(index);
    const auto homes = detail::reading(index, [&] {
      const nlohmann::json all = detail::parse_object(detail::without_mark(text, "the index"));
      return all.at("weight_map").get<std::map<std::string, std::string>>();
    });
    std::map<std::string, detail::Entries> by_file;
    for (const auto& [name, home] : homes) {
      const std::filesystem::path relative = std::filesystem::path(home).lexically_normal();
      detail::require(relative.is_relative() && !relative.empty() && *relative.begin() != "..",
                      "{}: '{}' is in '{}', which is not in the folder of the index", index, name, home);
      if (!by_file.contains(home)) by_file[home] = map_file(std::filesystem::path(index).parent_path() / relative);
      detail::require(by_file[home].contains(name), "{}: '{}' is not in {}, where it should be", index, name, home);
      entries.insert(by_file[home].extract(name));
    }
  }
};

Checkpoint Checkpoint::open(const std::string& path) {
  std::error_code ignored;
  const std::string file = std::filesystem::is_directory(path, ignored) ? detail::file_in(path) : path;
  const auto contents = std::make_shared<Contents>();
  contents->path = file;
  if (file.ends_with(".json")) contents->map_index(file);
  else contents->entries = contents->map_file(file);
  return Checkpoint(contents);
}

std::vector<std::string> Checkpoint::names() const {
  return detail::mapped(contents_->entries, &detail::Entries::value_type::first);
}

bool Checkpoint::contains(std::string_view name) const { return contents_->entries.contains(name); }

HostView Checkpoint::at(std::string_view name) const {
  const auto found = contents_->entries.find(name);
  detail::require(found != contents_->entries.end(), "{} has no array '{}'", contents_->path, name);
  const detail::Entry& entry = found->second;
  if (!entry.type)
    throw Unsupported("{}: '{}' has the element type {}, which Tessera lacks", entry.file, name, entry.type_name);
  return {std::span(entry.bytes).data(), *entry.type};
}

const std::map<std::string, std::string>& Checkpoint::metadata() const { return contents_->metadata; }

}  // namespace tessera
