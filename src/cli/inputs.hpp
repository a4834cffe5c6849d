#pragma once

#include "cli/npy.hpp"
#include "cli/request.hpp"

namespace tessera::cli {

/// An array in a file. It is read only when its turn comes, so that no more than one is in memory twice.
struct Input {
  std::string name;
  std::function<Contents()> read;
  std::string stamp;  ///< Equal only for the same array in the same unchanged file. Empty for a pipe.

  HostArray array() const;
};

/// The arrays of `paths`, one for each of `ports` and in their order. Members of a `.npz` that are called `arr_N` or
/// after a port go by name. `role` is what a port is called in errors.
std::vector<Input> find_inputs(const std::vector<std::string>& paths, const std::vector<NamedSpec>& ports,
                               std::string_view role);

}  // namespace tessera::cli
