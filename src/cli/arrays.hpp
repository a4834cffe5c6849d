#pragma once

#include "cli/request.hpp"

namespace tessera::cli {

/// The request's input files on the devices. With none and `random`, seeded numbers.
std::vector<Array> make_arguments(const Request& request, const Client& client, const Executable& executable,
                                  bool random);

/// Throws unless the results agree with the files that the request expects, if it names any.
void check_results(const Request& request, const Client& client, const Executable& executable,
                   const std::vector<Array>& results);

/// Writes all the files that the request asks for, or none. In a cluster all processes call it, and the first writes.
void write_results(const Request& request, const Client& client, const std::vector<Array>& results,
                   const Profile& profile);

}  // namespace tessera::cli
