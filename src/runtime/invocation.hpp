#pragma once

#include "runtime/loaded_image.hpp"
#include "runtime/queue.hpp"

namespace tessera::detail {

/// One call of an executable, from checking its arrays until it has run.
class Invocation final : public Job {
public:
  /// Checks the arrays, provides the results and queues the call. If it throws, nothing has changed.
  static Event start(const std::shared_ptr<LoadedImage>& image, std::span<const Array> arguments,
                     std::span<Array> results, const ExecuteOptions& options, const Stream& stream);

  void run() override;
  void retire() noexcept override;

private:
  void take_arrays(std::span<const Array> arguments, std::span<Array> results);
  void check_exclusive();
  void find_dependencies(const Queue& queue);
  void record(const Event& event);

  std::shared_ptr<LoadedImage> image_;
  std::vector<std::shared_ptr<Storage>> arguments_;
  std::vector<std::shared_ptr<Storage>> results_;
  std::vector<const Storage*> written_;  ///< Sorted.
  std::vector<Event> inputs_;            ///< If one of them fails, so does the call.
  std::vector<Event> others_;
  std::shared_ptr<Profile> profile_;
};

}  // namespace tessera::detail
