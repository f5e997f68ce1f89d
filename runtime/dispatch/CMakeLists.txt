add_library(cupatch_dispatch STATIC binding.c chain.c layers.c leave.c observe.c port.c)
target_link_libraries(cupatch_dispatch PUBLIC cupatch_api PRIVATE cupatch_machine)
