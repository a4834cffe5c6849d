#pragma once

// Modules and kernels behind their handles.

#include "simulator/gpu/machine.hpp"
#include "simulator/ptx/block.hpp"
#include "simulator/ptx/module.hpp"

namespace simulator {

struct LoadedKernel final : Object {
  std::shared_ptr<const ptx::Kernel> kernel;
  int64_t most_dynamic_shared_bytes = 0;
};

struct LoadedModule final : Object {
  std::shared_ptr<const ptx::Module> code;
  std::map<std::string, void*> kernels;  ///< The handles that have been asked for.
};

/// Of the library that this is built into, which defines it.
extern const Vendor vendor;

inline int gpu() { return machine().current_gpu(vendor); }
inline Stream& stream_of(void* handle) { return machine().stream(handle, vendor); }

/// What a handle of the current GPU stands for.
template <class T>
T& find(void* handle) {
  return machine().find<T>(handle, vendor);
}

/// What differs between the vendors in the functions that they have in common. Each library defines its own.
struct Personality {
  int64_t shared_bytes;         ///< That a block may have without asking.
  int64_t most_threads_in_row;  ///< Along one side of a grid.
  std::array<int64_t, 3> most_blocks;
  /// Returns null for code that is not for these GPUs.
  std::shared_ptr<const ptx::Module> (*load)(const void* image);
};
extern const Personality personality;

/// Each GPU of a client loads the same code, so the last few results of `parse` are kept.
std::shared_ptr<const ptx::Module> remembered(std::string_view image, const std::function<ptx::Module()>& parse);

/// `launch` lacks its kernel and its parameters.
int queue_launch(void* function, ptx::Launch launch, void* stream, void** arguments, void** extra);
/// What `cuMemcpyAsync` and `hipMemcpyAsync` do, on the stream with the given handle.
int queue_copy(void* to, const void* from, std::size_t bytes, void* handle);
int enable_peer(int peer);

}  // namespace simulator

/// Exports the function `own` under a vendor's name, if it has the signature that the runtime calls it with.
#define SIMULATOR_EXPORT(own, symbol, ...)                   \
  static_assert(std::is_same_v<decltype(own), __VA_ARGS__>); \
  [[gnu::alias(#own), gnu::visibility("default")]] decltype(own) symbol;
