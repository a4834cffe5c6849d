#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/gpu/gpu.hpp"

namespace tessera::detail {

/// Queues `move`, whose buffers are in `tables`. `function` is the kernel of moves.cl.
void queue_move(GpuStream& stream, void* function, const Move& move, const BufferTables& tables);

}  // namespace tessera::detail
