#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include <tessera/core/error.hpp>

namespace tessera::detail {

[[noreturn]] inline void throw_errno(std::string_view action) {
  throw DeviceError("cannot {}: {}", action, std::generic_category().message(errno));
}

/// Owns a file descriptor.
class Descriptor {
public:
  /// Throws for a negative `number`, with errno as the reason why `action` failed.
  Descriptor(int number, std::string action) : number_(number), action_(std::move(action)) {
    if (number < 0) throw_errno(action_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }
  /// A name for the open file.
  std::string path() const { return fmt::format("/proc/self/fd/{}", number_); }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(number_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) throw_errno(action_);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  /// The contents, mapped if the file allows it, so that only what is used is read. `owner` keeps them.
  std::string_view view(std::shared_ptr<const void>& owner) const {
    const auto size = static_cast<std::size_t>(std::max<off_t>(::lseek(number_, 0, SEEK_END), 0));
    void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, number_, 0);
    if (data == MAP_FAILED) {
      const auto copy = std::make_shared<const std::string>(read());
      return owner = copy, *copy;
    }
    owner = {data, [size](void* mapping) { ::munmap(mapping, size); }};
    return {static_cast<const char*>(data), size};
  }

  std::string read() const {
    std::string bytes(std::max<off_t>(::lseek(number_, 0, SEEK_END) % (off_t{1} << 40), 0) + 1, '\0');
    ::lseek(number_, 0, SEEK_SET);
    for (std::size_t size = 0;;) {
      if (size == bytes.size()) bytes.resize(2 * size);
      const ssize_t count = ::read(number_, bytes.data() + size, bytes.size() - size);
      if (count < 0 && errno != EINTR) throw_errno(action_);
      if (count == 0) return bytes.resize(size), bytes;
      size += std::max<ssize_t>(count, 0);
    }
  }

private:
  int number_;
  std::string action_;
};

inline Descriptor open_to_read(const std::string& path) {
  std::string action = "read " + path;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    throw DeviceError("cannot {}: it is a folder", action);
  const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  return {number, std::move(action)};
}

inline std::string read_file(const std::string& path) { return open_to_read(path).read(); }

inline void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw DeviceError("cannot create the folder {}: {}", folder.string(), error.message());
}

/// A folder that only this user can open, which is removed with all that is in it.
class TemporaryFolder {
public:
  TemporaryFolder() {
    std::error_code missing;
    const std::filesystem::path parent = std::filesystem::temp_directory_path(missing);
    path_ = ((missing ? "." : parent) / "tessera-XXXXXX").string();
    if (::mkdtemp(path_.data()) == nullptr) throw_errno("create the temporary folder " + path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
  std::string path_;
};

}  // namespace tessera::detail
