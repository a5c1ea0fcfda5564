#include "harness/child.hpp"

#include <array>
#include <cstring>
#include <system_error>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace graft::harness {
namespace {

std::vector<char *> null_terminated(std::vector<std::string> &strings) {
    std::vector<char *> pointers(strings.size() + 1, nullptr);
    for (size_t i = 0; i < strings.size(); ++i)
        pointers[i] = strings[i].data();
    return pointers;
}

} // namespace

std::filesystem::path graft_library() {
    return weakly_canonical(std::filesystem::read_symlink("/proc/self/exe").parent_path() /
                            GRAFT_LIBRARY_FROM_PROGRAMS);
}

settings_t on_stock() {
    return {{"LD_PRELOAD", ""}};
}

settings_t on_graft(const char *backends) {
    return {{"LD_PRELOAD", graft_library()}, {"GRAFT_BACKENDS", backends}};
}

std::optional<std::string> run_child(std::vector<std::string> arguments,
                                     const settings_t &settings) {
    std::vector<std::string> environment;
    for (char **entry = environ; *entry != nullptr; ++entry)
        if (!settings.contains(std::string(*entry, std::strcspn(*entry, "="))))
            environment.emplace_back(*entry);
    for (const auto &[name, value] : settings)
        environment.push_back(name + '=' + value);
    arguments.insert(arguments.begin(), "/proc/self/exe");

    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
        throw std::system_error(errno, std::generic_category(), "pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child = 0;
    int status =
        posix_spawn(&child, arguments[0].c_str(), &actions, nullptr,
                    null_terminated(arguments).data(), null_terminated(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    std::string output;
    std::array<char, 1 << 16> chunk{};
    for (ssize_t count = 0; (count = read(ends[0], chunk.data(), chunk.size())) > 0;)
        output.append(chunk.data(), count);
    close(ends[0]);
    if (status == 0) waitpid(child, &status, 0);
    return status == 0 ? std::optional(std::move(output)) : std::nullopt;
}

} // namespace graft::harness
