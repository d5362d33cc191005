# Makes the shared and the static library from `objects`, and keeps all but Pumice's names inside.

# The C functions, and the C++ functions, classes and virtual tables of the namespace.
set(own_symbols pumice_* _ZN6pumice* _ZNK6pumice* _ZTIN6pumice* _ZTSN6pumice* _ZTVN6pumice*)
set(symbol_list ${PROJECT_BINARY_DIR}/generated/symbols.txt)

add_library(pumice SHARED ${objects})
target_link_libraries(pumice PRIVATE pumice_libraries)
# Until 1.0, each minor version may change the binary interface.
set_target_properties(pumice PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(WIN32)
  set_target_properties(pumice PROPERTIES PREFIX "")
elseif(APPLE)
  file(GENERATE OUTPUT ${symbol_list} CONTENT "_$<JOIN:${own_symbols},\n_>\n")
  target_link_options(pumice PRIVATE LINKER:-exported_symbols_list,${symbol_list})
else()
  file(GENERATE OUTPUT ${symbol_list} CONTENT "{ global: $<JOIN:${own_symbols},$<SEMICOLON> >; local: *; };\n")
  # Its threads and its devices last as long as the process, so its code must too.
  target_link_options(pumice PRIVATE LINKER:--version-script=${symbol_list} LINKER:-z,nodelete LINKER:--gc-sections)
endif()
if(NOT SKBUILD)
  # With a run path of its own, it does not look for Vulkan's loader on the application's.
  set_target_properties(pumice PROPERTIES INSTALL_RPATH ${origin})
endif()
set(libraries pumice)

if(built_in)
  list(TRANSFORM built_in REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE built_in_objects)
  if(WIN32 OR APPLE)
    add_library(pumice_static STATIC ${objects} ${built_in_objects})
  else()
    # All is linked into one object first, in which the other libraries' names become local.
    set(whole ${PROJECT_BINARY_DIR}/pumice.o)
    list(TRANSFORM own_symbols PREPEND --keep-global-symbol= OUTPUT_VARIABLE kept)
    set(linked ${objects} ${built_in_objects})
    # Precompiled headers count among a target's objects.
    list(TRANSFORM linked REPLACE ".+" "$<FILTER:\\0,EXCLUDE,ch$>")
    add_custom_command(
      OUTPUT ${whole}
      COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ${whole} ${linked}
      COMMAND ${CMAKE_OBJCOPY} --wildcard ${kept} --discard-locals ${whole}
      DEPENDS ${parts} ${built_in} ${linked}
      COMMAND_EXPAND_LISTS VERBATIM)
    add_library(pumice_static STATIC ${whole})
    set_target_properties(pumice_static PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME pumice)
  endif()
  target_compile_definitions(pumice_static INTERFACE PUMICE_STATIC)
  target_link_libraries(pumice_static INTERFACE ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS})
  if(SKBUILD) # It would double the size of a wheel.
    set_target_properties(pumice_static PROPERTIES EXCLUDE_FROM_ALL ON)
  else()
    list(APPEND libraries pumice_static)
  endif()
endif()

foreach(library IN LISTS libraries)
  add_library(pumice::${library} ALIAS ${library})
  target_compile_features(${library} INTERFACE cxx_std_20)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:include>)
endforeach()
