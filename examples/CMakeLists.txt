# Each example checks its own result, and is a test.
file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(example_${name} ${source})
    # Graft has to come before oneDNN on the link line, which its target sees to.
    target_link_libraries(example_${name} PRIVATE graft::graft)
    add_test(NAME example/${name} COMMAND example_${name})
endforeach()

# These need a model, so ./dev test-onnx runs them.
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(TARGET graft_onnx AND ONNXRUNTIME_LIBRARY)
    foreach(language c cpp)
        add_executable(example_onnx_${language} onnx/session.${language})
        target_include_directories(example_onnx_${language} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
        target_link_libraries(example_onnx_${language} PRIVATE ${ONNXRUNTIME_LIBRARY})
    endforeach()
endif()
