#include "runtime/exec/invocation.hpp"

#include "runtime/exec/frame.hpp"

namespace tessera {
namespace detail {
namespace {

void check_array(const Array& array, const LoadedImage::Binding& port, std::string_view role, std::size_t number,
                 const NamedSpec& named, const ClientState& client) {
  if (!array)
    throw ProgramError("{} {} ('{}') {}", role, number, named.name,
                       array.storage() ? "was donated to an earlier call" : "is an empty Array");
  const ClientState& home = *array.storage()->client;
  const auto on_host_alone = [](const ClientState& any) { return !any.network && !any.driver->gpu_of(0); };
  if (&home != &client && !(on_host_alone(home) && on_host_alone(client)))
    throw ProgramError("{} {} ('{}') belongs to another client", role, number, named.name);
  if (array.storage()->spec == port.spec || array.spec().equivalent(*port.spec)) return;
  const bool can_reshard = role == "argument" && array.type() == port.spec->type();
  throw ProgramError("{} {} ('{}') does not fit the executable: {}{}", role, number, named.name,
                     difference(array.spec(), *port.spec),
                     can_reshard ? "; call Client::reshard with the parameter's spec first" : "");
}

bool may_overwrite(const Storage& donated) { return !donated.is_read_only && donated.loans == 0; }

}  // namespace

void check_count(const Executable& executable, std::string_view verb, std::string_view noun,
                 const std::vector<NamedSpec>& ports, std::size_t given) {
  if (given == ports.size()) return;
  throw ProgramError("'{}' {} {} {}{} ({}), but the call gives {}", executable.name(), verb, ports.size(), noun,
                     ports.size() == 1 ? "" : "s", separated(mapped(ports, &NamedSpec::name), ", "), given);
}

void check_argument(const LoadedImage& image, std::size_t number, const Array& array) {
  check_array(array, image.parameters[number], "argument", number, image.executable.parameters()[number],
              *image.client);
}

void Invocation::take_arguments(std::span<const Array> arguments) {
  const LoadedImage& image = *image_;
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    const NamedSpec& port = image.executable.parameters()[n];
    check_argument(image, n, arguments[n]);
    arguments_.push_back(arguments[n].storage());
    const bool needs_copy = port.donated && !port.aliases && !may_overwrite(*arguments_[n]);
    substitutes_.push_back(needs_copy ? make_storage(image.client, image.parameters[n].spec) : nullptr);
  }
}

std::shared_ptr<Storage> Invocation::place_result(std::size_t number, const Array& given) {
  const LoadedImage& image = *image_;
  const LoadedImage::Binding& port = image.results[number];
  const NamedSpec& named = image.executable.results()[number];
  const Storage* donor = port.donor ? arguments_[*port.donor].get() : nullptr;
  if (given) {
    check_array(given, port, "result", number, named, *image.client);
    if (given.is_read_only()) throw ProgramError("result {} ('{}') is given a read-only array", number, named.name);
  } else if (donor != nullptr && may_overwrite(*donor)) {
    auto heir = std::make_shared<Storage>();
    heir->client = image.client;
    heir->spec = port.spec;
    heir->shards = donor->shards;
    heir->is_wrapped = donor->is_wrapped;
    return heir;
  }
  std::shared_ptr<Storage> storage = given ? given.storage() : make_storage(image.client, port.spec);
  if (donor != nullptr && storage->shards != donor->shards) substitutes_[*port.donor] = storage;
  return storage;
}

/// The library's own arrays share no memory, so among them the address of an array stands for its shards.
void Invocation::list_accesses() {
  const auto any_wrapped = [](const std::vector<std::shared_ptr<Storage>>& arrays) {
    return std::any_of(arrays.begin(), arrays.end(), [](const auto& array) { return array->is_wrapped; });
  };
  const bool by_address = any_wrapped(arguments_) || any_wrapped(results_);
  const auto add = [&](const Storage& array, int64_t bytes, Access access) {
    const auto add_range = [&](const void* start, int64_t length) {
      access.begin = reinterpret_cast<std::uintptr_t>(start);
      access.end = access.begin + length;
      if (start != nullptr && length > 0) accesses_.push_back(access);
    };
    if (!by_address || bytes == 0) return add_range(&array, 1);
    for (const std::shared_ptr<std::byte>& shard : array.shards) add_range(shard.get(), bytes);
  };
  for (std::size_t n = 0; n < arguments_.size(); ++n) {
    const bool writes = image_->executable.parameters()[n].donated && !substitutes_[n];
    add(*arguments_[n], image_->parameters[n].shard_bytes, {.writes = writes, .port = n});
  }
  for (std::size_t n = 0; n < results_.size(); ++n) {
    const LoadedImage::Binding& port = image_->results[n];
    const bool is_listed = port.donor && !substitutes_[*port.donor];
    if (!is_listed) add(*results_[n], port.shard_bytes, {.writes = true, .is_result = true, .port = n});
  }
}

void Invocation::check_exclusive() {
  list_accesses();
  std::sort(accesses_.begin(), accesses_.end(), [](const Access& a, const Access& b) { return a.begin < b.begin; });
  const auto label = [&](const Access& access) {
    const Executable& executable = image_->executable;
    return formatted("{} {} ('{}')", access.is_result ? "result" : "argument", access.port,
                     (access.is_result ? executable.results() : executable.parameters())[access.port].name);
  };
  // Without a conflict so far, only the access that reaches farthest can overlap a write, or be one.
  Access farthest;
  for (const Access& access : accesses_) {
    if (access.begin < farthest.end && (access.writes || farthest.writes))
      throw ProgramError(
          "'{}' is given the same memory twice, for {} and {}, and overwrites it; each shard of a result or of a "
          "donated argument needs memory of its own",
          image_->executable.name(), label(farthest), label(access));
    if (access.end > farthest.end) farthest = access;
  }
}

void Invocation::fill_substitutes(Runner& runner) const {
  for (std::size_t n = 0; n < substitutes_.size(); ++n) {
    if (!substitutes_[n]) continue;
    const LoadedImage::Binding& port = image_->parameters[n];
    for (int64_t position = 0; port.shard_bytes > 0 && position < std::ssize(port.members); ++position) {
      if (const std::byte* shard = arguments_[n]->shards[position].get())
        runner.copy_shard(substitutes_[n]->shards[position].get(), shard, port.shard_bytes,
                          port.spec->sharding().mesh().device(position));
    }
  }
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
  const auto any = [](const Invocation& /*spare*/) { return true; };
  std::unique_ptr<Invocation, decltype(retire)> call(image->invocations.take(any).release(), retire);
  call->image_ = image;
  call->profile_ = options.profile;
  call->queue_ = queue.get();
  const Executable& executable = image->executable;
  const bool reads_constants_in_place = image->constants.contains(std::nullopt);
  if (reads_constants_in_place) require_unchanged_file(*executable.image());
  check_count(executable, "takes", "argument", executable.parameters(), arguments.size());
  check_count(executable, "needs room for", "result", executable.results(), results.size());
  call->take_arguments(arguments);
  for (std::size_t n = 0; n < results.size(); ++n) call->results_.push_back(call->place_result(n, results[n]));
  call->check_exclusive();
  call->inputs_.assign(options.after.begin(), options.after.end());
  call->find_dependencies(*queue);
  const auto ready = std::mem_fn(&Event::ready);
  const bool unblocked = call->others_.empty() && std::all_of(call->inputs_.begin(), call->inputs_.end(), ready);

  if (image->stays_in_flight) stream.thread().expect_fences();
  for (std::size_t n = 0; n < results.size(); ++n) results[n] = Array(call->results_[n]);
  auto [event, first] = queue->push(*call, [&](const Event& end) { call->record(end); });
  static_cast<void>(call.release());  // NOLINT(bugprone-unused-return-value): the queue retires it.
  if (image->brief && first && unblocked) Queue::finish(event);
  else stream.thread().wake();
  return std::move(event);
}

void Invocation::record(const Event& event) {
  if (std::optional<Event> ahead = Queue::ahead_of(event)) others_.push_back(*std::move(ahead));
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

void Invocation::follow_others(const std::function<bool(Fence&)>& wait_on_gpu) const {
  for (const Event& event : others_) Queue::follow(event, wait_on_gpu);
  for (const Event& event : inputs_) {
    if (event.queue() != queue_) Queue::follow(event, wait_on_gpu);
  }
  for (const Event& event : inputs_) Queue::rethrow_failure(event);
}

std::unique_ptr<Frame> Invocation::take_frame() {
  LoadedImage& image = *image_;
  const auto on_host = [](Fence& /*fence*/) { return false; };
  if (!image.stays_in_flight) follow_others(on_host);
  try {
    if (image.stays_in_flight && !fence_) fence_ = image.client->driver->make_fence();
    return image.frames.take([this](const Frame& spare) { return spare.is_free_for(*queue_); }, image);
  } catch (...) {
    follow_others(on_host);  // Later calls count on this one to end after those before it.
    throw;
  }
}

Fence* Invocation::run() {
  LoadedImage& image = *image_;
  const auto take = [this] { return take_frame().release(); };
  const auto give = [&](Frame* frame) { image.frames.give(std::unique_ptr<Frame>(frame)); };
  const std::unique_ptr<Frame, decltype(give)> frame(sharing_faults(image.client->network.get(), take), give);
  for (std::size_t n = 0; n < arguments_.size(); ++n)
    frame->bind(image.parameters[n], substitutes_[n] ? *substitutes_[n] : *arguments_[n]);
  for (std::size_t n = 0; n < results_.size(); ++n) frame->bind(image.results[n], *results_[n]);

  const auto prepare = [this](Runner& runner) {
    if (fence_) follow_others([&](Fence& fence) { return runner.follow(fence); });
    fill_substitutes(runner);
  };
  frame->run(prepare, profile_.get(), fence_.get());
  if (!fence_) return nullptr;
  frame_ = frame.get();
  frame_->take_off(*queue_);
  return fence_.get();
}

void Invocation::complete() {
  fence_->wait();
  for (const Event& event : inputs_) event.wait();
}

void Invocation::retire() noexcept {
  if (frame_ != nullptr) std::exchange(frame_, nullptr)->land();
  arguments_.clear();
  results_.clear();
  substitutes_.clear();
  accesses_.clear();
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
  if (options.stream && image_->client->network)
    throw ProgramError("the calls of a cluster run in one order on all its processes, so they take no stream");
  // If one process left out a call, the others would pair its messages with their own of the wrong call.
  return detail::sharing_faults(image_->client->network.get(), [&] {
    return detail::Invocation::start(image_, arguments, results, options, options.stream ? *options.stream : stream_);
  });
}

}  // namespace tessera
