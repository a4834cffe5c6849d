#pragma once

#include "runtime/drivers/host/block_move.hpp"
#include "runtime/drivers/host/workers.hpp"
#include "runtime/image.hpp"

namespace tessera::detail {

/// The address of each buffer, for each member of the crew.
using BufferTables = std::vector<std::vector<std::byte*>>;

/// A Communication as copies between the members of a crew, ready to run. Receivers read their peers' buffers.
class Transfers {
public:
  Transfers(const Communication& step, const Crew& crew);

  int64_t bytes_touched() const { return bytes_touched_; }

  /// Delivers to the members that are `active`. Returns the bytes that they read from others.
  int64_t run(Workers& workers, const BufferTables& tables, const std::vector<bool>& active) const;

private:
  struct Move {
    BlockMove::Part part;  ///< Its offsets are from the starts of the buffers.
    int64_t receiver = 0;
    Dims senders;
    int64_t to = 0;
    int64_t from = 0;
    Bits fill = 0;
    Reduction reduction = Reduction::sum;
    bool onto = false;

    void run(const BufferTables& tables, bool streaming) const;
  };

  struct Wave {
    std::vector<Move> moves;
    std::vector<std::size_t> task_ends;
    Dims received;  ///< From others, by member.
    int64_t bytes = 0;
  };

  std::vector<Wave> waves_;
  int64_t bytes_touched_ = 0;
};

}  // namespace tessera::detail
