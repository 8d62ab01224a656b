# The library exports, and the headers declare, exactly the functions of abi.def.
function(expect_same what text pattern)
    string(REGEX MATCHALL "${pattern}" found "${text}")
    list(TRANSFORM found REPLACE "${pattern}" "\\1")
    set(missing ${expected})
    list(REMOVE_ITEM missing ${found})
    list(REMOVE_ITEM found ${expected})
    if(missing OR found)
        message(FATAL_ERROR "${what} lack [${missing}], and abi.def lacks [${found}]")
    endif()
endfunction()

file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/abi.def expected REGEX "^FUNCTION")
list(TRANSFORM expected REPLACE "^FUNCTION\\(([A-Za-z0-9_]+),.*" "\\1")

file(GLOB_RECURSE headers ${HEADERS}/*.h)
execute_process(COMMAND ${CMAKE_COMMAND} -E cat ${headers} OUTPUT_VARIABLE declarations COMMAND_ERROR_IS_FATAL ANY)
expect_same("the headers" "${declarations}" "(miopen[A-Za-z0-9_]+)\\(")

execute_process(COMMAND ${NM} -D --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
list(TRANSFORM expected APPEND @@MIOPEN_HIP_1)
list(APPEND expected MIOPEN_HIP_1)
expect_same("the exports" "${symbols}" " [A-Za-z] ([^\n]+)")

execute_process(COMMAND ${READELF} -d ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic MATCHES "soname: .libMIOpen\\.so\\.1]" OR NOT dynamic MATCHES "path: .\\$ORIGIN/\\.\\./\\.\\.]")
    message(FATAL_ERROR "the soname or the relative path to libkiln is wrong:\n${dynamic}")
endif()
