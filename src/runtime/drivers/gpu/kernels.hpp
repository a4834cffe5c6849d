#pragma once

#include "runtime/drivers/gpu/cards.hpp"
#include "runtime/drivers/gpu/moves.hpp"

namespace tessera::detail {

/// All that the GPUs keep of a script: its kernels, and the tables of its moves.
class GpuKernels final : public Kernels {
public:
  GpuKernels(const Cards& owner, const Script& loaded);

  void prepare(std::span<const MoveSet* const> sets, const Assignment& assignment, const Upload& upload) override;
  std::unique_ptr<Runner> make_runner(const Assignment& assignment, const BufferTables& tables,
                                      const std::shared_ptr<Allocator>& allocator) const override;

  struct Loaded {
    std::vector<void*> functions;  ///< By card.
    int64_t blocks = 1;            ///< In each row of the grid.
    int64_t rows = 1;
    int64_t threads = 1;
    int64_t shared_bytes = 0;
    bool starts_early = false;
  };

  struct Moves {
    std::vector<MoveLaunch> launches;
    bool crosses_cards = false;
  };

  const Cards& cards;
  const Script& script;
  std::vector<Loaded> kernels;
  std::map<const MoveSet*, Moves> moves;
  std::map<int64_t, std::shared_ptr<std::byte>> tables_of_moves;  ///< By member.

private:
  std::vector<std::unique_ptr<GpuModule>> modules_;  ///< By card.
};

}  // namespace tessera::detail
