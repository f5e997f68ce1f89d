/* Work for the very end of the process, after every atexit handler and destructor. */
#ifndef CUPATCH_BASE_EXIT_HANDLER_H
#define CUPATCH_BASE_EXIT_HANDLER_H

struct exit_handler {
    void (*run)(void);
    struct exit_handler *next;
};

/* The last added runs first. `handler` must last. */
void exit_handler_add(struct exit_handler *handler);

#endif
