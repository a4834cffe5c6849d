#include "runtime/invocation.hpp"

#include "runtime/frame.hpp"

namespace tessera {
namespace detail {
namespace {

void check_array(const Array& array, const LoadedImage::Binding& port, std::string_view role, std::size_t number,
                 const NamedSpec& named, const Fleet& fleet) {
  if (!array)
    throw ProgramError("{} {} ('{}') {}", role, number, named.name,
                       array.storage() ? "was donated to an earlier call" : "is an empty Array");
  const Fleet& home = *array.storage()->fleet;
  const auto on_host_alone = [](const Fleet& any) { return !any.network && !any.driver->gpu_of(0); };
  if (&home != &fleet && !(on_host_alone(home) && on_host_alone(fleet)))
    throw ProgramError("{} {} ('{}') belongs to another client", role, number, named.name);
  if (array.storage()->spec != port.spec && !array.spec().equivalent(*port.spec))
    throw ProgramError("{} {} ('{}') is {}, but the executable needs {}", role, number, named.name, array.spec(),
                       *port.spec);
}

}  // namespace

void Invocation::take_arrays(std::span<const Array> arguments, std::span<Array> results) {
  const LoadedImage& image = *image_;
  const Executable& executable = image.executable;
  if (arguments.size() != image.parameters.size() || results.size() != image.results.size()) {
    throw ProgramError("'{}' takes {} arguments and has {} results, not {} and {}", executable.name(),
                       image.parameters.size(), image.results.size(), arguments.size(), results.size());
  }
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    check_array(arguments[n], image.parameters[n], "argument", n, executable.parameters()[n], *image.fleet);
    arguments_.push_back(arguments[n].storage());
    if (executable.parameters()[n].donated) written_.push_back(arguments_.back().get());
  }
  for (std::size_t n = 0; n < results.size(); ++n) {
    const LoadedImage::Binding& port = image.results[n];
    std::shared_ptr<Storage> storage = results[n].storage();
    if (port.donor && storage != arguments_[*port.donor]) {
      storage = std::make_shared<Storage>();
      storage->fleet = image.fleet;
      storage->spec = port.spec;
      storage->shards = arguments_[*port.donor]->shards;
    } else if (!results[n]) {
      storage = make_storage(image.fleet, port.spec);
    } else {
      check_array(results[n], port, "result", n, executable.results()[n], *image.fleet);
      if (!port.donor) written_.push_back(storage.get());
    }
    results_.push_back(std::move(storage));
  }
}

void Invocation::check_exclusive() {
  std::sort(written_.begin(), written_.end());
  bool shared = std::adjacent_find(written_.begin(), written_.end()) != written_.end();
  for (std::size_t n = 0; n < arguments_.size(); ++n)
    shared = shared || (!image_->executable.parameters()[n].donated &&
                        std::binary_search(written_.begin(), written_.end(), arguments_[n].get()));
  if (shared)
    throw ProgramError(
        "'{}' is given one array twice, and overwrites it; a result or a donated argument needs an array of its own",
        image_->executable.name());
}

void Invocation::find_dependencies(const Queue& queue) {
  const auto before_writing = [&](const Storage& array) {
    for (const Event& event : array.reads) {
      if (event.queue() != &queue && !event.ready()) others_.push_back(event);
    }
  };
  for (std::size_t n = 0; n < arguments_.size(); ++n) {
    const std::scoped_lock lock(arguments_[n]->mutex);
    if (arguments_[n]->written.queue() != nullptr) inputs_.push_back(arguments_[n]->written);
    if (image_->executable.parameters()[n].donated) before_writing(*arguments_[n]);
  }
  for (const std::shared_ptr<Storage>& result : results_) {
    const std::scoped_lock lock(result->mutex);
    if (result->written.queue() != &queue && !result->written.ready()) others_.push_back(result->written);
    before_writing(*result);
  }
}

Event Invocation::start(const std::shared_ptr<LoadedImage>& image, std::span<const Array> arguments,
                        std::span<Array> results, const ExecuteOptions& options, const Stream& stream) {
  const std::shared_ptr<Queue>& queue = stream.thread().queue();
  const auto retire = [](Invocation* call) { call->retire(); };
  std::unique_ptr<Invocation, decltype(retire)> call(image->invocations.take().release(), retire);
  call->image_ = image;
  call->profile_ = options.profile;
  call->take_arrays(arguments, results);
  call->check_exclusive();
  call->inputs_.assign(options.after.begin(), options.after.end());
  call->find_dependencies(*queue);
  const auto ready = std::mem_fn(&Event::ready);
  const bool unblocked = call->others_.empty() && std::all_of(call->inputs_.begin(), call->inputs_.end(), ready);

  for (std::size_t n = 0; n < results.size(); ++n) results[n] = Array(call->results_[n]);
  const auto [ticket, first] = queue->push(*call, [&](std::uint64_t number) { call->record({queue, number}); });
  static_cast<void>(call.release());  // NOLINT(bugprone-unused-return-value): the queue retires it.
  if (image->brief && first && unblocked) queue->finish(ticket);
  else stream.thread().wake();
  return {queue, ticket};
}

void Invocation::record(const Event& event) {
  for (std::size_t n = 0; n < arguments_.size(); ++n) {
    Storage& argument = *arguments_[n];
    const NamedSpec& port = image_->executable.parameters()[n];
    if (port.donated && !(port.aliases && results_[*port.aliases] == arguments_[n])) argument.donated = true;
    const std::scoped_lock lock(argument.mutex);
    const auto spent = std::find_if(argument.reads.begin(), argument.reads.end(),
                                    [&](const Event& read) { return read.queue() == event.queue() || read.ready(); });
    if (spent == argument.reads.end()) argument.reads.push_back(event);
    else *spent = event;
  }
  for (const std::shared_ptr<Storage>& result : results_) {
    const std::scoped_lock lock(result->mutex);
    result->written = event;
  }
}

void Invocation::run() {
  for (const Event& event : others_) {
    try {
      event.wait();
    } catch (...) {  // NOLINT(bugprone-empty-catch): an earlier user of an array need only have ended.
    }
  }
  for (const Event& event : inputs_) sharing_faults(image_->fleet->network.get(), [&] { event.wait(); });
  const auto give = [this](Frame* frame) { image_->frames.give(std::unique_ptr<Frame>(frame)); };
  const auto take = [this] { return image_->frames.take(*image_).release(); };
  const std::unique_ptr<Frame, decltype(give)> frame(sharing_faults(image_->fleet->network.get(), take), give);
  for (std::size_t n = 0; n < arguments_.size(); ++n) frame->bind(image_->parameters[n], *arguments_[n]);
  for (std::size_t n = 0; n < results_.size(); ++n) frame->bind(image_->results[n], *results_[n]);
  frame->run(profile_.get());
}

void Invocation::retire() noexcept {
  arguments_.clear();
  results_.clear();
  written_.clear();
  inputs_.clear();
  others_.clear();
  profile_.reset();
  const std::shared_ptr<LoadedImage> image = std::move(image_);
  image->invocations.give(std::unique_ptr<Invocation>(this));
}

}  // namespace detail

const Executable& LoadedExecutable::executable() const { return image_->executable; }

Event LoadedExecutable::execute(std::span<const Array> arguments, std::span<Array> results,
                                const ExecuteOptions& options) const {
  if (options.stream && image_->fleet->network)
    throw ProgramError("the calls of a cluster run in one order on all its processes, so they take no stream");
  // If one process left out a call, the others would pair its messages with their own of the wrong call.
  return detail::sharing_faults(image_->fleet->network.get(), [&] {
    return detail::Invocation::start(image_, arguments, results, options, options.stream ? *options.stream : stream_);
  });
}

}  // namespace tessera
