#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <tessera/core/api.hpp>
#include <tessera/core/format.hpp>

namespace tessera {

/// A place in a program's source. `file` is null where none is known.
struct Location {
  std::shared_ptr<const std::string> file;
  int line = 0;
  int column = 0;

  std::string to_string() const { return file ? detail::formatted("{}:{}:{}", *file, line, column) : std::string{}; }

  /// `FILE:LINE:COLUMN: message`, or the message alone.
  std::string describe(const std::string& message) const { return file ? to_string() + ": " + message : message; }
};

/// The base of everything that Tessera throws.
class TESSERA_API Error : public std::runtime_error {
public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}

  template <class First, class... Rest>
  Error(detail::Format<1 + sizeof...(Rest)> format, const First& first, const Rest&... rest)
      : std::runtime_error(detail::formatted(format, first, rest...)) {}
};

/// A program, an argument or an option is wrong.
class TESSERA_API ProgramError : public Error {
public:
  using Error::Error;
};

/// The request is valid, but Tessera cannot carry it out.
class TESSERA_API Unsupported : public Error {
public:
  using Error::Error;
};

/// A device, a driver or the operating system failed.
class TESSERA_API DeviceError : public Error {
public:
  using Error::Error;
};

/// A fault in Tessera itself.
class TESSERA_API InternalError : public Error {
public:
  using Error::Error;
};

namespace detail {

template <class... Arguments>
void require(bool holds, Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
  if (!holds) throw ProgramError(format_all(format.text, {format_argument(arguments)...}));
}

/// Runs `action` and puts `where` in front of what it refuses.
template <class Action>
decltype(auto) at(const Location& where, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const ProgramError& error) {
    throw ProgramError(where.describe(error.what()));
  } catch (const Unsupported& error) {
    throw Unsupported(where.describe(error.what()));
  }
}

}  // namespace detail
}  // namespace tessera
