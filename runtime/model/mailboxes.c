/* A mailbox is never freed, but serves one context after another, so any thread may look into it.
 */
#include "base/signals.h"
#include "model/internal.h"

#include <string.h>

#include "cuda/host_pages.h"

#define MAILBOX_BYTES (MAILBOX_REPORTS * sizeof(struct check_report))

static struct mailbox *_Atomic mailboxes;

/* Whoever has waited for the work goes on only when its errors have been told. */
static struct lock collecting;

static struct mailbox *take_closed(void (*take)(const struct check_report *report))
{
    HOLD_SIGNALS;
    global_lock();
    struct mailbox *mailbox = mailboxes;
    while (mailbox && mailbox->take)
        mailbox = mailbox->next;
    if (!mailbox && (mailbox = calloc(1, sizeof *mailbox))) {
        mailbox->reports = host_pages_new(MAILBOX_BYTES);
        mailbox->next = mailboxes;
        if (mailbox->reports) {
            mailboxes = mailbox;
        } else {
            free(mailbox);
            mailbox = NULL;
        }
    }
    if (mailbox)
        mailbox->take = take;
    global_unlock();
    return mailbox;
}

struct mailbox *mailbox_open(void (*take)(const struct check_report *report), struct error *error)
{
    struct mailbox *mailbox = take_closed(take);
    int status = mailbox
                   ? host_pages_register(mailbox->reports, MAILBOX_BYTES, &mailbox->device_address)
                   : CUDA_ERROR_OUT_OF_MEMORY;
    if (driver_did(status, "pin memory for its reports", error))
        return mailbox;
    mailbox_close(mailbox);
    return NULL;
}

static bool has_news(const struct mailbox *mailbox)
{
    size_t taken = mailbox->taken;
    return taken < MAILBOX_REPORTS
        && __atomic_load_n(&mailbox->reports[taken].address, __ATOMIC_ACQUIRE);
}

static void collect(struct mailbox *mailbox)
{
    if (!has_news(mailbox) || lock_is_held(&collecting))
        return;
    lock_take(&collecting);
    for (; mailbox->take && has_news(mailbox); mailbox->taken++)
        mailbox->take(&mailbox->reports[mailbox->taken]);
    lock_release(&collecting);
}

void mailbox_close(struct mailbox *mailbox)
{
    if (!mailbox)
        return;
    collect(mailbox);
    lock_take(&collecting);
    memset(mailbox->reports, 0, MAILBOX_BYTES);
    mailbox->taken = 0;
    mailbox->take = NULL;
    lock_release(&collecting);
}

void mailboxes_collect(void)
{
    for (struct mailbox *each = mailboxes; each; each = each->next)
        collect(each);
}

void mailboxes_call_left(void)
{
    lock_abandon(&collecting);
}

void mailboxes_after_fork(void)
{
    mailboxes = NULL;
    collecting = (struct lock){0};
}
