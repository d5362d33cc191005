# The C++ tests and benchmarks, and the tools of ./dev vendors.
add_executable(pumice_eager_bench bench/eager.cpp)
target_link_libraries(pumice_eager_bench PRIVATE pumice fmt::fmt)

find_path(DRM_INCLUDE_DIR xf86drm.h)
if(DRM_INCLUDE_DIR AND NOT CMAKE_CROSSCOMPILING)
  add_library(i915_shim MODULE tests/vendors/i915_shim.cpp)
  set_target_properties(i915_shim PROPERTIES CXX_VISIBILITY_PRESET default)
  target_include_directories(i915_shim SYSTEM PRIVATE ${DRM_INCLUDE_DIR} ${DRM_INCLUDE_DIR}/libdrm)
endif()

FetchContent_MakeAvailable(googletest)
if(googletest_SOURCE_DIR)
  set(BUILD_GMOCK OFF CACHE BOOL "")
  add_subdirectory(${googletest_SOURCE_DIR} ${googletest_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
  target_compile_options(gtest PRIVATE ${unoptimized})
endif()

file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
add_executable(pumice_tests ${test_sources})
# The tests take longer to optimize than to run.
target_compile_options(pumice_tests PRIVATE ${unoptimized})
target_precompile_headers(pumice_tests PRIVATE src/base/standard.h <gtest/gtest.h> src/ir/graph.h)
add_executable(pumice_huge_tests tests/cpp/huge/huge_test.cpp)
add_executable(pumice_thread_tests tests/cpp/threads_test.cpp tests/cpp/data.cpp)
add_executable(pumice_run_tiles tests/vendors/run_tiles.cpp)
set_source_files_properties(tests/cpp/data.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS PUMICE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
foreach(tests pumice_tests pumice_huge_tests pumice_thread_tests pumice_run_tiles)
  target_link_libraries(${tests} PRIVATE ${parts} GTest::gtest_main)
endforeach()

enable_testing()
add_test(NAME pumice_tests COMMAND pumice_tests)
