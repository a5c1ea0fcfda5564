# Each example checks its own result, and is a test.
file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(example_${name} ${source})
    # Graft has to come before oneDNN on the link line, which its target sees to.
    target_link_libraries(example_${name} PRIVATE graft::graft)
    add_test(NAME example/${name} COMMAND example_${name})
endforeach()
