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
                            GRAFT_LIBRARY_FOLDER) /
           GRAFT_LIBRARY_NAME;
}

settings_t on_stock() {
    return {{"LD_PRELOAD", ""}};
}

settings_t on_graft(const char *backends) {
    const std::filesystem::path library = graft_library();
    if (!exists(library)) throw std::runtime_error(library.string() + " is missing");
    settings_t settings = {{"LD_PRELOAD", library}};
    if (backends != nullptr) settings["GRAFT_BACKENDS"] = backends;
    // The loader cuts LD_PRELOAD at spaces, but not its search path.
    if (library.string().find(' ') != std::string::npos) {
        const char *searched = std::getenv("LD_LIBRARY_PATH");
        settings["LD_PRELOAD"] = library.filename();
        settings["LD_LIBRARY_PATH"] =
            library.parent_path().string() + (searched ? std::string(":") + searched : "");
    }
    return settings;
}

pid_t spawn(std::vector<std::string> arguments, const settings_t &settings, int output) {
    std::vector<std::string> environment;
    for (char **entry = environ; *entry != nullptr; ++entry)
        if (!settings.contains(std::string(*entry, std::strcspn(*entry, "="))))
            environment.emplace_back(*entry);
    for (const auto &[name, value] : settings)
        environment.emplace_back(name).append("=").append(value);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (output >= 0) posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawnp(&child, arguments[0].c_str(), &actions, nullptr,
                     null_terminated(arguments).data(), null_terminated(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0)
        throw std::system_error(error, std::generic_category(), "cannot run " + arguments[0]);
    return child;
}

int wait_for(pid_t child) {
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::optional<std::string> run_child(std::vector<std::string> arguments,
                                     const settings_t &settings) {
    arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
        throw std::system_error(errno, std::generic_category(), "pipe");
    const pid_t child = spawn(std::move(arguments), settings, ends[1]);
    close(ends[1]);

    std::string output;
    std::array<char, 1 << 16> chunk{};
    for (ssize_t count = 0; (count = read(ends[0], chunk.data(), chunk.size())) > 0;)
        output.append(chunk.data(), count);
    close(ends[0]);
    return wait_for(child) == 0 ? std::optional(std::move(output)) : std::nullopt;
}

} // namespace graft::harness
