#pragma once

#include <span>
#include <string>
#include <vector>

namespace tessera::detail {

/// Runs `command`, with `-o` and a file for its output and then a file with each of `inputs`, whose names end in
/// `extension`. Returns the output, or throws DeviceError with what the tool printed.
std::string run_tool(std::vector<std::string> command, std::span<const std::string> inputs, std::string_view extension);

}  // namespace tessera::detail
