include(${GRAFT_HEADERS}/../lib/cmake/dnnl/dnnl-config-version.cmake)
