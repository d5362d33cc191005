# cmake -S examples/cpp -B build -DCMAKE_PREFIX_PATH=<the folder of the installed pumice package>
cmake_minimum_required(VERSION 3.20)
project(pumice_examples LANGUAGES CXX)

find_package(pumice 0.1 REQUIRED)
foreach(name top_score tensors own_operator generate frames)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE pumice::pumice)
endforeach()

# Only this one needs Vulkan's headers. It loads Vulkan when it runs.
find_path(VULKAN_HEADERS vulkan/vulkan_raii.hpp HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(VULKAN_HEADERS)
  add_executable(own_image own_image.cpp)
  target_include_directories(own_image SYSTEM PRIVATE ${VULKAN_HEADERS})
  target_link_libraries(own_image PRIVATE pumice::pumice ${CMAKE_DL_LIBS})
else()
  message(STATUS "Leaving out own_image: set VULKAN_SDK to a folder that has include/vulkan")
endif()
