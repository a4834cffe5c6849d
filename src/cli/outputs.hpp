#pragma once

// Keeping the files that a command writes apart from the others.

#include <set>

#include "cli/request.hpp"

namespace tessera::cli {

/// Throws if the request would replace or remove a file that it reads, or write one twice.
void check_outputs(const Request& request);

/// Removes the results of earlier runs from `folder`: all files with the name of one that are not among `written`.
void remove_stale_results(const std::string& folder, const std::set<std::string>& written);

}  // namespace tessera::cli
