# libMIOpen has a folder of its own, so that it never shadows a real ROCm by accident.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(MIOpen SHARED ${sources})
target_include_directories(MIOpen PUBLIC include PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(MIOpen PRIVATE kiln Threads::Threads)
target_link_options(MIOpen PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(MIOpen PROPERTIES SOVERSION 1 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/kiln/compat
                      INSTALL_RPATH $ORIGIN/../.. BUILD_WITH_INSTALL_RPATH ON)
