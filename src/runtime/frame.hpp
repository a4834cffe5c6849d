#pragma once

#include "runtime/loaded_image.hpp"
#include "support/machine.hpp"

namespace tessera::detail {

/// The memory of one running call, and the loop that takes all devices through the steps together.
class Frame {
public:
  explicit Frame(LoadedImage& image);

  void bind(const LoadedImage::Binding& port, const Storage& array) {
    for (std::size_t n = 0; port.buffer >= 0 && n < port.members.size(); ++n)
      tables_[port.members[n]][port.buffer] = array.shards[n].get();
  }

  void run(Profile* profile);

private:
  using Prepared = LoadedImage::Prepared;

  std::byte* hold(int64_t bytes, int64_t device, MemoryKind kind);
  CallContext context_of(const Call& call, int64_t member) const;

  /// Runs a block on the members that `active_` marks for it. Inside manual regions, devices may part ways.
  void run_block(int64_t block);
  void run_step(const Launch& launch, const Prepared& prepared, const std::vector<bool>& active);
  void run_step(const Copy& copy, const Prepared& prepared, const std::vector<bool>& active);
  void run_step(const Communication& communication, const Prepared& prepared, const std::vector<bool>& active);
  void run_step(const Call& call, const Prepared& prepared, const std::vector<bool>& active);
  void run_step(const Loop& loop, const Prepared& prepared, const std::vector<bool>& active);
  void run_step(const Choice& choice, const Prepared& prepared, const std::vector<bool>& active);

  const LoadedImage& image_;
  Workers& workers_;
  int64_t members_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  BufferTables tables_;
  std::vector<std::byte*> scratch_;  ///< By worker.
  std::vector<std::vector<bool>> active_;
  std::map<int64_t, std::vector<CallContext>> contexts_;  ///< By step and member.
  Profile* profile_ = nullptr;
  Stopwatch watch_;
};

}  // namespace tessera::detail
