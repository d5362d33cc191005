# The Python module.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED NO_CMAKE_FIND_ROOT_PATH)
file(GLOB python_sources CONFIGURE_DEPENDS python/*.cpp)
nanobind_add_module(_core NOMINSIZE STABLE_ABI NB_SUPPRESS_WARNINGS ${python_sources})
target_include_directories(_core PRIVATE src)
target_link_libraries(_core PRIVATE pumice)
compile_in_units(_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH ${origin}/lib)
install(TARGETS _core LIBRARY DESTINATION .)

file(GLOB licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
# The hash table within nanobind has its licence only at the top of its headers.
file(READ ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h header)
string(REGEX REPLACE "#ifndef.*" "" comment "${header}")
file(WRITE ${PROJECT_BINARY_DIR}/generated/robin_map.txt "${comment}")
list(APPEND licences nanobind ${licence} robin_map ${PROJECT_BINARY_DIR}/generated/robin_map.txt)
