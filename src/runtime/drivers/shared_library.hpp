#pragma once

#include <dlfcn.h>

#include <tessera/core/text.hpp>

namespace tessera::detail {

/// A vendor's library. It is never closed, since its threads and exit handlers may outlive any use.
class SharedLibrary {
public:
  /// Opens the first of `files` that loads. With RTLD_GLOBAL, the plugins that it opens in turn can see its symbols.
  explicit SharedLibrary(const std::vector<std::string>& files, int scope = RTLD_LOCAL) {
    for (auto file = files.begin(); file != files.end() && handle_ == nullptr; ++file) {
      name_ = *file;
      handle_ = ::dlopen(name_.c_str(), RTLD_NOW | scope);
      if (handle_ == nullptr) problems_.emplace_back(::dlerror());
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }

  /// Throws unless it is open. `what` says what it is.
  const SharedLibrary& required(std::string_view what) const {
    if (handle_ == nullptr) throw DeviceError("{} is missing: {}", what, separated(problems_, "; "));
    return *this;
  }

  template <class Function>
  Function* find_optional(const char* symbol) const {
    return reinterpret_cast<Function*>(::dlsym(handle_, symbol));
  }

  template <class Function>
  void find(Function*& function, const char* symbol) const {
    function = find_optional<Function>(symbol);
    if (function == nullptr) throw DeviceError("{} lacks {}; it may be too old", name_, symbol);
  }

private:
  void* handle_ = nullptr;
  std::string name_;
  std::vector<std::string> problems_;
};

/// A function of a SharedLibrary, with its name for errors.
template <class Signature>
struct Symbol {
  Signature* function = nullptr;
  const char* name = "";

  void load(const SharedLibrary& library, const char* symbol) { library.find(function, name = symbol); }
};

// A table of symbols is a macro with a row `X(member, symbol, signature)` for each. These make a struct of one.
#define TESSERA_DECLARE_SYMBOL(member, symbol, ...) Symbol<__VA_ARGS__> member;
#define TESSERA_LOAD_SYMBOL(member, symbol, ...) (member).load(library, #symbol);
#define TESSERA_SYMBOLS(Name, TABLE)                                                                      \
  struct Name {                                                                                           \
    explicit Name(const SharedLibrary& library){TABLE(TESSERA_LOAD_SYMBOL)} TABLE(TESSERA_DECLARE_SYMBOL) \
  }

}  // namespace tessera::detail
