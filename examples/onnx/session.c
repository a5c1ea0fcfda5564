// Runs an ONNX model on Graft, through ONNX Runtime's C API.
//
//     example_onnx_c libgraft_onnx.so model.onnx
//
// The model has an input "x" of 1 x 64 floats, and an output "y".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <onnxruntime_c_api.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (status == NULL) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

static void add_graft(OrtEnv *environment, OrtSessionOptions *options, const char *library) {
    const char *name = "GraftExecutionProvider";
    check(ort->RegisterExecutionProviderLibrary(environment, name, library));

    const OrtEpDevice *const *devices = NULL;
    size_t count = 0;
    check(ort->GetEpDevices(environment, &devices, &count));
    const char *keys[] = {"fpmath"};
    const char *values[] = {"strict"};
    for (size_t i = 0; i < count; ++i)
        if (strcmp(ort->EpDevice_EpName(devices[i]), name) == 0)
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, environment, &devices[i],
                                                                1, keys, values, 1));
}

static float first_result(OrtSession *session) {
    float ones[64];
    for (size_t i = 0; i < 64; ++i)
        ones[i] = 1;
    const int64_t shape[] = {1, 64};
    OrtMemoryInfo *memory = NULL;
    OrtValue *input = NULL;
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    check(ort->CreateTensorWithDataAsOrtValue(memory, ones, sizeof ones, shape, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));

    const char *input_name = "x";
    const char *output_name = "y";
    const OrtValue *inputs[] = {input};
    OrtValue *output = NULL;
    check(ort->Run(session, NULL, &input_name, inputs, 1, &output_name, 1, &output));
    const void *results = NULL;
    check(ort->GetTensorData(output, &results));
    const float first = *(const float *)results;

    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseMemoryInfo(memory);
    return first;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s libgraft_onnx.so model.onnx\n", argv[0]);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *environment = NULL;
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &environment));
    check(ort->CreateSessionOptions(&options));
    add_graft(environment, options, argv[1]);
    check(ort->CreateSession(environment, argv[2], options, &session));

    printf("y[0] = %g\n", first_result(session));

    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
    return 0;
}
