#include "stacks/places.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#include "base/demangle.h"
#include "base/lock.h"
#include "base/signals.h"
#include "base/text.h"
#include "stacks/internal.h"

const struct place no_users_place = {.function = "(no line of yours)"};

/* What a place means to the search for the user's own. */
enum standing {
    STANDING_LIBRARY,
    STANDING_CUDA_ENTRY, /* all that it calls is CUDA's too, whatever the names */
    STANDING_VAGUE,      /* the user's, but only an offset, or a line of "<string>" */
    STANDING_USERS,
    STANDING_COUNT,
};

struct known_place {
    struct place place;
    enum standing standing;
};

struct known_frame {
    size_t count;
    const struct place *items[];
};

/* Answers are read with no lock. The lock is for finding new ones. */
static struct {
    struct lock lock;
    struct map texts, objects, places, native_frames, python_frames;
} known;

/* Another thread of the parent may have been in the middle of a search. */
static void forget_after_fork(void)
{
    if (known.lock.owner)
        memset(&known, 0, sizeof known);
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_after_fork);
}

/* Makes the key's texts last. */
static bool keep(struct memo_key *key)
{
    key->first = map_intern(&known.texts, key->first);
    key->second = map_intern(&known.texts, key->second);
    return key->first && key->second;
}

/* Gives the answer to the key, for which `make` is called once. NULL without memory. */
static void *recall(struct map *memo, struct memo_key key,
                    void *(*make)(struct memo_key key, const void *context), const void *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *answer = memo_get(memo, key);
    if (answer)
        return answer;

    HOLD_SIGNALS;
    int kept = errno;
    pthread_once(&once, watch_forks);
    lock_take(&known.lock);
    answer = memo_get(memo, key);
    if (!answer && keep(&key) && (answer = make(key, context)) && !memo_put(memo, key, answer)) {
        free(answer);
        answer = NULL;
    }
    lock_release(&known.lock);
    errno = kept;
    return answer;
}

static void *make_place(struct memo_key key, const void *model)
{
    struct known_place *it = malloc(sizeof *it);
    if (it) {
        *it = *(const struct known_place *)model;
        it->place.file = *key.first ? key.first : NULL;
        it->place.function = key.second;
        it->place.is_users = it->standing >= STANDING_VAGUE;
    }
    return it;
}

/* NULL without memory. */
static const struct place *intern(struct place place, enum standing standing)
{
    uint64_t number = ((uint64_t)place.line * STANDING_COUNT + standing) * 2 + place.is_nameless;
    struct memo_key key = {place.file ? place.file : "", place.function, number};
    return recall(&known.places, key, make_place, &(struct known_place){place, standing});
}

static void *make_object(struct memo_key key, const void *unused)
{
    struct known_object *object = calloc(1, sizeof *object);
    (void)unused;
    if (object) {
        object->code = (struct code_object){key.first, key.second};
        object->is_users = object_is_users(key.first);
    }
    return object;
}

/* It does not read the file. NULL without memory. */
static struct known_object *object_of(const struct code_object *code)
{
    return recall(&known.objects, (struct memo_key){code->path, code->build_id, 0}, make_object,
                  NULL);
}

/* Without "./", and without "folder/../", by which compilers reach their headers. */
static void add_plain_path(struct buffer *out, const char *path)
{
    if (*path == '/')
        buffer_putc(out, '/');
    size_t root = out->size;
    for (size_t length = 0; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        bool is_up = length == 2 && text_starts_with(path, "..");
        if (is_up && out->size > root) {
            const char *slash = memrchr(out->data, '/', out->size - 1);
            buffer_truncate(out, slash ? (size_t)(slash + 1 - out->data) : 0);
        } else if (length > 1 || (length == 1 && *path != '.')) {
            buffer_append(out, path, length + (path[length] == '/'));
            root = is_up ? out->size : root;
        }
    }
}

static enum standing standing_of(const struct known_object *object, const char *symbol,
                                 const struct place *place)
{
    if (!object->is_users)
        return STANDING_LIBRARY;
    if (function_is_users(symbol, place->file, object->code.path))
        return is_kernel_wrapper(&object->kernels, symbol, place->function) ? STANDING_LIBRARY
                                                                            : STANDING_USERS;
    return function_is_cudas(symbol) ? STANDING_CUDA_ENTRY : STANDING_LIBRARY;
}

