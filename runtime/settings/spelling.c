/* Which setting a name was meant for. Hooks have CUPATCH_ variables of their own, and so has the
 * project's build, so a name that resembles no setting is nobody's mistake. */
#include "settings/settings.h"

#include <string.h>

#define PROJECT "CUPATCH"
#define LONGEST_NAME 40

/* A name's letters and digits, in capitals. */
struct letters {
    char text[LONGEST_NAME + 1];
    size_t length;
};

static struct letters letters_of(const char *name)
{
    struct letters letters = {.length = 0};
    for (; *name && *name != '=' && letters.length < LONGEST_NAME; name++) {
        char capital = (char)(*name >= 'a' && *name <= 'z' ? *name - 'a' + 'A' : *name);
        if ((capital >= 'A' && capital <= 'Z') || (capital >= '0' && capital <= '9'))
            letters.text[letters.length++] = capital;
    }
    return letters;
}

/* Whether at most that many letters are missing, extra, wrong or swapped with the next. */
static bool is_within(const char *one, const char *other, int slips) /* NOLINT(misc-no-recursion) */
{
    for (; *one && *one == *other; one++)
        other++;
    if (slips == 0 || (!*one && !*other))
        return *one == *other;
    bool both = *one && *other;
    return (*one && is_within(one + 1, other, slips - 1))
        || (*other && is_within(one, other + 1, slips - 1))
        || (both && is_within(one + 1, other + 1, slips - 1))
        || (both && one[0] == other[1] && one[1] == other[0]
            && is_within(one + 2, other + 2, slips - 1));
}

static bool is_typo_of(const char *given, const char *known)
{
    return is_within(given, known, strlen(known) > 6 ? 2 : 1);
}

/* As LOG_FILE or TRACING. */
static bool is_longer_form_of(const char *given, const char *known)
{
    static const char *const endings[] = {"FILE", "PATH", "DIR",    "FOLDER", "SIZE",
                                          "LIB",  "ING",  "ISTICS", "URE",    "S"};
    for (size_t i = 0; i < COUNT_OF(endings) && strncmp(given, known, 3) == 0; i++) {
        if (!text_ends_with(given, endings[i]))
            continue;
        struct letters stem = letters_of(given);
        stem.text[stem.length - strlen(endings[i])] = '\0';
        if (is_within(stem.text, known, 1))
            return true;
    }
    return strlen(known) > 7 && text_ends_with(given, known);
}

/* As MEM_LIMIT or HEAP. */
static bool is_shorter_form_of(const char *given, const char *known)
{
    const char *rest = given;
    for (const char *letter = known; *letter; letter++)
        rest += *rest == *letter;
    return (!*rest && strlen(given) > 4 && strncmp(given, known, 3) == 0)
        || (strlen(known) > 7 && strlen(given) > 3 && text_ends_with(known, given));
}

/* What follows the prefix, which may have slips of its own, as in CUDAPATCH_LOG. Or NULL. */
static const char *after_prefix(struct letters *name)
{
    if (text_starts_with(name->text, PROJECT))
        return name->text + strlen(PROJECT);
    char *last = text_starts_with(name->text, "CU") ? strchr(name->text, 'H') : NULL;
    if (!last)
        return NULL;
    *last = '\0';
    return is_within(name->text, "CUPATC", 2) ? last + 1 : NULL;
}

bool setting_guess(const char *name, enum setting *meant)
{
    static bool (*const likenesses[])(const char *given, const char *known) = {
        is_typo_of, is_shorter_form_of, is_longer_form_of};
    struct letters whole = letters_of(name);
    const char *given = after_prefix(&whole);
    if (!given || !*given)
        return false;

    struct letters known[SETTING_COUNT];
    for (enum setting setting = 0; setting < SETTING_COUNT; setting++)
        known[setting] = letters_of(setting_name(setting) + strlen(PROJECT));
    for (size_t i = 0; i < COUNT_OF(likenesses); i++) {
        for (*meant = 0; *meant < SETTING_COUNT; ++*meant) {
            if (likenesses[i](given, known[*meant].text))
                return true;
        }
    }
    return false;
}
