# cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=<the folder of the installed pumice package>
cmake_minimum_required(VERSION 3.20)
project(pumice_c_example LANGUAGES C)

set(CMAKE_C_STANDARD 99)
find_package(pumice 0.1 REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE pumice::pumice)
