#include <fstream>
#include <regex>

#include <unistd.h>

#include "base/failure.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

namespace fs = std::filesystem;

/// Runs in an empty folder.
class GraphFiles : public testing::Test {
protected:
    void SetUp() override {
        fs::create_directories(folder);
        fs::current_path(folder);
    }

    void TearDown() override {
        api::set_dump_mode(api::graph_dump_mode::none);
        fs::current_path(before);
        fs::remove_all(folder);
    }

    std::vector<fs::path> files() const {
        std::vector<fs::path> paths(fs::directory_iterator(folder), {});
        std::ranges::sort(paths);
        return paths;
    }

    static std::string complaint_about(const std::string &contents) {
        std::ofstream("graph.json") << contents;
        try {
            read_graph("graph.json");
            return "";
        } catch (const failure_t &failure) {
            return failure.what();
        }
    }

    fs::path before = fs::current_path();
    fs::path folder = fs::temp_directory_path() / text("graft-test-", getpid());
};

std::string contents_of(const fs::path &path) {
    return text(std::ifstream(path).rdbuf());
}

TEST_F(GraphFiles, ADumpOfAMixedGraphReadsBackAndRunsTheSame) {
    builder_t g;
    g.left_to_stock(
        g.op(LeakyReLU, {g.linear(g.input({1, 6, 8}), 8, 8)}, {{attr_t::alpha, 0.123456789F}}));
    api::set_dump_mode(api::graph_dump_mode::graph);
    runner_t original(g.file());
    original.run();
    api::set_dump_mode(api::graph_dump_mode::none);

    const std::vector<fs::path> dumps = files();
    ASSERT_EQ(dumps.size(), 2);
    EXPECT_EQ(dumps[0].stem(), dumps[1].stem().string() + "-partitioning");
    EXPECT_THAT(contents_of(dumps[0]),
                testing::AllOf(HasSubstr("\"value\": \"graft\""), HasSubstr("\"value\": \"stock\""),
                               HasSubstr("transpose_a")));
    for (const fs::path &dump : dumps) {
        runner_t copy(read_graph(dump));
        copy.run();
        EXPECT_EQ(copy.results().begin()->second.values, original.results().begin()->second.values);
    }
}

TEST_F(GraphFiles, ACompileDumpHasTheRealShapes) {
    builder_t g;
    g.linear(g.input({6, 8}), 8, 5);
    api::set_dump_mode(api::graph_dump_mode::subgraph);
    runner_t(g.file()).compile();
    ASSERT_EQ(files().size(), 1);
    EXPECT_EQ(dims_of(read_graph(files()[0]).ops.at(0).outputs.at(0)), (dims_t{6, 5}));
}

TEST_F(GraphFiles, AnInfiniteAttributeReadsBackFromGraftsDumpAndFromStocks) {
    builder_t g;
    g.op(Clamp, {g.input({4})}, {{attr_t::min, -INFINITY}, {attr_t::max, INFINITY}});
    api::set_dump_mode(api::graph_dump_mode::graph);
    harness::to_api(g.file()).get_partitions();
    const std::string own = contents_of(files().at(0));
    for (const std::string &dump : {own, std::regex_replace(own, std::regex(R"(1e\+39)"), "inf")}) {
        EXPECT_EQ(parse_graph(dump).ops.at(0).get<float>(attr_t::min), -INFINITY);
        EXPECT_EQ(parse_graph(dump).ops.at(0).get<float>(attr_t::max), INFINITY);
    }
}

TEST_F(GraphFiles, TheReaderNamesTheFileTheOpAndTheField) {
    const auto with_shape = [](const char *shape) {
        return text(
            R"({"engine_kind": "cpu", "fpmath_mode": "strict", "graph": [{"id": 9000000000, "name": "", )",
            R"("kind": "End", "outputs": [], "inputs": [{"id": 1, "dtype": "f32", "stride": [1], )",
            R"("layout_type": "strided", "property_type": "undef", "shape": )", shape, "}]}]}\r\n");
    };
    EXPECT_EQ(complaint_about("\xEF\xBB\xBF" + with_shape("[4]")), "");
    EXPECT_EQ(
        complaint_about(with_shape("[4.5]")),
        R"(graph.json: End "" (op 9000000000): inputs[0]: shape: expected a whole number, found fraction)");
    EXPECT_THAT(complaint_about(with_shape("[1,1,1,1,1,1,1,1,1,1,1,1,1]")),
                HasSubstr("more than 12 dims"));
    EXPECT_THAT(complaint_about(with_shape("[-1]")), HasSubstr("shape: a dim is -1"));
    EXPECT_THAT(complaint_about(with_shape("[2,2]")), HasSubstr("stride: 1 values for 2 dims"));
    EXPECT_THAT(complaint_about(with_shape("[9223372036854775808]")), HasSubstr("out of range"));
    EXPECT_THAT(complaint_about(std::string(1'000'000, '[')),
                HasSubstr("nested more than 16 deep"));
    EXPECT_THAT(complaint_about({"\xFF\xFE{\0", 4}), HasSubstr("save it as UTF-8"));
    std::string empty_objects = "[{}";
    for (int count = 0; count < 5'000'000; ++count)
        empty_objects += ",{}";
    EXPECT_EQ(complaint_about(empty_objects + "]"),
              "graph.json: more than 5000000 objects and lists");
    EXPECT_THAT(complaint_about("{}"), HasSubstr("graph is missing"));
    EXPECT_THAT(complaint_about(with_shape("[4,]")), HasSubstr("parse error at line 1"));
}

} // namespace
} // namespace graft::test
