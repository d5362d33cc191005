# cmake -S examples/own_glslang -B build -DCMAKE_PREFIX_PATH=<where Pumice is installed>
cmake_minimum_required(VERSION 3.20)
project(own_glslang LANGUAGES CXX)

find_package(pumice 0.1 REQUIRED)
find_package(Threads REQUIRED)
find_package(glslang CONFIG REQUIRED) # On Debian: apt install glslang-dev glslang-tools
set(glslang glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits)

add_executable(own_glslang own_glslang.cpp)
target_link_libraries(own_glslang PRIVATE pumice::pumice ${glslang})

if(TARGET pumice::pumice_static) # A wheel has only the shared library.
  add_executable(own_glslang_static own_glslang.cpp)
  target_link_libraries(own_glslang_static PRIVATE pumice::pumice_static ${glslang})
endif()
