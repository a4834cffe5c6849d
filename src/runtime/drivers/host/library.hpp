#pragma once

#include <dlfcn.h>
#include <sys/mman.h>

#include "image/image.hpp"
#include "support/files.hpp"

namespace tessera::detail {

/// A shared object, loaded from memory.
class Library {
public:
  explicit Library(std::string_view code)
      : file_(::memfd_create("tessera-kernels", MFD_CLOEXEC), "hold the kernels in memory") {
    file_.write(code);
    handle_ = ::dlopen(file_.path().c_str(), RTLD_NOW | RTLD_LOCAL);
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
  Descriptor file_;  ///< Stays open: dlopen knows a library by its path, and so by the descriptor's number.
  void* handle_ = nullptr;
};

}  // namespace tessera::detail
