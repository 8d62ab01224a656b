file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(kiln_cli ${cli_sources})
set_target_properties(kiln_cli PROPERTIES OUTPUT_NAME kiln)
target_link_libraries(kiln_cli PRIVATE kiln OpenMP::OpenMP_C)
