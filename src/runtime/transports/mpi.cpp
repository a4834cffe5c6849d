// Only this file and mpi_session use MPI. They are a library of their own, which the runtime opens when a Cluster is
// made.

#include <deque>
#include <map>
#include <thread>

#include "runtime/transports/mpi_session.hpp"
#include "runtime/transports/transport.hpp"
#include "support/machine.hpp"

namespace tessera::detail {
namespace {

class MpiNetwork final : public Network {
public:
  explicit MpiNetwork(const ClusterOptions& options) : timeout_(options.timeout_seconds) {
    initialize_mpi();
    MPI_Comm given =
        options.communicator != nullptr ? *static_cast<const MPI_Comm*>(options.communicator) : MPI_COMM_WORLD;
    TESSERA_MPI(MPI_Comm_rank, given, &rank_);
    TESSERA_MPI(MPI_Comm_size, given, &size_);
    TESSERA_MPI(MPI_Comm_idup, given, &all_, &flights_[0].requests.emplace_back());
    for (const Stopwatch watch; !have_ended(flights_[0].requests); std::this_thread::yield()) {
      if (watch.seconds() < timeout_) continue;
      note_failure();
      throw DeviceError("process {} waited {} s for the others to join the cluster", rank_, timeout_);
    }
    TESSERA_MPI(MPI_Comm_set_errhandler, all_, MPI_ERRORS_RETURN);
  }

  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;

  ~MpiNetwork() override {
    if (is_finalized()) return;
    if (std::uncaught_exceptions() > 0) fail("it left the cluster with an exception");
    try {
      throw_if_failed();
      leave(joined({all_}, groups_), timeout_);
    } catch (...) {
      note_failure();
    }
  }

  int64_t rank() const override { return rank_; }
  int64_t size() const override { return size_; }

  std::string machine() const override {
    std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
    int length = 0;
    TESSERA_MPI(MPI_Get_processor_name, name.data(), &length);
    return {name.data(), static_cast<std::size_t>(length)};
  }

  int64_t group(const Dims& colors, bool /*is_collective*/) override {
    if (const auto known = known_groups_.find(colors); known != known_groups_.end()) return known->second;
    barrier("forming groups");  // The split has no time limit, so all must be there.
    MPI_Comm group = MPI_COMM_NULL;
    TESSERA_MPI(MPI_Comm_split, all_, static_cast<int>(colors[rank_]), rank_, &group);
    groups_.push_back(group);
    return known_groups_[colors] = std::ssize(groups_) - 1;
  }

  void start(int slot, const Post& post, const std::byte* outbox, std::byte* inbox) override {
    throw_if_failed();
    Flight& flight = flights_.at(slot);
    const auto count = [](const Message& message) { return static_cast<int>(message.bytes); };
    if (post.pattern == Post::Pattern::all_gather) {
      TESSERA_MPI(MPI_Iallgather, outbox + post.sends[0].offset, count(post.sends[0]), MPI_BYTE,
                  inbox + post.receives[0].offset, count(post.sends[0]), MPI_BYTE, groups_[post.group],
                  &flight.requests.emplace_back());
    } else if (post.pattern == Post::Pattern::all_to_all) {
      auto& [send_counts, send_offsets, receive_counts, receive_offsets] = flight.tables;
      const auto fill = [&](const std::vector<Message>& messages, std::vector<int>& counts, std::vector<int>& offsets) {
        counts.resize(messages.size());
        offsets.resize(messages.size());
        for (std::size_t n = 0; n < messages.size(); ++n)
          std::tie(counts[n], offsets[n]) = std::pair(count(messages[n]), static_cast<int>(messages[n].offset));
      };
      fill(post.sends, send_counts, send_offsets);
      fill(post.receives, receive_counts, receive_offsets);
      const auto& tables = flight.tables;
      TESSERA_MPI(MPI_Ialltoallv, outbox, tables[0].data(), tables[1].data(), MPI_BYTE, inbox, tables[2].data(),
                  tables[3].data(), MPI_BYTE, groups_[post.group], &flight.requests.emplace_back());
    } else {
      for (const Message& message : post.receives)
        TESSERA_MPI(MPI_Irecv, inbox + message.offset, count(message), MPI_BYTE, static_cast<int>(message.peer), slot,
                    all_, &flight.requests.emplace_back());
      for (const Message& message : post.sends)
        TESSERA_MPI(MPI_Isend, outbox + message.offset, count(message), MPI_BYTE, static_cast<int>(message.peer), slot,
                    all_, &flight.requests.emplace_back());
    }
  }

  void wait(int slot, std::string_view step) override {
    watch([this, slot] { return have_ended(flights_.at(slot).requests); }, step);
  }

