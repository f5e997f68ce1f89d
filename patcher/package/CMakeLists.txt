# What an install has besides the programs, and the packages that CPack makes of it.
set(manual ${PROJECT_BINARY_DIR}/share/man/man1/cupatch.1)
set(completion ${PROJECT_BINARY_DIR}/share/bash-completion/completions/cupatch)
add_custom_command(
  OUTPUT ${manual} ${completion}
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/from_help.py
          ${manual} ${completion} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:cupatch>
  DEPENDS cupatch from_help.py manual.1.in completion.bash.in
  COMMENT "Writing the man page and the bash completion"
  VERBATIM)
add_custom_target(cupatch_manual ALL DEPENDS ${manual} ${completion})

install(FILES ${manual} DESTINATION share/man/man1)
install(FILES ${completion} DESTINATION share/bash-completion/completions)
install(FILES ${PROJECT_SOURCE_DIR}/README.md NOTICES DESTINATION share/doc/cupatch)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/cupatch)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/fixtures/examples ${PROJECT_SOURCE_DIR}/fixtures/hooks
        DESTINATION share/doc/cupatch/fixtures)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME cupatch-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The cupatch maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "A patched program needs no LD_PRELOAD, no rebuild and no environment.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/compress_manual.cmake)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CUPATCH_DEBIAN_ARCHITECTURE})
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
if(CUPATCH_SYSROOT)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.17)")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
include(CPack)
