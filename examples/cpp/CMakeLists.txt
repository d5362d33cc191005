# cmake -S examples/cpp -B build -DCMAKE_PREFIX_PATH=<the folder of the installed pumice package>
cmake_minimum_required(VERSION 3.20)
project(top_score LANGUAGES CXX)

find_package(pumice REQUIRED)
add_executable(top_score top_score.cpp)
target_link_libraries(top_score PRIVATE pumice::pumice)