  void barrier(std::string_view step) override {
    throw_if_failed();
    TESSERA_MPI(MPI_Ibarrier, all_, &flights_[0].requests.emplace_back());
    wait(0, step);
  }

  void watch(const std::function<bool()>& done, std::string_view step) override {
    constexpr double patience = 0.02;
    throw_if_failed();
    const Stopwatch watch;
    for (int turn = 1; !done(); ++turn) {
      if (turn % 16 != 0) continue;
      listen();
      if (watch.seconds() > timeout_) give_up(step);
      if (watch.seconds() > patience) std::this_thread::sleep_for(std::chrono::microseconds(50));
      else std::this_thread::yield();
    }
  }

  void fail(std::string_view message) noexcept override {
    try {
      const std::scoped_lock lock(mpi_mutex());
      if (!failure_.empty() || is_finalized()) return;
      record(formatted("process {}: {}", rank_, message.substr(0, longest_note / 2)));
      tell_others(failed + failure_);
      for (const Stopwatch watch; !have_ended(note_requests_) && watch.seconds() < 1;) std::this_thread::yield();
    } catch (...) {
      note_failure();  // The others will run out of time.
    }
  }

  void keep_if_failed(std::shared_ptr<void> memory) noexcept override {
    const std::scoped_lock lock(mpi_mutex());
    static auto* const kept = new (std::nothrow) std::deque<std::shared_ptr<void>>;
    if (!failure_.empty() && kept != nullptr) kept->push_back(std::move(memory));
  }

private:
  /// Notes travel beside the data. The first character of one says what it is.
  static constexpr int note_tag = slots;
  static constexpr int longest_note = 2048;
  static constexpr char failed = 'F';
  static constexpr char asking = '?';
  static constexpr char answering = '!';

  struct Flight {
    std::vector<MPI_Request> requests;
    std::array<std::vector<int>, 4> tables;  ///< MPI reads them until the collective ends.
  };

  void record(std::string failure) {
    failure_ = std::move(failure);
    note_failure();
  }

  void throw_if_failed() const {
    const std::scoped_lock lock(mpi_mutex());
    if (!failure_.empty()) throw DeviceError(failure_);
  }

  void tell(int peer, const std::string& note) {
    const std::scoped_lock lock(mpi_mutex());
    const std::string& kept = notes_.emplace_back(note);
    TESSERA_MPI(MPI_Isend, kept.data(), static_cast<int>(kept.size()), MPI_BYTE, peer, note_tag, all_,
                &note_requests_.emplace_back());
  }

  void tell_others(const std::string& note) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) tell(peer, note);
    }
  }

  /// Takes one note, if one has come. Returns the process that answered by it, or -1.
  int listen() {
    const std::scoped_lock lock(mpi_mutex());
    int arrived = 0;
    MPI_Status status;
    TESSERA_MPI(MPI_Iprobe, MPI_ANY_SOURCE, note_tag, all_, &arrived, &status);
    std::array<char, longest_note + 1> note{};
    if (arrived != 0)
      TESSERA_MPI(MPI_Recv, note.data(), longest_note, MPI_BYTE, status.MPI_SOURCE, note_tag, all_, &status);
    if (note[0] == failed && failure_.empty()) record(&note[1]);
    if (note[0] == asking) tell(status.MPI_SOURCE, {answering});
    throw_if_failed();
    return note[0] == answering ? status.MPI_SOURCE : -1;
  }

  /// The peers that this one waits for may themselves be waiting, so it asks all of them who is still there.
  [[noreturn]] void give_up(std::string_view step) {
    Dims silent = other_dims(size_, {rank_});
    tell_others({asking});
    for (const Stopwatch watch; !silent.empty() && watch.seconds() < 1; std::this_thread::yield())
      std::erase(silent, listen());
    fail(formatted("waited {} s in '{}'; {}", timeout_, step.substr(0, 400),
                   silent.empty() ? "all processes are waiting, so they are not making the same calls"
                                  : formatted("process {} is dead or stalled", separated(silent, ", "))));
    throw_if_failed();
    throw DeviceError("process {} waited {} s in '{}'", rank_, timeout_, step);
  }

  double timeout_;
  int rank_ = 0;
  int size_ = 1;
  MPI_Comm all_ = MPI_COMM_NULL;
  std::vector<MPI_Comm> groups_;
  std::map<Dims, int64_t> known_groups_;
  std::array<Flight, slots> flights_;

  // Guarded by the mutex:
  std::string failure_;
  std::deque<std::string> notes_;
  std::vector<MPI_Request> note_requests_;
};

}  // namespace
}  // namespace tessera::detail

extern "C" TESSERA_API tessera::detail::Network* tessera_make_mpi_network(const tessera::ClusterOptions& options) {
  return new tessera::detail::MpiNetwork(options);
}
