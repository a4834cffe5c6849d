#include "compiler/build_id.hpp"
#include "compiler/pipeline.hpp"
#include "support/digest.hpp"
#include "support/pending_file.hpp"

namespace tessera::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view extension = ".tessera-cache";

/// Another build may compile the same program to other code, so it has entries of its own.
fs::path entry_of(const std::string& folder, const std::string& fingerprint) {
  return fs::path(folder) / (digest(fingerprint + build_id()) + std::string(extension));
}

/// Another process may remove any entry at any time, so every failure here is ignored.
void trim(const std::string& folder, int64_t most_bytes) {
  std::error_code ignored;
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator(); entry.increment(ignored)) {
    const std::uintmax_t size = entry->file_size(ignored);
    if (!ignored && entry->path().extension() == extension)
      entries.emplace_back(entry->last_write_time(ignored), size, entry->path());
  }
  std::sort(entries.begin(), entries.end(), std::greater{});
  for (const auto& [time, size, path] : entries) {
    most_bytes -= static_cast<int64_t>(size);
    if (most_bytes < 0) fs::remove(path, ignored);
  }
}

}  // namespace

std::optional<Executable> find_cached(const std::string& folder, const std::string& fingerprint) {
  const fs::path entry = entry_of(folder, fingerprint);
  try {
    Executable found = Executable::load(entry);
    std::error_code ignored;
    fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
    return found.fingerprint() == fingerprint ? std::optional(std::move(found)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void store_cached(const std::string& folder, const Executable& executable, int64_t most_bytes) {
  try {
    make_folder(folder);
    write_file(entry_of(folder, executable.fingerprint()), executable.serialize(), Readers::owner);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // A cache that is full or missing must not fail the compilation.
  }
  trim(folder, most_bytes);
}

}  // namespace tessera::detail
