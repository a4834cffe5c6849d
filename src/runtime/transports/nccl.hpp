#pragma once

// NCCL, and RCCL, which has the same symbols. A test checks each row against nccl.h.

#include "runtime/drivers/gpu/gpu.hpp"
#include "runtime/transports/transport.hpp"

// clang-format off
#define TESSERA_NCCL_SYMBOLS(X)                                                                      \
  X(error_text,  ncclGetErrorString,    const char*(int))                                            \
  X(make_id,     ncclGetUniqueId,       int(tessera::detail::nccl::Id*))                             \
  X(join,        ncclCommInitRank,      int(void**, int, tessera::detail::nccl::Id, int))            \
  X(split,       ncclCommSplit,         int(void*, int, int, void**, void*))                         \
  X(async_error, ncclCommGetAsyncError, int(void*, int*))                                            \
  X(destroy,     ncclCommDestroy,       int(void*))                                                  \
  X(abort,       ncclCommAbort,         int(void*))                                                  \
  X(begin_group, ncclGroupStart,        int())                                                       \
  X(end_group,   ncclGroupEnd,          int())                                                       \
  X(send,        ncclSend,              int(const void*, std::size_t, int, int, void*, void*))       \
  X(receive,     ncclRecv,              int(void*, std::size_t, int, int, void*, void*))             \
  X(all_reduce,  ncclAllReduce,         int(const void*, void*, std::size_t, int, int, void*, void*)) \
  X(all_gather,  ncclAllGather,         int(const void*, void*, std::size_t, int, void*, void*))
// clang-format on

namespace tessera::detail {
namespace nccl {

struct Id {
  std::array<char, 128> bytes;
};
inline constexpr int uint8 = 1;
inline constexpr int float16 = 6;
inline constexpr int float32 = 7;
inline constexpr int float64 = 8;
inline constexpr int bfloat16 = 9;
inline constexpr int sum = 0;

}  // namespace nccl

TESSERA_SYMBOLS(NcclSymbols, TESSERA_NCCL_SYMBOLS);

/// A transport between the `gpus` of all processes, which call it together. Null unless each has the library, and as
/// many GPUs to itself.
std::unique_ptr<Transport> connect_nccl(const std::shared_ptr<Network>& network, const std::vector<Gpu*>& gpus,
                                        const GpuOptions& options);

}  // namespace tessera::detail
