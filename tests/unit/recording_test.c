/* The file of a killed program has no end, and must show damage all the same. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "format/recording/reader.h"
#include "format/recording/writer.h"
#include "unit.h"

#define RECORDS 6
#define DATA 300
#define LAUNCHES 2000

static bool write_at(void *context, const void *bytes, size_t size, uint64_t offset)
{
    return pwrite(*(const int *)context, bytes, size, (off_t)offset) == (ssize_t)size;
}

/* Gives a copy of the file as it was before its end was written: a chunk of records, one of data,
 * and a tail. */
static int killed_file(void)
{
    static char bytes[2 * RECORDING_LIVE_SIZE];
    struct recording_writer writer;
    int fd = memfd_create("live", 0);
    int copy = memfd_create("killed", 0);
    assert_int_equal(ftruncate(fd, RECORDING_LIVE_SIZE), 0);
    void *live = mmap(NULL, RECORDING_LIVE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_true(recording_start(&writer, write_at, &fd, live));
    recording_add(&writer, RECORD_NAME, NULL, 0, bytes, RECORDING_TAIL - sizeof(uint64_t));
    for (uint64_t i = 1; i < RECORDS; i++) {
        struct record_data data = {i, i == 2 ? DATA : i};
        recording_add_data(&writer, RECORD_RESULT, &data, sizeof data, bytes, data.size);
    }
    ssize_t size = read_at(fd, bytes, sizeof bytes, 0);
    assert_true(write_at(&copy, bytes, (size_t)size, 0));
    assert_true(recording_finish(&writer));
    munmap(live, RECORDING_LIVE_SIZE);
    close(fd);
    return copy;
}

/* Appends all that a replay would see, and gives the number of records; or -1 if it is refused. */
static int read_records(int fd, struct buffer *seen)
{
    struct recording_reader reader;
    struct buffer data = {0};
    struct error error;
    int count = 0;
    bool sound = recording_open(&reader, dup(fd), &error);
    for (struct record record; sound && recording_next(&reader, &record, &error); count++) {
        buffer_append(seen, &record.type, sizeof record.type);
        buffer_append(seen, record.words, sizeof record.words);
        buffer_append(seen, record.bytes, record.size);
        if (record.type == RECORD_RESULT) {
            sound = recording_load(&reader, &record, record.data.size, &data, &error);
            buffer_append(seen, buffer_text(&data), data.size);
        }
    }
    buffer_putc(seen, (char)reader.ended);
    sound &= !reader.failed;
    recording_close(&reader);
    buffer_free(&data);
    return sound ? count : -1;
}

static void flip(int fd, size_t bit)
{
    unsigned char byte = 0;
    assert_int_equal(read_at(fd, &byte, 1, bit / 8), 1);
    byte ^= 1U << bit % 8;
    assert_true(write_at(&fd, &byte, 1, bit / 8));
}

/* Of the tail's unused room, only the start and the end are tried. */
static void each_flipped_bit_is_refused_or_changes_nothing(void **state)
{
    (void)state;
    const size_t margin = 512;
    struct buffer expected = {0};
    struct buffer seen = {0};
    int fd = killed_file();
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    assert_int_equal(read_records(fd, &expected), RECORDS);
    for (size_t bit = 0; bit < 8 * size; bit++) {
        if (bit == 8 * margin)
            bit = 8 * (RECORDING_LIVE_SIZE - sizeof(uint64_t));
        flip(fd, bit);
        buffer_truncate(&seen, 0);
        if (read_records(fd, &seen) >= 0) {
            assert_true(bit >= 8 * sizeof(struct recording_header));
            assert_int_equal(seen.size, expected.size);
            assert_int_equal(memcmp(seen.data, expected.data, seen.size), 0);
        }
        flip(fd, bit);
    }
    buffer_free(&expected);
    buffer_free(&seen);
    close(fd);
}

/* A file of launches and waits, and what a reader must see in it. */
struct launch_file {
    int fd, count;
    struct recording_writer writer;
    struct buffer expected;
};

static void launch_file_start(struct launch_file *file)
{
    *file = (struct launch_file){.fd = memfd_create("launches", 0)};
    assert_true(recording_start(&file->writer, write_at, &file->fd, NULL));
}

static void launch_file_add(struct launch_file *file, enum record_type type, uint64_t first_word,
                            const void *bytes, size_t size)
{
    struct record record = {type, .value = first_word};
    recording_add(&file->writer, type, &record.launch, sizeof record.launch, bytes, size);
    buffer_append(&file->expected, &record.type, sizeof record.type);
    buffer_append(&file->expected, record.words, sizeof record.words);
    buffer_append(&file->expected, bytes, size);
    file->count++;
}

/* Checks that all comes back. Gives how many times smaller the records are, before packing. */
static size_t launch_file_finish(struct launch_file *file)
{
    struct buffer seen = {0};
    size_t saving =
        file->expected.size / (file->writer.chunks * RECORDING_TAIL + file->writer.used);
    assert_true(recording_finish(&file->writer));
    assert_int_equal(read_records(file->fd, &seen), file->count);
    assert_int_equal(seen.size - 1, file->expected.size);
    assert_int_equal(memcmp(seen.data, file->expected.data, file->expected.size), 0);
    buffer_free(&file->expected);
    buffer_free(&seen);
    close(file->fd);
    return saving;
}

/* Kernels share slots, change their sizes, and differ in any byte. Rounds have any length. */
static void launches_come_back_whole_from_their_changes(void **state)
{
    (void)state;
    static const size_t sizes[] = {24, 128, 132, 512, 1031, 4096};
    static char bytes[4096];
    struct launch_file file;
    unsigned seed = 1;
    launch_file_start(&file);
    for (int i = 0; i < LAUNCHES; i++) {
        unsigned kernel = rand_r(&seed) % COUNT_OF(sizes);
        size_t size = sizes[i % 50 ? kernel : rand_r(&seed) % COUNT_OF(sizes)];
        bytes[i % 3 ? rand_r(&seed) % size : size - 1]++;
        launch_file_add(&file, RECORD_LAUNCH, kernel + i % 2 * LAUNCH_SLOTS, bytes, size);
        if (rand_r(&seed) % 20 == 0)
            launch_file_add(&file, RECORD_WAIT, 0, NULL, 0);
        if (i % 301 == 0)
            recording_recover(&file.writer);
    }
    assert_true(launch_file_finish(&file) >= 4);
}

/* A step's launches differ from each other in every word, and from the last step's in one. */
static size_t saving_in_steps(int steps, int launches)
{
    struct launch_file file;
    uint64_t parameters[512];
    launch_file_start(&file);
    for (int step = 0; step < steps; step++) {
        for (int launch = 0; launch < launches; launch++) {
            memset(parameters, launch, sizeof parameters);
            parameters[launch] = (uint64_t)step;
            launch_file_add(&file, RECORD_LAUNCH, 1, parameters, sizeof parameters);
        }
        launch_file_add(&file, RECORD_WAIT, 0, NULL, 0);
    }
    return launch_file_finish(&file);
}

static void a_launch_is_compared_with_its_like_in_the_step_before(void **state)
{
    (void)state;
    assert_true(saving_in_steps(100, 20) >= 15);
}

/* Of 40 launches, the first 31 keep a place of their own. */
static void a_step_may_have_more_launches_than_are_kept(void **state)
{
    (void)state;
    assert_int_equal(saving_in_steps(50, 40), 3);
}

static void a_loop_of_equal_launches_takes_little_room(void **state)
{
    (void)state;
    const struct record_launch launch = {.kernel = 5, .grid = {1, 1, 1}, .block = {1, 1, 1}};
    struct recording_writer writer;
    int fd = memfd_create("loop", 0);
    assert_true(recording_start(&writer, write_at, &fd, NULL));
    for (int i = 0; i < LAUNCHES; i++)
        recording_add(&writer, RECORD_LAUNCH, &launch, sizeof launch, NULL, 0);
    assert_true(recording_finish(&writer));
    assert_in_range(lseek(fd, 0, SEEK_END), 1, LAUNCHES * sizeof launch / 20);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_flipped_bit_is_refused_or_changes_nothing),
        cmocka_unit_test(launches_come_back_whole_from_their_changes),
        cmocka_unit_test(a_launch_is_compared_with_its_like_in_the_step_before),
        cmocka_unit_test(a_step_may_have_more_launches_than_are_kept),
        cmocka_unit_test(a_loop_of_equal_launches_takes_little_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
