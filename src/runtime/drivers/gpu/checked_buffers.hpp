#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/gpu/checker.hpp"

namespace tessera::detail {

/// Those that `step` uses, on all local devices.
std::vector<CheckedBuffer> checked_buffers(const Step& step, const Script& script, const Assignment& assignment,
                                           const BufferTables& tables);

}  // namespace tessera::detail
