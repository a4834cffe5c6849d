#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <tessera/core/api.hpp>
#include <tessera/core/format.hpp>

namespace tessera {

namespace detail {

/// Where an imported op was written before it was exported, such as a line of Python.
struct Origin {
  std::string file{};
  int line = 0;
  int column = 0;
  std::string name{};  ///< What the exporter calls the op, such as `jit(step)/dot_general`.

  std::string to_string() const { return formatted("{}:{}:{}", file, line, column); }
};

}  // namespace detail

/// A place in a program's source. `file` is null where none is known, and `line` is 0 in one that has no lines.
struct Location {
  std::shared_ptr<const std::string> file{};
  int line = 0;
  int column = 0;
  std::shared_ptr<const detail::Origin> origin{};

  std::string to_string() const {
    if (!file) return {};
    return line == 0 ? *file : detail::formatted("{}:{}:{}", *file, line, column);
  }
  /// The place that the user wrote: the origin, if there is one.
  std::string as_written() const { return origin ? origin->to_string() : to_string(); }

  /// `FILE:LINE:COLUMN: message (from ORIGIN)`, or as much of it as is known.
  std::string describe(const std::string& message) const {
    return (file ? to_string() + ": " : "") + message + (origin ? " (from " + origin->to_string() + ")" : "");
  }
};

/// The base of everything that Tessera throws.
class TESSERA_API Error : public std::runtime_error {
public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}
  Error(const Location& where, const std::string& message)
      : std::runtime_error(where.describe(message)), located_(where.file != nullptr) {}

  template <class First, class... Rest>
  Error(detail::Format<1 + sizeof...(Rest)> format, const First& first, const Rest&... rest)
      : std::runtime_error(detail::formatted(format, first, rest...)) {}

  /// Whether the message starts with a place in the program's source.
  bool is_located() const { return located_; }

private:
  bool located_ = false;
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
  if (!holds) throw ProgramError(formatted(format, arguments...));
}

/// Runs `action` and puts `where` in front of what it refuses, unless a nearer place is there.
template <class Action>
decltype(auto) at(const Location& where, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const ProgramError& error) {
    if (error.is_located()) throw;
    throw ProgramError(where, error.what());
  } catch (const Unsupported& error) {
    if (error.is_located()) throw;
    throw Unsupported(where, error.what());
  }
}

}  // namespace detail
}  // namespace tessera
