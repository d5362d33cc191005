# Compiles the files of `target` several at a time, since most of the time of each goes to the same
# templates. Only files of one folder meet, so no two of those may define the same private name.
# scripts/units.py checks that none uses another's.
if(NOT DEFINED PUMICE_FILES_PER_UNIT)
  set(PUMICE_FILES_PER_UNIT 10)
endif()

function(compile_in_units target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(files ${target} SOURCES)
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    if(NOT DEFINED seen_in_${folder})
      set(seen_in_${folder} 0)
    endif()
    math(EXPR unit "${seen_in_${folder}} / ${PUMICE_FILES_PER_UNIT}")
    math(EXPR seen_in_${folder} "${seen_in_${folder}} + 1")
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${folder}_${unit})
  endforeach()
endfunction()
