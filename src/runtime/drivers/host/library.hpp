#pragma once

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>

#include "image/image.hpp"
#include "support/files.hpp"

namespace tessera::detail {

/// A shared object, loaded from memory.
class Library {
public:
  explicit Library(std::string_view code) {
    const Descriptor file(::memfd_create("tessera-kernels", MFD_CLOEXEC), "hold the kernels in memory");
    file.write(code);
    handle_ = ::dlopen(new_spelling_of(file.path()).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) throw DeviceError("cannot load the kernels: {}", ::dlerror());
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { ::dlclose(handle_); }

  KernelFunction kernel(const std::string& name) const {
    void* symbol = ::dlsym(handle_, name.c_str());
    if (symbol == nullptr) throw DeviceError("the executable's code lacks the kernel {}", name);
    return reinterpret_cast<KernelFunction>(symbol);
  }

private:
  /// dlopen knows a library by its path, and the descriptor's number is soon used again: a process may load more
  /// executables than it can have open files. So the path spells a count, in steps that lead nowhere.
  static std::string new_spelling_of(const std::string& path) {
    static std::atomic<std::uint64_t> loaded = 0;
    std::string steps;
    for (std::uint64_t count = ++loaded; count > 0; count /= 2) steps += count % 2 == 0 ? "/" : "/.";
    return steps + path;
  }

  void* handle_ = nullptr;
};

}  // namespace tessera::detail
