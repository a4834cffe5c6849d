#include "gpu/targets/tool.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include "support/pending_file.hpp"

namespace tessera::detail {

std::string run_tool(std::vector<std::string> command, const std::string& input, std::string_view extension) {
  const TemporaryFolder folder;
  command.insert(command.end(), {"-o", "output"});
  write_file(folder / command.emplace_back(formatted("input{}", extension)), input);
  std::vector<char*> arguments(command.size() + 1);
  std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });

  // The names are relative, since a tool may write its command line into its output.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, (folder / "").c_str());
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "messages", O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int refused = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = refused;
  if (refused != 0) throw_errno("run " + command[0]);

  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) throw DeviceError("{} failed: {}", command[0], read_file(folder / "messages"));
  return read_file(folder / "output");
}

}  // namespace tessera::detail
