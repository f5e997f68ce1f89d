/* How `cupatch replay`, `extract` and `diff` ask the helper program: a word each, "" if absent. */
#ifndef CUPATCH_REPLAY_REQUEST_H
#define CUPATCH_REPLAY_REQUEST_H

#define REPLAY_HELPER "cupatch-replay"

enum replay_word {
    REPLAY_RECORDING = 1,
    REPLAY_LIST,
    REPLAY_JSON,
    REPLAY_KERNEL,
    REPLAY_REPEAT,
    REPLAY_TOLERANCE,
    REPLAY_MIN_READBACKS,
    REPLAY_TIMEOUT, /* in nanoseconds */
    REPLAY_FIND,
    REPLAY_ALL,
    REPLAY_OTHER, /* the second recording of `cupatch diff` */
    REPLAY_LAUNCH,
    REPLAY_OUTPUT,
    REPLAY_WORD_COUNT, /* each further word is a value of --symbols */
};

#endif
