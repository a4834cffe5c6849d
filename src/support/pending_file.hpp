#pragma once

#include <sys/stat.h>

#include <optional>
#include <random>
#include <span>

#include "support/files.hpp"

namespace tessera::detail {

/// Who may read a new file. One that replaces another keeps the permissions of that.
enum class Readers : std::uint8_t { usual, owner };

/// A file that is written beside the one that `path` names or links to, and takes its place only on `commit`.
/// A pipe or a device has no place to take, so it is written at once.
class PendingFile {
public:
  explicit PendingFile(const std::string& path, Readers readers = Readers::usual)
      : action_("write " + path), path_(path), readers_(readers) {
    if (!follow_links()) return;
    if (Status status{}; ::stat(path_.c_str(), &status) == 0) replaced_ = status;
    if (!replaced_ || S_ISREG(replaced_->st_mode))
      draft_ = fmt::format("{}.{:08x}.partial", path_.string(), std::random_device{}());
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() { ::unlink(draft_.c_str()); }

  void write(std::span<const std::string_view> pieces) const {
    const Descriptor file = create();
    for (const std::string_view piece : pieces) file.write(piece);
    finish(file);
  }

  void commit() const {
    if (!draft_.empty() && ::rename(draft_.c_str(), path_.c_str()) != 0) throw_errno(action_);
  }

  /// The two ends of `write`, for those who fill the file themselves.
  Descriptor create() const {
    const mode_t mode = replaced_ || readers_ == Readers::owner ? 0600 : 0666;
    const int number = draft_.empty() ? ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)
                                      : ::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return {number, action_};
  }
  void finish(const Descriptor& file) const {
    if (replaced_ && !draft_.empty()) take_permissions(file, *replaced_);
  }

  /// Where it is until `commit`. Empty if it has no place to take.
  const std::string& draft() const { return draft_; }
  /// Whether a file beside it has the name that the draft of another writer would have.
  bool is_other_draft(const std::string& name) const {
    const std::string own = std::filesystem::path(draft_).filename();
    const std::size_t stem = path_.filename().string().size() + 1;
    const std::size_t ending = name.find_first_not_of("0123456789abcdef", stem);
    return name != own && name.size() == own.size() && name.starts_with(own.substr(0, stem)) &&
           ending == own.rfind('.') && name.substr(ending) == own.substr(ending);
  }

private:
  using Status = struct stat;

  /// Returns false for a link to a file that is already open, such as /dev/stdout, and for a circle of links.
  bool follow_links() {
    namespace fs = std::filesystem;
    constexpr int most_links = 40;
    std::error_code ignored;
    for (int links = 0; fs::is_symlink(path_, ignored); ++links) {
      if (links == most_links || fs::canonical(path_.parent_path(), ignored).string().starts_with("/proc/"))
        return false;
      path_ = path_.parent_path() / fs::read_symlink(path_, ignored);
    }
    return true;
  }

  /// Only root can give a file away. If it cannot have the old group either, the new one gets no rights.
  static void take_permissions(const Descriptor& file, const Status& old) {
    constexpr auto same_owner = static_cast<uid_t>(-1);
    const bool has_group =
        ::fchown(file.number(), old.st_uid, old.st_gid) == 0 || ::fchown(file.number(), same_owner, old.st_gid) == 0;
    ::fchmod(file.number(), old.st_mode & (S_IRWXU | S_IRWXO | (has_group ? S_IRWXG : 0)));
  }

  std::string action_;
  std::filesystem::path path_;
  Readers readers_;
  std::optional<Status> replaced_;
  std::string draft_;  ///< Empty if `path_` is written directly.
};

/// Replaces `path` at once, or leaves it as it was.
inline void write_file(const std::string& path, std::string_view bytes, Readers readers = Readers::usual) {
  const PendingFile file(path, readers);
  file.write({&bytes, 1});
  file.commit();
}

}  // namespace tessera::detail
