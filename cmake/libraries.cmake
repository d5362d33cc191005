# The libraries that Pumice is built with. It leaves these:
#   pumice_libraries   a target for all that the library needs
#   pumice_cli11       a target for the command line
#   built_in           the static libraries that go into Pumice's own
#   licences           pairs of a library's name and its licence file
include(${CMAKE_CURRENT_LIST_DIR}/sources.cmake)

find_package(Threads REQUIRED)
add_library(pumice_libraries INTERFACE)
add_library(pumice_cli11 INTERFACE)
target_link_libraries(pumice_libraries INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
set(licences "")

# Gives `target` the folder that has `header`, from an installed package or else from its source.
function(use_headers target name header licence)
  if(NOT PUMICE_SYSTEM_LIBRARIES)
    FetchContent_MakeAvailable(${name})
  endif()
  if(${name}_SOURCE_DIR)
    find_path(${name}_HEADERS ${header} PATHS ${${name}_SOURCE_DIR} PATH_SUFFIXES include vulkan-headers/include
              NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
    cmake_path(ABSOLUTE_PATH licence BASE_DIRECTORY ${${name}_HEADERS} NORMALIZE)
    set(licences ${licences} ${name} ${licence} PARENT_SCOPE)
  else()
    # A package's CMake files lie two or three folders below its prefix.
    find_path(${name}_HEADERS ${header} HINTS ${${name}_DIR}/../../.. ${${name}_DIR}/../..
              PATH_SUFFIXES include include/vma vma REQUIRED)
  endif()
  target_include_directories(${target} SYSTEM INTERFACE ${${name}_HEADERS})
endfunction()

if(PUMICE_SYSTEM_LIBRARIES)
  find_package(fmt 11 CONFIG REQUIRED)
  find_package(glslang CONFIG REQUIRED)
  find_package(SPIRV-Tools CONFIG REQUIRED)
  find_package(ZLIB REQUIRED)
  find_library(DEFLATE_LIBRARY deflate REQUIRED)
  find_library(MINIZIP_LIBRARY minizip REQUIRED)
  use_headers(pumice_libraries libdeflate libdeflate.h "")
  use_headers(pumice_libraries minizip minizip/unzip.h "")
  use_headers(pumice_libraries spirv_headers glslang/SPIRV/spirv.hpp11 "")
  # Which of the two it has depends on how it was built.
  set(validator $<IF:$<TARGET_EXISTS:SPIRV-Tools-static>,SPIRV-Tools-static,SPIRV-Tools>)
  target_link_libraries(
    pumice_libraries INTERFACE fmt::fmt glslang::glslang glslang::glslang-default-resource-limits
                               ${validator} ${DEFLATE_LIBRARY} ${MINIZIP_LIBRARY} ZLIB::ZLIB)
else()
  # These are always built here, as static libraries, so that an application may have its own.
  FetchContent_MakeAvailable(glslang spirv_tools spirv_headers fmt libdeflate zlib)
  block()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # Variables decide their options.
    set(BUILD_SHARED_LIBS OFF)
    set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
    foreach(option BUILD_EXTERNAL ENABLE_GLSLANG_BINARIES ENABLE_HLSL ENABLE_OPT SPIRV_WERROR
                   LIBDEFLATE_BUILD_SHARED_LIB LIBDEFLATE_BUILD_GZIP LIBDEFLATE_COMPRESSION_SUPPORT
                   LIBDEFLATE_DECOMPRESSION_SUPPORT LIBDEFLATE_ZLIB_SUPPORT FMT_INSTALL FMT_OS)
      set(${option} OFF)
    endforeach()
    # A std::bad_alloc must be able to pass through glslang.
    set(ENABLE_EXCEPTIONS ON)
    set(SPIRV_SKIP_EXECUTABLES ON)
    set(SKIP_SPIRV_TOOLS_INSTALL ON)
    set(SPIRV-Headers_SOURCE_DIR ${spirv_headers_SOURCE_DIR})
    foreach(name glslang spirv_tools fmt libdeflate)
      add_subdirectory(${${name}_SOURCE_DIR} ${${name}_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
    endforeach()
  endblock()

  # Only users' own shaders are validated, so speed matters less there than the time to build.
  target_compile_options(SPIRV-Tools-static PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Og>)
  target_precompile_headers(SPIRV-Tools-static PRIVATE ${spirv_tools_SOURCE_DIR}/source/val/validation_state.h <sstream>)

  set(zlib_files adler32 crc32 deflate inffast inflate inftrees trees zutil contrib/minizip/ioapi
                 contrib/minizip/unzip contrib/minizip/zip)
  list(TRANSFORM zlib_files REPLACE ".+" "${zlib_SOURCE_DIR}/\\0.c")
  add_library(pumice_minizip STATIC ${zlib_files})
  target_include_directories(pumice_minizip SYSTEM PUBLIC ${zlib_SOURCE_DIR} ${zlib_SOURCE_DIR}/contrib)
  target_compile_definitions(pumice_minizip PRIVATE NOCRYPT NOUNCRYPT)

  set(built_in glslang-default-resource-limits glslang SPIRV-Tools-static fmt libdeflate_static pumice_minizip)
  target_link_libraries(pumice_libraries INTERFACE ${built_in})
  # glslang's headers are installed in another layout than that of its source.
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/glslang/SPIRV/GlslangToSpv.h
       CONTENT "#include <SPIRV/GlslangToSpv.h>\n")
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/glslang/SPIRV/spirv.hpp11
       CONTENT "#include <SPIRV/spirv.hpp11>\n")
  list(APPEND licences
       glslang ${glslang_SOURCE_DIR}/LICENSE.txt
       spirv_tools ${spirv_tools_SOURCE_DIR}/LICENSE
       spirv_headers ${spirv_headers_SOURCE_DIR}/LICENSE
       fmt ${fmt_SOURCE_DIR}/LICENSE
       libdeflate ${libdeflate_SOURCE_DIR}/COPYING
       zlib ${zlib_SOURCE_DIR}/LICENSE
       minizip ${zlib_SOURCE_DIR}/contrib/minizip/LICENSE.Info-Zip)
endif()

use_headers(pumice_libraries vulkan_headers vulkan/vulkan_raii.hpp ../LICENSES/Apache-2.0.txt)
use_headers(pumice_libraries vulkan_memory_allocator vk_mem_alloc.h ../LICENSE.txt)
use_headers(pumice_libraries nlohmann_json nlohmann/json.hpp ../LICENSE.MIT)
use_headers(pumice_libraries flatbuffers flatbuffers/verifier.h ../LICENSE)
use_headers(pumice_libraries xxhash xxhash.h LICENSE)
use_headers(pumice_cli11 cli11 CLI/CLI.hpp ../LICENSE)
