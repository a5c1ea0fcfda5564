// ONNX Runtime's API. The provider links none of it, and is handed the table of its functions.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
