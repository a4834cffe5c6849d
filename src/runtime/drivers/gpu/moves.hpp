#pragma once

#include "runtime/drivers/driver.hpp"
#include "runtime/drivers/gpu/block.h"
#include "runtime/drivers/gpu/gpu.hpp"

namespace tessera::detail {

/// A launch of the kernel in moves.cl, which writes blocks of one member.
struct MoveLaunch {
  int64_t receiver = 0;
  std::vector<std::pair<int64_t, int64_t>> buffers;  ///< The member and the number of each argument.
  int64_t table = 0;                                 ///< Where its table starts among the receiver's, in bytes.
  int64_t tasks = 0;
  BlockLaunch sizes{};

  /// `tables_of_moves` is where the receiver's have been put.
  void queue(GpuStream& stream, void* function, const BufferTables& tables, std::byte* tables_of_moves) const;
};

/// One launch for each receiver, or more if it reads very many buffers. Appends their tables to those of the members.
std::vector<MoveLaunch> plan_move_launches(const MoveSet& set, std::map<int64_t, std::string>& tables);

}  // namespace tessera::detail
