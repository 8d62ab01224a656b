# Each file here is one program, named after it.
file(GLOB example_sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS example_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE kiln m)
endforeach()

# This one sees the stand-ins and nothing else.
set_target_properties(miopen_train PROPERTIES LINK_LIBRARIES "MIOpen;amdhip64")

# Only this one needs zlib, so it is built on request.
target_link_libraries(train PRIVATE z)
set_target_properties(train PROPERTIES EXCLUDE_FROM_ALL ON)
