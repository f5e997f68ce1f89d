/* What the recorder keeps of modules, for the files that store their images and their variables. */
#ifndef CUPATCH_TOOLS_RECORD_MODULES_H
#define CUPATCH_TOOLS_RECORD_MODULES_H

#include "tools/record/host_visible.h"

struct managed_variable {
    struct record_variable record;
    struct region *region;
};

/* One whose address the program has. */
struct asked_variable {
    const char *name;
    uint64_t context;
    bool is_managed;
};

/* A shared_variable whose symbols last. */
struct borrowed_variable {
    const char *symbol, *owner_symbol;
    uint64_t size;
    bool is_constant;
};

/* A module or library as replay loads it, in one context. */
struct module_instance {
    LIST_ENTRY(module_instance) link, sibling_link;
    struct recorded_module *module; /* NULL once a stand-in has been unloaded */
    uint64_t id;
    uint64_t context;     /* 0 before any was current */
    struct map announced; /* the addresses of its variables */
    bool is_unsaved;      /* it is older than the window, which has yet to store its variables */
};

/* In the slot of what a load gave. */
struct recorded_module {
    struct record_module record; /* without its id */
    const struct module *loaded;
    unsigned file; /* the latest that had begun when it was loaded */
    struct whole_image image;
    bool for_debugging;
    bool lost_option; /* one that changes its code, and that the record cannot hold */
    uint64_t context; /* of a module that is no library */
    LIST_HEAD(, module_instance) instances;
    struct ARRAY(struct managed_variable) managed; /* these outlive a context */
    struct ARRAY(struct asked_variable) asked;     /* if a window is set */

    /* Swapping has loaded it. It is used only while the module that it stands in for is loaded. */
    bool stands_in;
    struct recorded_module *owner;
    struct ARRAY(struct borrowed_variable) borrowed;
};

/* In the context that records go to, unless it has its own. NULL without memory. */
struct module_instance *instance_of(const struct recorded_call *current,
                                    struct recorded_module *module);

bool instances_are_unsaved(void);

/* Gives each once, and then NULL. */
struct module_instance *instance_take_unsaved(void);

void announce_managed(struct module_instance *instance, struct managed_variable *variable);

/* The one lasting copy; NULL without memory. */
const char *variable_name(const char *name);

#endif
