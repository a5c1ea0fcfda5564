# Only the tests and the Graph API call into Highway's library, and an older one has those functions.
add_library(hwy::hwy INTERFACE IMPORTED)
target_include_directories(hwy::hwy INTERFACE ${GRAFT_HEADERS})
if(NOT CMAKE_DISABLE_FIND_PACKAGE_dnnl)
    target_link_libraries(hwy::hwy INTERFACE ${GRAFT_ARM_LIBRARIES}/libhwy.so.1)
endif()
