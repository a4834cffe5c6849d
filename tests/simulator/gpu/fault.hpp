#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>

#include <tessera/core/box.hpp>
#include <tessera/core/scalar.hpp>

namespace simulator {

using std::int64_t;
using tessera::Interval;
using Bits = std::uint64_t;
using tessera::detail::ceil_div;
using tessera::detail::contains;
using tessera::detail::Format;
using tessera::detail::formatted;
using tessera::detail::round_up;

/// As CUDA numbers them. HIP has the same numbers for those that it has.
namespace status {

inline constexpr int success = 0;
inline constexpr int invalid_value = 1;
inline constexpr int out_of_memory = 2;
inline constexpr int no_binary_for_gpu = 209;
inline constexpr int invalid_ptx = 218;
inline constexpr int unsupported_ptx_version = 222;
inline constexpr int not_found = 500;
inline constexpr int not_ready = 600;
inline constexpr int illegal_address = 700;
inline constexpr int peer_already_enabled = 704;
inline constexpr int misaligned_address = 716;
inline constexpr int launch_failed = 719;
inline constexpr int graph_update_failure = 910;

}  // namespace status

/// A broken rule: of a driver's interface, or of a GPU.
class Fault : public std::runtime_error {
public:
  template <class... Arguments>
  Fault(int code, Format<sizeof...(Arguments)> text, const Arguments&... arguments)
      : std::runtime_error(formatted(text, arguments...)), status(code) {}

  int status;
};

/// Checks an argument of a driver's function.
template <class... Arguments>
void require(bool holds, Format<sizeof...(Arguments)> text, const Arguments&... arguments) {
  if (!holds) throw Fault(status::invalid_value, text, arguments...);
}

}  // namespace simulator
