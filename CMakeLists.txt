cmake_minimum_required(VERSION 3.25)
file(STRINGS include/pumice/version.h version REGEX "PUMICE_VERSION \"")
string(REGEX MATCH "[0-9.]+" version ${version})
project(pumice VERSION ${version} LANGUAGES C CXX)

option(PUMICE_PYTHON "Build the Python module, as a wheel always does" OFF)
option(PUMICE_TESTS "Build the C++ tests and benchmarks" OFF)
option(PUMICE_FUZZ "Build the fuzzers, which needs Clang" OFF)
option(PUMICE_SYSTEM_LIBRARIES "Fetch nothing, and link to the libraries that are installed" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
if(PUMICE_SYSTEM_LIBRARIES)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
endif()
if(MINGW)
  # The compiler's own libraries are on no user's machine.
  add_link_options(-static)
  add_compile_options(-Wa,-mbig-obj)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Such symbols could not be made local in the static library.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-gnu-unique>)
endif()

include(cmake/libraries.cmake)
include(cmake/units.cmake)

if(MSVC)
  add_compile_options(/utf-8 /bigobj /permissive- /Zc:preprocessor /Zc:__cplusplus /wd4251 /wd4275)
else()
  add_compile_options(-Wall -Wextra -Wpedantic -Wno-missing-field-initializers)
  set(unoptimized -O0)
endif()

# The GLSL files become entries of a map in src/codegen/glsl_files.cpp.
file(GLOB glsl_files CONFIGURE_DEPENDS src/kernels/*.glsl)
set(embedded ${PROJECT_BINARY_DIR}/generated/glsl_files.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${PROJECT_SOURCE_DIR}/src/kernels -D OUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_glsl.cmake
  DEPENDS ${glsl_files} cmake/embed_glsl.cmake)
add_custom_target(pumice_glsl DEPENDS ${embedded})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
set(system $<IF:$<PLATFORM_ID:Windows>,windows,posix>)
list(FILTER sources EXCLUDE REGEX "/platform_(windows|posix)\\.cpp$")
list(APPEND sources ${PROJECT_SOURCE_DIR}/src/base/platform_${system}.cpp)
set_source_files_properties(src/base/platform_${system}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(src/vk/allocator.cpp PROPERTIES COMPILE_OPTIONS -w)

add_library(pumice_internals INTERFACE)
target_include_directories(pumice_internals INTERFACE include src ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(pumice_internals INTERFACE PUMICE_BUILDING)
target_link_libraries(pumice_internals INTERFACE pumice_libraries)

# The library is built in parts, each with the headers that its files share precompiled. A part takes
# the files under src/ that match `pattern`, unless an earlier part has.
set(remaining ${sources})
set(parts "")
macro(add_part name pattern)
  set(files ${remaining})
  list(FILTER files INCLUDE REGEX "/src/(${pattern})[.]cpp$")
  list(REMOVE_ITEM remaining ${files})
  add_library(${name} OBJECT ${files})
  target_precompile_headers(${name} PRIVATE src/base/standard.h ${ARGN})
  target_link_libraries(${name} PUBLIC pumice_internals)
  compile_in_units(${name})
  list(APPEND parts ${name})
endmacro()
add_part(pumice_operators "(builder|lower|ops)/[^/]+|llm/(memory|sampling|step)" src/builder/common.h src/ops/registry.h)
add_part(pumice_runtime "(api|c|runtime)/[^/]+" include/pumice/pumice.h src/runtime/executable.h)
add_part(pumice_shaders "vk/(allocator|glsl|reflection|spirv)")
add_part(pumice_vulkan "vk/[^/]+" src/vk/vulkan.h)
add_part(pumice_core ".+" src/ir/graph.h src/ir/model.h)
add_dependencies(pumice_core pumice_glsl)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
include(cmake/linking.cmake)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(pumice_cli ${cli_sources} src/base/bytes.cpp src/base/files.cpp src/base/log.cpp
                           src/base/platform_${system}.cpp)
target_include_directories(pumice_cli PRIVATE src)
# The library's files of that name are in the way on Windows.
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice PDB_NAME pumice_cli ARCHIVE_OUTPUT_NAME pumice_cli
                                            INSTALL_RPATH ${origin}/../lib)
target_link_libraries(pumice_cli PRIVATE pumice pumice_cli11 pumice_libraries)
compile_in_units(pumice_cli)

if(PUMICE_PYTHON OR SKBUILD)
  include(cmake/python.cmake)
endif()
include(cmake/install.cmake)

if(PUMICE_FUZZ)
  # All that comes before a GPU.
  set(planning ${sources})
  list(FILTER planning EXCLUDE REGEX "/src/(api|c|llm|runtime|vk)/[^/]*$")
  add_library(pumice_planning STATIC ${planning} tests/fuzz/planning.cpp)
  add_dependencies(pumice_planning pumice_glsl)
  target_link_libraries(pumice_planning PUBLIC pumice_internals)
  target_precompile_headers(pumice_planning PRIVATE src/base/standard.h)
  foreach(reader npy pt2 pte size_expression)
    add_executable(fuzz_${reader} tests/fuzz/${reader}.cpp)
    target_link_libraries(fuzz_${reader} PRIVATE pumice_planning)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

if(PUMICE_TESTS)
  include(cmake/tests.cmake)
endif()
