# Installs kiln, builds outside/ against it with no path to the libraries, and starts the program with `kiln run`.
function(run)
    execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
    set(output "${output}" PARENT_SCOPE)
endfunction()

set(root "${BUILD}/outside project")
file(REMOVE_RECURSE ${root})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${root}/first)
file(RENAME ${root}/first ${root}/moved)
run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/outside -B ${root}/build -DCMAKE_SKIP_RPATH=ON
    -DCMAKE_PREFIX_PATH=${root}/moved/${LIBDIR}/kiln/compat -DCMAKE_CXX_FLAGS=${FLAGS})
run(${CMAKE_COMMAND} --build ${root}/build)
run(${root}/moved/bin/kiln run -- ${root}/build/relu)
if(NOT output STREQUAL "0 2\n")
    message(FATAL_ERROR "the program printed \"${output}\"")
endif()
