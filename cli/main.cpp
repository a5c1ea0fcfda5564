// The `graft` command. docs/command.md is its manual.
#include <iostream>

#include "base/failure.hpp"
#include "cli/commands.hpp"
#include "graph/names.hpp"

namespace graft::cli {

void add_shape_option(CLI::App &command, std::vector<std::string> &shapes) {
    command.add_option("--shape", shapes, "The shape of an input; may be repeated")
        ->type_name("ID=1x128x768")
        ->allow_extra_args(false);
}

std::vector<std::string> graph_files(const std::vector<std::string> &paths) {
    std::vector<std::string> files;
    for (const std::string &path : paths) {
        if (!std::filesystem::is_directory(path)) {
            files.push_back(path);
            continue;
        }
        const auto before = std::ssize(files);
        for (const auto &entry : std::filesystem::recursive_directory_iterator(path))
            if (entry.is_regular_file() &&
                CLI::detail::to_lower(entry.path().extension()) == ".json" &&
                !entry.path().filename().string().starts_with('.'))
                files.push_back(entry.path());
        require(std::ssize(files) > before, path, " has no .json files");
        std::sort(files.begin() + before, files.end());
    }
    return files;
}

void add_job(CLI::App &jobs, const char *name, harness::json_t (*work)(const harness::json_t &)) {
    jobs.add_subcommand(name)->add_option_function<std::string>(
        "request", [work](const std::string &request) {
            harness::reply_with([&] { return work(harness::json_t::parse(request)); });
        });
}

void complain(const std::string &message) {
    std::cout.flush();
    std::cerr << "graft: " << printable(message) << '\n';
}

namespace {

int run(int argc, char **argv) {
    CLI::App app("Shows what Graft does for a oneDNN graph. ONEDNN_GRAPH_DUMP=graph makes a "
                 "program write its graphs to files.",
                 "graft");
    app.set_version_flag("--version", GRAFT_VERSION);
    app.require_subcommand(0, 1);
    int status = fine;
    // The parser must not see the program's own arguments, which it would split and unquote.
    std::vector<std::string> program;
    if (argc > 2 && argv[1] == std::string_view("exec") && argv[2] == std::string_view("--"))
        program.assign(argv + 3, argv + std::exchange(argc, 2));
    add_commands(app, program, status);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
        return app.exit(error) == 0 ? fine : trouble;
    }
    if (!app.get_subcommands().empty()) return status;
    std::cerr << app.help();
    return trouble;
}

} // namespace
} // namespace graft::cli

int main(int argc, char **argv) {
    try {
        return graft::cli::run(argc, argv);
    } catch (const std::exception &error) {
        graft::cli::complain(error.what());
        return graft::cli::trouble;
    }
}
