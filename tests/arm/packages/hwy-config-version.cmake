include(${GRAFT_HEADERS}/../lib/cmake/hwy/hwy-config-version.cmake)
