# Writes each GLSL file in FOLDER to OUTPUT as {"name", R"glsl(text)glsl"},
file(GLOB paths ${FOLDER}/*.glsl)
set(entries "")
foreach(path IN LISTS paths)
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"glsl(${text})glsl\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
