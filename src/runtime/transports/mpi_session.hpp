#pragma once

// Starting, calling and finishing MPI.

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <mutex>

#include <tessera/core/text.hpp>

namespace tessera::detail {

/// MPI serves one thread at a time.
std::recursive_mutex& mpi_mutex();

#define TESSERA_MPI(function, ...) checked(#function, [&] { return function(__VA_ARGS__); })

template <class Call>
void checked(const char* name, const Call& call) {
  const std::scoped_lock lock(mpi_mutex());
  const int status = call();
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw DeviceError("{} failed: {}", name, std::string_view(text.data(), length));
}

/// Clears `requests` if all have ended.
bool have_ended(std::vector<MPI_Request>& requests);

/// Starts MPI, unless the user has. It is then finalised if the process exits with 0 and no cluster has failed.
void initialize_mpi();
bool is_finalized();
/// Finalising would now wait for a process that is gone or stuck.
void note_failure();

/// Frees a cluster's `communicators` once all processes of the first have left it. This waits only a moment, since the
/// process may be about to exit with an error; finalising waits for the rest of `timeout_seconds`.
void leave(std::vector<MPI_Comm> communicators, double timeout_seconds);

}  // namespace tessera::detail
