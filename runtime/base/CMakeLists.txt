add_library(cupatch_base STATIC
  array.c buffer.c demangle.c duration.c error.c exit_handler.c io.c json.c lock.c map.c
  memory_file.c namespace.c path.c per_thread.c privilege.c ranges.c short_name.c signals.c
  stub_library.c text.c)
target_include_directories(cupatch_base PUBLIC .. ../include)
target_link_libraries(cupatch_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS} -l:libsupc++.a)
