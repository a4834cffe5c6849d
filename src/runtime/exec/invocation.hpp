#pragma once

#include "runtime/exec/loaded_image.hpp"
#include "runtime/queue.hpp"

namespace tessera::detail {

/// Throws, with the names of the `ports`, unless a call has `given` one array for each.
void check_count(const Executable& executable, std::string_view verb, std::string_view noun,
                 const std::vector<NamedSpec>& ports, std::size_t given);
/// Throws unless the parameter with that `number` takes the array.
void check_argument(const LoadedImage& image, std::size_t number, const Array& array);

/// One call of an executable, from checking its arrays until it has run.
class Invocation final : public Job {
public:
  /// Checks the arrays, provides the results and queues the call. If it throws, nothing has changed.
  static Event start(const std::shared_ptr<LoadedImage>& image, std::span<const Array> arguments,
                     std::span<Array> results, const ExecuteOptions& options, const Stream& stream);

  Fence* run() override;
  void complete() override;
  void retire() noexcept override;

private:
  /// Memory that the call reads or writes, and the argument or result that brought it.
  struct Access {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    bool writes = false;
    bool is_result = false;
    std::size_t port = 0;
  };

  void take_arguments(std::span<const Array> arguments);
  std::shared_ptr<Storage> place_result(std::size_t number, const Array& given);
  void list_accesses();
  void check_exclusive();
  void fill_substitutes(Runner& runner) const;
  std::unique_ptr<Frame> take_frame();
  void follow_others(const std::function<bool(Fence&)>& wait_on_gpu) const;
  void find_dependencies(const Queue& queue);
  void record(const Event& event);

  std::shared_ptr<LoadedImage> image_;
  std::vector<std::shared_ptr<Storage>> arguments_;
  /// By argument: null, or the array in which the call works on a copy, since it may not overwrite the one donated.
  std::vector<std::shared_ptr<Storage>> substitutes_;
  std::vector<std::shared_ptr<Storage>> results_;
  std::vector<Access> accesses_;
  std::vector<Event> inputs_;  ///< If one of them fails, so does the call.
  std::vector<Event> others_;
  std::shared_ptr<Profile> profile_;
  const Queue* queue_ = nullptr;
  std::unique_ptr<Fence> fence_;
  Frame* frame_ = nullptr;  ///< While it is in flight.
};

}  // namespace tessera::detail