/* Without a symbol's version, or what marks a compiler's copy of the function. */
static size_t plain_length(const char *symbol)
{
    static const char marks[][12] = {"@",           ".cold",   ".isra.",     ".constprop.",
                                     ".part.",      ".llvm.",  ".lto_priv.", "._omp_fn.",
                                     ".localalias", ".__uniq."};
    size_t length = strlen(symbol);
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const char *mark = strstr(symbol, marks[i]);
        if (mark && mark > symbol && mark < symbol + length)
            length = (size_t)(mark - symbol);
    }
    return length;
}

static const struct place *named_place(const struct known_object *object, struct debug_line line)
{
    struct buffer symbol = {0};
    struct buffer function = {0};
    struct buffer file = {0};
    buffer_append(&symbol, line.function, plain_length(line.function));
    demangle(&function, buffer_text(&symbol));
    add_plain_path(&file, line.file ? line.file : "");

    struct place place = {.function = buffer_text(&function)};
    if (file.size > 0) {
        place.file = file.data;
        place.line = line.line;
    }
    const struct place *made = intern(place, standing_of(object, buffer_text(&symbol), &place));
    buffer_free(&symbol);
    buffer_free(&function);
    buffer_free(&file);
    return made;
}

static const struct place *offset_place(struct known_object *object, uint64_t offset)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s+0x%" PRIx64, basename(object->code.path), offset);
    const struct place *place =
        intern((struct place){.function = buffer_text(&text), .is_nameless = true},
               object->is_users ? STANDING_VAGUE : STANDING_LIBRARY);
    buffer_free(&text);
    object->gave_offset = true;
    return place;
}

static void add_place(struct known_frame *frame, const struct place *place)
{
    if (place)
        frame->items[frame->count++] = place;
}

static struct known_frame *new_frame(size_t capacity)
{
    return calloc(1, sizeof(struct known_frame) + capacity * sizeof(const struct place *));
}

static void add_native_places(struct known_frame *frame, struct known_object *object,
                              const struct debug_query *query)
{
    bool is_named = false;
    ARRAY_EACH (each, &query->lines) {
        struct debug_line line = *each;
        /* The outermost function's symbol has the namespace and the parameters, which the debug
         * information of a static function lacks. */
        bool is_outermost = each == query->lines.items + query->lines.count - 1;
        if (is_outermost && query->symbol
            && (!line.function
                || (!text_starts_with(line.function, "_Z")
                    && text_starts_with(query->symbol, "_Z"))))
            line.function = query->symbol;
        const struct place *place = line.function ? named_place(object, line) : NULL;
        add_place(frame, place);
        object->gave_line = true;
        /* Split debug information has a header's line, but not the function that was inlined
         * from there. The symbol's function is then a place of its own. */
        is_named = place && (each->function || place->is_users || !object->is_users);
    }
    if (!is_named && query->symbol)
        add_place(frame, named_place(object, (struct debug_line){.function = query->symbol}));
    else if (frame->count == 0)
        add_place(frame, offset_place(object, query->offset));
}

/* Without symbols, nothing tells the user's code from the stubs and the cudart that nvcc adds.
 * An object that is not found may have those too. */
static void read_object(struct known_object *object)
{
    object_search(object);
    bool may_have_kernels = object->result != OBJECT_FOUND || object->file.has_kernels;
    if (object->is_users && may_have_kernels && !object->file.has_symbols)
        object->whole =
            intern((struct place){.function = basename(object->code.path), .is_nameless = true},
                   STANDING_VAGUE);
}

static void *make_native_frame(struct memo_key key, const void *code)
{
    struct known_object *object = object_of(code);
    if (!object)
        return NULL;
    if (object->result == OBJECT_NOT_SOUGHT)
        read_object(object);
    struct debug_query query = {.info = &object->info, .offset = key.number};
    if (object->info.state)
        debug_info_find(&query);
    struct known_frame *frame = new_frame(query.lines.count + 1);
    if (frame)
        add_native_places(frame, object, &query);
    array_free(&query.lines);
    return frame;
}

