// Runs an ONNX model on Graft, through ONNX Runtime's C++ API.
//
//     example_onnx_cpp libgraft_onnx.so model.onnx
//
// The model has an input "x" of 1 x 64 floats, and an output "y".
#include <array>
#include <iostream>
#include <string_view>

#include <onnxruntime_cxx_api.h>

int main(int argc, char **argv) try {
    if (argc != 3) {
        std::cerr << "usage: " << argv[0] << " libgraft_onnx.so model.onnx\n";
        return 2;
    }
    const char *name = "GraftExecutionProvider";
    Ort::Env environment;
    environment.RegisterExecutionProviderLibrary(name, argv[1]);
    std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
    std::erase_if(devices,
                  [&](const auto &each) { return each.EpName() != std::string_view(name); });

    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2);
    const std::unordered_map<std::string, std::string> graft_options = {{"threads", "2"}};
    options.AppendExecutionProvider_V2(environment, devices, graft_options);
    Ort::Session session(environment, argv[2], options);

    std::vector<float> ones(64, 1);
    const std::array<int64_t, 2> shape = {1, 64};
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const Ort::Value input =
        Ort::Value::CreateTensor(memory, ones.data(), ones.size(), shape.data(), shape.size());
    const char *input_name = "x";
    const char *output_name = "y";
    const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, &output_name, 1);
    std::cout << "y[0] = " << outputs[0].GetTensorData<float>()[0] << '\n';
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
