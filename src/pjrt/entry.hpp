#pragma once

#include <xla/pjrt/c/pjrt_c_api.h>

#include <tessera/tessera.hpp>

struct PJRT_Error {
  PJRT_Error_Code code;
  std::string message;
};

namespace tessera::pjrt {

/// Null for null.
PJRT_Error* error_of(const std::exception_ptr& thrown) noexcept;

/// Fills a `slot` of the table of entry points with a lambda that has no captures, and that may throw.
template <class Arguments, class Function>
void serve(PJRT_Error* (*&slot)(Arguments*), Function /*function*/) {
  slot = [](Arguments* arguments) -> PJRT_Error* {
    try {
      Function{}(*arguments);
      return nullptr;
    } catch (...) {
      return error_of(std::current_exception());
    }
  };
}

/// Points the two fields of a result to a `range` that outlives them.
template <class Element, class Range>
void show(const Range& range, Element*& data, std::size_t& size) {
  data = std::data(range);
  size = std::size(range);
}

/// Its `name` and the elements of a list or a string must outlive it.
PJRT_NamedValue named(std::string_view name, float number);
PJRT_NamedValue named(std::string_view name, std::span<const std::int64_t> numbers);

/// Each value as text.
using Settings = std::map<std::string, std::string>;
Settings settings_of(const PJRT_NamedValue* values, std::size_t count);

// Each file serves the entry points of its subject.
void serve_events(PJRT_Api& api);
void serve_topologies(PJRT_Api& api);
void serve_devices(PJRT_Api& api);
void serve_client(PJRT_Api& api);
void serve_buffers(PJRT_Api& api);
void serve_transfers(PJRT_Api& api);
void serve_layouts(PJRT_Api& api);
void serve_compilation(PJRT_Api& api);
void serve_executables(PJRT_Api& api);
void serve_calls(PJRT_Api& api);

}  // namespace tessera::pjrt
