// No exception leaves the provider.
#pragma once

#include "base/failure.hpp"
#include "provider/ort.hpp"

namespace graft::provider {

/// Null if `work` returns, and otherwise a status with the cause.
template <class Work>
OrtStatus *guarded(const Work &work) noexcept {
    const auto status = [](OrtErrorCode code, const char *cause) {
        return Ort::GetApi().CreateStatus(code, cause);
    };
    try {
        work();
        return nullptr;
    } catch (const failure_t &failure) {
        const bool is_callers =
            failure.status() == dnnl_invalid_arguments || failure.status() == dnnl_invalid_shape;
        return status(is_callers ? ORT_INVALID_ARGUMENT : ORT_FAIL, failure.what());
    } catch (const Ort::Exception &error) {
        return status(error.GetOrtErrorCode(), error.what());
    } catch (const std::exception &error) {
        return status(ORT_FAIL, error.what());
    }
}

} // namespace graft::provider
