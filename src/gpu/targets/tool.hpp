#pragma once

#include <string>
#include <vector>

namespace tessera::detail {

/// Runs `command`, with `-o` and a file for its output and then a file with `input`, whose name ends in `extension`.
/// Returns the output, or throws DeviceError with what the tool printed.
std::string run_tool(std::vector<std::string> command, const std::string& input, std::string_view extension);

}  // namespace tessera::detail
