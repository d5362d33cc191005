cmake_minimum_required(VERSION 3.26)
project(pumice VERSION 0.1.0 LANGUAGES CXX)

option(PUMICE_PYTHON "Build the Python module" ON)
option(PUMICE_TESTS "Build the C++ tests and benchmarks" OFF)
option(PUMICE_FUZZ "Build the fuzzers, which needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(PUMICE_VERSION="${PROJECT_VERSION}")

find_package(fmt CONFIG REQUIRED)
find_package(glslang CONFIG REQUIRED)
find_package(libdeflate CONFIG REQUIRED)
find_package(miniz CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(SPIRV-Tools-opt CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_raii.hpp REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/verifier.h REQUIRED)

# Installed files find the shared libraries where the build found them.
get_filename_component(CMAKE_INSTALL_RPATH ${glslang_DIR}/../.. ABSOLUTE)

# The GLSL files become entries of a map in src/codegen/glsl_files.cpp.
file(GLOB glsl_files CONFIGURE_DEPENDS src/kernels/*.glsl)
set(embedded ${PROJECT_BINARY_DIR}/generated/glsl_files.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${PROJECT_SOURCE_DIR}/src/kernels -D OUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_glsl.cmake
  DEPENDS ${glsl_files} cmake/embed_glsl.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
set(vulkan_sources ${sources})
list(FILTER vulkan_sources INCLUDE REGEX "/src/vk/")
list(FILTER vulkan_sources EXCLUDE REGEX "/(allocator|glsl|reflection)\\.cpp$")
list(REMOVE_ITEM sources ${vulkan_sources})
set_source_files_properties(src/vk/allocator.cpp PROPERTIES COMPILE_OPTIONS -w)

add_library(pumice_internals INTERFACE)
target_include_directories(pumice_internals INTERFACE include src ${PROJECT_BINARY_DIR}/generated)
target_include_directories(pumice_internals SYSTEM INTERFACE ${VULKAN_INCLUDE_DIR} ${FLATBUFFERS_INCLUDE_DIR})
target_compile_definitions(pumice_internals INTERFACE PUMICE_BUILDING)
target_link_libraries(
  pumice_internals INTERFACE fmt::fmt glslang::glslang glslang::glslang-default-resource-limits
                             libdeflate::libdeflate_shared miniz::miniz nlohmann_json::nlohmann_json
                             SPIRV-Tools-opt Threads::Threads ${CMAKE_DL_LIBS})

add_library(pumice_core OBJECT ${sources} ${embedded})
add_library(pumice_vulkan OBJECT ${vulkan_sources})
target_precompile_headers(pumice_core PRIVATE src/base/standard.h)
target_precompile_headers(pumice_vulkan PRIVATE src/base/standard.h src/vk/vulkan.h)
target_link_libraries(pumice_core PUBLIC pumice_internals)
target_link_libraries(pumice_vulkan PUBLIC pumice_internals)

add_library(pumice SHARED)
add_library(pumice::pumice ALIAS pumice)
target_link_libraries(pumice PRIVATE pumice_core pumice_vulkan)
target_compile_features(pumice PUBLIC cxx_std_20)
target_include_directories(pumice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)

add_executable(pumice_cli cli/main.cpp cli/check.cpp cli/commands.cpp cli/outputs.cpp src/base/bytes.cpp src/base/platform.cpp)
target_include_directories(pumice_cli PRIVATE src)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice INSTALL_RPATH "$ORIGIN/../lib;${CMAKE_INSTALL_RPATH}")
target_link_libraries(pumice_cli PRIVATE pumice fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)

# In a wheel the prefix is the package's own folder, so the package holds the tool, the library,
# the headers and the CMake files.
install(TARGETS pumice EXPORT pumice LIBRARY DESTINATION lib)
install(TARGETS pumice_cli RUNTIME DESTINATION bin)
install(DIRECTORY include/pumice DESTINATION include)
install(EXPORT pumice NAMESPACE pumice:: FILE pumice-config.cmake DESTINATION lib/cmake/pumice)

if(PUMICE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB python_sources CONFIGURE_DEPENDS python/*.cpp)
  nanobind_add_module(_core NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS ${python_sources})
  target_include_directories(_core PRIVATE src)
  target_link_libraries(_core PRIVATE pumice)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _core LIBRARY DESTINATION .)
endif()

if(PUMICE_FUZZ)
  # All that comes before a GPU.
  set(planning ${sources})
  list(FILTER planning EXCLUDE REGEX "/src/(api|llm|runtime|vk)/")
  add_library(pumice_planning STATIC ${planning} tests/fuzz/planning.cpp ${embedded})
  target_link_libraries(pumice_planning PUBLIC pumice_internals)
  target_precompile_headers(pumice_planning PRIVATE src/base/standard.h)
  foreach(reader npy pt2 pte size_expression)
    add_executable(fuzz_${reader} tests/fuzz/${reader}.cpp)
    target_link_libraries(fuzz_${reader} PRIVATE pumice_planning)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

if(PUMICE_TESTS)
  add_executable(pumice_eager_bench bench/eager.cpp)
  target_link_libraries(pumice_eager_bench PRIVATE pumice fmt::fmt)

  find_path(DRM_INCLUDE_DIR xf86drm.h)
  if(DRM_INCLUDE_DIR)
    add_library(i915_shim MODULE tests/vendors/i915_shim.cpp)
    set_target_properties(i915_shim PROPERTIES CXX_VISIBILITY_PRESET default)
    target_include_directories(i915_shim SYSTEM PRIVATE ${DRM_INCLUDE_DIR} ${DRM_INCLUDE_DIR}/libdrm)
  endif()

  find_package(GTest CONFIG REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(pumice_tests ${test_sources})
  set_source_files_properties(tests/cpp/misuse_test.cpp tests/cpp/threads_test.cpp
                              PROPERTIES COMPILE_DEFINITIONS PUMICE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  # The tests take longer to optimize than to run.
  target_compile_options(pumice_tests PRIVATE $<$<NOT:$<CXX_COMPILER_ID:MSVC>>:-O0>)
  target_precompile_headers(pumice_tests PRIVATE src/base/standard.h <gtest/gtest.h>)
  add_executable(pumice_huge_tests tests/cpp/huge/huge_test.cpp)
  add_executable(pumice_thread_tests tests/cpp/threads_test.cpp)
  add_executable(pumice_run_tiles tests/vendors/run_tiles.cpp)
  foreach(tests pumice_tests pumice_huge_tests pumice_thread_tests pumice_run_tiles)
    target_link_libraries(${tests} PRIVATE pumice_core pumice_vulkan GTest::gtest_main)
    # GoogleTest may need a newer C++ library than the compiler's. It finds its own when it runs.
    target_link_options(${tests} PRIVATE LINKER:--allow-shlib-undefined)
  endforeach()
endif()
