#pragma once

// A strict stand-in for the CUDA driver, HIP and cuBLASLt. Its memory is the host's. It runs the kernel of moves.cl and
// matrix products of f32, but no compiled kernel, and it runs queued work only when that is waited for.

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace doubles {

struct Settings {
  bool is_hip = false;
  int gpus = 1;
  std::size_t memory = std::size_t{1} << 30;
  bool peers = true;
  /// The call of this function, by its member's name in the symbol table, after `skip` others, returns `status`.
  std::string failing;
  int skip = 0;
  int status = 719;
};

struct Record {
  std::vector<std::string> violations;
  std::map<std::string, int> calls;
  int live = 0;  ///< Handles and allocations.
};

Settings& settings();
/// Forgets the calls and violations so far.
void reset(Settings settings);
Record record();

/// A context or a stream as a user would make them. They need no freeing.
void* users_context(int gpu);
void* users_stream();

/// For a stand-in of NCCL.
void queue(void* stream, std::function<void()> work);

}  // namespace doubles
