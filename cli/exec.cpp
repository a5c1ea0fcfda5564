// graft exec
#include <csignal>
#include <fstream>

#include <sys/mman.h>
#include <unistd.h>

#include "base/failure.hpp"
#include "cli/commands.hpp"

namespace graft::cli {
namespace {

volatile std::sig_atomic_t child = 0;

void print_summary(const std::string &report) {
    std::map<std::string, int> counts;
    std::ifstream lines(report);
    for (std::string line; lines >> line;)
        ++counts[line];
    if (counts["graph"] == 0) {
        complain("the program never partitioned a graph through the Graph API of a shared libdnnl. "
                 "Preloading cannot reach a oneDNN that is linked statically.");
        return;
    }
    complain(text("took ", counts["graft"], " of ",
                  counts["graft"] + counts["stock"] + counts["none"], " partitions in ",
                  counts["graph"], counts["graph"] == 1 ? " graph; " : " graphs; ", counts["stock"],
                  " went to stock and ", counts["none"], " are unsupported"));
}

int run(const std::vector<std::string> &program) {
    // A file without a name, which goes with this process however that ends.
    const int descriptor = memfd_create("graft-report", MFD_CLOEXEC);
    if (descriptor < 0)
        throw std::system_error(errno, std::generic_category(),
                                "cannot make a file for the report");
    const std::string report = text("/proc/", getpid(), "/fd/", descriptor);
    harness::settings_t settings = harness::on_graft(nullptr);
    settings["GRAFT_INTERNAL_EXEC_REPORT"] = report;
    // What the user preloads stays first, as a sanitizer's runtime has to.
    if (const char *others = std::getenv("LD_PRELOAD"))
        settings["LD_PRELOAD"].insert(0, text(others, ':'));

    try {
        child = harness::spawn(program, settings);
    } catch (const std::system_error &error) {
        complain(error.what());
        return error.code() == std::errc::no_such_file_or_directory ? 127 : 126;
    }
    // A terminal sends its signals to the program as well. Others are passed on.
    for (const int signal : {SIGINT, SIGQUIT})
        std::signal(signal, SIG_IGN);
    for (const int signal : {SIGTERM, SIGHUP})
        std::signal(signal, [](int received) { kill(child, received); });
    const int status = harness::wait_for(child);
    print_summary(report);
    return status;
}

} // namespace

void add_exec(CLI::App &app, const std::vector<std::string> &program, int &status) {
    CLI::App *command =
        app.add_subcommand("exec", "Run a program with Graft preloaded, and say what Graft took");
    command->usage("graft exec -- PROGRAM [ARGUMENTS...]");
    command->prefix_command();
    command->callback([command, &program, &status] {
        std::vector<std::string> words = command->remaining();
        words.insert(words.end(), program.begin(), program.end());
        require(!words.empty(), "exec needs a program, as in: graft exec -- ./server --port 80");
        status = run(words);
    });
}

} // namespace graft::cli
