#include "runtime/transports/mpi_session.hpp"

#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "support/machine.hpp"

namespace tessera::detail {
namespace {

/// A cluster that this process has left, and others may not have.
struct Departure {
  std::vector<MPI_Request> barrier;
  std::vector<MPI_Comm> communicators;
  double timeout_seconds = 0;
};

struct Session {
  std::recursive_mutex mutex;
  std::atomic<bool> any_failed = false;
  bool hears_of_finalize = false;
  std::vector<Departure> departures;
  std::thread main_thread;  ///< In MPI's sense: the one that started it must also finalise it.
  std::promise<void> exiting;
};

Session& session() {
  static auto* const only = new Session;  // Clusters may outlive the statics.
  return *only;
}

/// Returns whether all processes have left all clusters that this one has.
bool complete_departures() {
  const std::scoped_lock lock(mpi_mutex());
  std::vector<Departure>& departures = session().departures;
  for (Departure& departure : departures) {
    if (!have_ended(departure.barrier)) continue;
    for (MPI_Comm& communicator : departure.communicators) TESSERA_MPI(MPI_Comm_free, &communicator);
  }
  std::erase_if(departures, [](const Departure& departure) { return departure.barrier.empty(); });
  return departures.empty();
}

bool await_departures(double seconds) noexcept {
  try {
    for (const Stopwatch watch; !complete_departures(); std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      if (watch.seconds() > seconds) return false;
    }
    return true;
  } catch (...) {
    note_failure();
    return false;
  }
}

bool await_all_departures() {
  const std::scoped_lock lock(mpi_mutex());
  double longest = 0;
  for (const Departure& departure : session().departures) longest = std::max(longest, departure.timeout_seconds);
  return await_departures(longest);
}

/// MPI deletes the attributes of MPI_COMM_SELF first of all when it is finalised, whoever does that.
void hear_of_finalize() {
  const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
    await_all_departures();
    return MPI_SUCCESS;
  };
  int key = 0;
  TESSERA_MPI(MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  TESSERA_MPI(MPI_Comm_set_attr, MPI_COMM_SELF, key, nullptr);
}

/// After an error the process just ends, so that the launcher ends the others.
void finalize_on_success(int status, void* /*state*/) {
  if (status != 0 || session().any_failed) return;
  session().exiting.set_value();
  session().main_thread.join();
}

void start_main_thread() {
  std::promise<int> started;
  std::future<int> status = started.get_future();
  session().main_thread = std::thread([started = std::move(started)]() mutable {
    int level = 0;
    started.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
    session().exiting.get_future().wait();
    const std::scoped_lock lock(mpi_mutex());
    if (!is_finalized() && await_all_departures()) MPI_Finalize();
  });
  checked("MPI_Init_thread", [&] { return status.get(); });
  ::on_exit(finalize_on_success, nullptr);
}

}  // namespace

std::recursive_mutex& mpi_mutex() { return session().mutex; }
void note_failure() { session().any_failed = true; }

bool have_ended(std::vector<MPI_Request>& requests) {
  int ended = 0;
  TESSERA_MPI(MPI_Testall, static_cast<int>(requests.size()), requests.data(), &ended, MPI_STATUSES_IGNORE);
  if (ended != 0) requests.clear();
  return ended != 0;
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

void initialize_mpi() {
  const std::scoped_lock lock(mpi_mutex());
  if (is_finalized()) throw DeviceError("MPI has been finalised");
  int initialized = 0;
  TESSERA_MPI(MPI_Initialized, &initialized);
  if (initialized == 0 && session().main_thread.joinable()) throw DeviceError("MPI has failed to start");
  if (initialized == 0) start_main_thread();
  int level = 0;
  TESSERA_MPI(MPI_Query_thread, &level);
  if (level < MPI_THREAD_SERIALIZED)
    throw DeviceError(
        "Tessera calls MPI from its own threads; call MPI_Init_thread with MPI_THREAD_SERIALIZED or more");
  if (!std::exchange(session().hears_of_finalize, true)) hear_of_finalize();
}

void leave(std::vector<MPI_Comm> communicators, double timeout_seconds) {
  constexpr double moment_seconds = 1;
  {
    const std::scoped_lock lock(mpi_mutex());
    Departure departure{{MPI_REQUEST_NULL}, std::move(communicators), timeout_seconds};
    TESSERA_MPI(MPI_Ibarrier, departure.communicators[0], departure.barrier.data());
    session().departures.push_back(std::move(departure));
  }
  await_departures(std::min(moment_seconds, timeout_seconds));
}

}  // namespace tessera::detail