/* Python names the code of -c "<string>", but also all that is given to exec and eval. */
static void *make_python_frame(struct memo_key key, const void *unused)
{
    struct place place = {key.first, key.second, .line = *key.first ? (uint32_t)key.number : 0};
    enum standing standing = STANDING_LIBRARY;
    (void)unused;
    if (python_is_users(place.file, place.function))
        standing = strcmp(place.file, "<string>") == 0 ? STANDING_VAGUE : STANDING_USERS;
    struct known_frame *frame = new_frame(1);
    if (frame)
        add_place(frame, intern(place, standing));
    return frame;
}

struct places frame_places(const struct stack_frame *frame)
{
    const struct code_object *code = frame->object;
    const struct known_frame *it = NULL;
    if (code) {
        struct memo_key key = {code->path, code->build_id, frame->offset};
        it = recall(&known.native_frames, key, make_native_frame, code);
    } else {
        struct memo_key key = {frame->file ? frame->file : "",
                               frame->function ? frame->function : "", frame->line};
        it = recall(&known.python_frames, key, make_python_frame, NULL);
    }
    return it ? (struct places){it->count, it->items} : (struct places){0};
}

/* _start lies in the program, and a stripped one does not name it. */
static bool is_start(const struct stack *stack, uint32_t index)
{
    const struct code_object *callee = index > 0 ? stack->frames[index - 1]->object : NULL;
    return index + 1 == stack->count && callee && object_is_libc(callee->path);
}

/* The choice among a stack's places, which are offered from the innermost on. */
struct place_choice {
    const struct place *place;
    bool is_vague;
};

/* True when no later place can change the choice. Until there is a line of the user's, the frames
 * may still prove to be those of a CUDA library that was linked in. */
static bool offer(struct place_choice *choice, const struct place *place, const struct place *whole)
{
    enum standing standing = ((const struct known_place *)place)->standing;
    if (standing == STANDING_CUDA_ENTRY)
        choice->place = NULL;
    else if (standing == STANDING_USERS && (!choice->place || choice->is_vague))
        *choice = (struct place_choice){place, false};
    else if (standing == STANDING_VAGUE
             && (!choice->place || (choice->place->is_nameless && place->file)))
        *choice = (struct place_choice){whole ? whole : place, true};
    return standing == STANDING_USERS && place->file;
}

const struct place *stack_users_place(const struct stack *stack)
{
    struct place_choice choice = {0};
    const struct code_object *code = NULL;
    const struct known_object *object = NULL;
    for (uint32_t i = 0; stack && i < stack->count; i++) {
        const struct stack_frame *frame = stack->frames[i];
        if (frame->object != code) {
            code = frame->object;
            object = code ? object_of(code) : NULL;
        }
        if (code && (!object || !object->is_users))
            continue;
        struct places places = frame_places(frame);
        for (size_t j = 0; j < places.count; j++)
            if (!(places.items[j]->is_nameless && is_start(stack, i))
                && offer(&choice, places.items[j], object ? object->whole : NULL))
                return choice.place;
    }
    return choice.place;
}

static void add_from_here(struct buffer *text, const char *file)
{
    int kept = errno;
    char *folder = *file == '/' ? getcwd(NULL, 0) : NULL;
    size_t length = folder ? strlen(folder) : 0;
    bool is_below = length > 1 && strncmp(file, folder, length) == 0 && file[length] == '/';
    buffer_puts(text, is_below ? file + length + 1 : file);
    free(folder);
    errno = kept;
}

void place_print(struct buffer *text, const struct place *place)
{
    if (place->file) {
        add_from_here(text, place->file);
        if (place->line > 0)
            buffer_printf(text, ":%" PRIu32, place->line);
        buffer_puts(text, " in ");
    }
    /* C++ names have their parameters, and Python's <module> takes none. */
    const char *name = place->function;
    buffer_puts(text, name);
    if (!place->is_nameless && !strchr(name, '(') && *name != '<')
        buffer_puts(text, "()");
}

void stack_print_place(struct buffer *text, const char *before, const struct stack *stack)
{
    const struct place *place = stack_users_place(stack);
    if (!place)
        return;
    buffer_puts(text, before);
    place_print(text, place);
}

void place_print_json(struct json *json, const struct place *place)
{
    if (place->file) {
        json_string(json, "file", place->file);
        json_uint(json, "line", place->line);
    }
    json_string(json, "function", place->function);
}
